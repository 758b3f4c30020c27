"""Every setting, with its default. The defaults are the paper's recipe for DRN-S ×4."""

import functools
import operator
from typing import Any

from ml_collections import ConfigDict

from drn_jax.errors import UserError


class Preset:
    """Marks a value that came with a shipped config or recipe, and that the user did not state.

    It gives way where it does not apply: to starting weights, another network or another optimizer.
    A stated value that does not apply is refused.
    """


class _Int(int, Preset): ...


class _Float(float, Preset): ...


class _Str(str, Preset): ...


_PRESETS = {int: _Int, float: _Float}


def preset(config: ConfigDict) -> ConfigDict:
    """Marks the numbers that belong to one network or to one optimizer."""
    optimizers = ("learning_rate", "b2", "weight_decay")
    for group, names in ((config.model, list(config.model)), (config.optimizer, optimizers)):
        for name in names:
            if kind := _PRESETS.get(type(group[name])):
                group[name] = kind(group[name])
    return config


def _group() -> ConfigDict:
    """A setting may be given an object in place of a name, so types are checked when a run starts."""
    return ConfigDict(type_safe=False)


def defaults() -> ConfigDict:
    config = _group()
    config.seed = 0
    config.steps = 1_000_000
    config.batch_size = 32  # Over all devices and hosts.
    config.crop = 384  # The side of an HR crop.
    config.log_every = 100
    config.eval_every = 5000
    config.checkpoint_every = 2500
    config.overhead = 0.025  # The share of the time that those two may take. With 1, none is left out.
    config.metrics = _group()  # More scores, by name: functions of one picture's (sr, hr).

    model = config.model = _group()  # Any field of the network can be set here.
    model.network = _Str("drn")  # A Flax class, or the NAME of drn_jax/models/NAME.py.
    model.dual = None  # A Flax class with the fields `factor` and `channels`; None is the paper's.
    model.scale = 4
    model.channels = 3  # Of the pictures: 1 for grey, or the bands of a TIFF.
    model.blocks = 30  # In each stage.
    model.width = 16
    # "pytorch" is the network's own initializers. "bicubic" starts P close to plain bicubic enlargement,
    # if it knows how. "grow" starts from --weights of another scale.
    model.init = "pytorch"

    data = config.data = _group()
    data.train = "tfds:div2k"  # Sources, with commas between them.
    data.eval = "auto"  # Sources, or "" for none. "auto" goes with data.train; see docs/training.md.
    data.train_lr = ""  # Your own LR pictures for data.train's, paired by name; "" has them made.
    data.eval_lr = ""  # The same for data.eval.
    data.eval_pictures = 10  # The most pictures that "auto" validates on; 0 for no limit.
    data.degradation = "bicubic"  # How LR is made. `adapt` also takes "estimate".
    data.white = 0.0  # The value of white in 16-bit and float pictures; 0 is not stated.
    data.candidates = 1  # Each crop is the most detailed of so many drawn from its picture.
    data.cache = ""  # A local folder for decoded pictures; "" is the user's cache folder.
    data.tfds_dir = ""  # "" is TFDS's own default, ~/tensorflow_datasets.

    loss = config.loss = _group()  # NAME_weight adds the term NAME to the loss.
    loss.terms = _group()  # Your own terms by name, beside those of training/losses.py.
    loss.primal_weight = 1.0
    loss.dual_weight = 0.1  # λ
    loss.unpaired_dual = "loop"  # How Eq. 2 reads for an unpaired example; see training/losses.py.

    optimizer = config.optimizer = _group()
    optimizer.name = "adam"  # Or "adamw", "muon", or a function from the schedule to an Optax optimizer.
    optimizer.learning_rate = 1e-4
    optimizer.final_learning_rate = 1e-7
    optimizer.schedule = "cosine"  # Or "linear": level for 30% of the way, then straight down.
    optimizer.schedule_steps = 0  # 0 is `steps` as it was when the run began.
    optimizer.warmup_steps = 0
    optimizer.b2 = 0.999
    optimizer.weight_decay = 0.0  # With AdamW on everything, and with Muon on the kernels that it trains.
    optimizer.adam_layers = "auto"  # Matches the kernels that Muon leaves to Adam; "auto" asks the network.
    optimizer.clip = 0.0  # The most that the gradient's global norm may be; 0 is no limit.
    optimizer.freeze = ""  # A regular expression. Parameters whose path it matches stay as they are.
    optimizer.ema = 0.0  # Above 0, the weights that are scored and saved are this moving average.

    guard = config.guard = _group()
    guard.spike = 20.0  # Skip a step whose gradient or loss is this many times the usual.
    guard.patience = 50  # Stop after so many skipped steps in a row.

    adapt = config.adapt = _group()  # Read by `adapt` alone.
    adapt.unpaired_share = 0.3  # m / (m + n)
    adapt.drawn_share = 0.0  # Of a batch: drawn pages with all kinds of damage, so that text is not unlearnt.
    adapt.pictures = 200  # At most so many pictures, or frames of a video.

    compute = config.compute = _group()  # For the paper's network, these change only rounding.
    compute.dtype = "auto"  # bfloat16 on accelerators that have it, and otherwise float32.
    compute.tf32 = False  # Lets a GPU multiply float32 as TF32 in training: faster, and less exact.
    compute.accumulate = 0  # Parts that a batch is split into; 0 is as few as fit in memory.
    compute.remat = False  # Recompute blocks in the backward pass; switched on if nothing else fits.
    compute.scan = False  # Loop over the blocks in training: compiles sooner, runs slower.
    compute.row_shards = 0  # Devices that share one crop; 0 is as few as the batch allows.
    compute.profile_steps = 0  # Trace so many steps, from the eleventh, for TensorBoard's profiler.
    return preset(config)


def paper(scale: int, variant: str = "S") -> ConfigDict:
    """The paper's recipe for DRN-S or DRN-L."""
    sizes = {(4, "S"): (30, 16), (4, "L"): (40, 20), (8, "S"): (30, 8), (8, "L"): (36, 10)}
    config = defaults()
    config.model.scale = scale
    config.model.blocks, config.model.width = sizes[scale, choose(variant, "S", "L")]
    return preset(config)


def use_fast_recipe(config: ConfigDict) -> ConfigDict:
    """Swaps the paper's optimizer and start for ours. docs/results.md measures each ingredient."""
    config.model.init = "bicubic"
    config.data.candidates = 8
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = _Float(4e-3)
    config.optimizer.final_learning_rate = 0.0
    config.optimizer.schedule = "linear"
    config.optimizer.warmup_steps = 50
    config.optimizer.b2 = _Float(0.99)
    config.optimizer.weight_decay = _Float(0.05)
    return config


def fast(scale: int, variant: str = "S") -> ConfigDict:
    """DRN-S or DRN-L by our recipe, in a tenth of the paper's steps."""
    config = use_fast_recipe(paper(scale, variant))
    config.steps, config.crop = 100_000, 48 * scale
    config.optimizer.learning_rate = _Float(2e-3)
    config.optimizer.warmup_steps = 500
    return config


def choose(variant: str, *known: str) -> str:
    """Checks what follows the colon in `--config=file.py:variant`."""
    if variant not in known:
        raise UserError(f"This config has no variant {variant!r}. It has: {', '.join(known)}.")
    return variant


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by the dotted names that users type."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def assign(config: ConfigDict, name: str, value: Any) -> None:
    """Sets a setting by its dotted name."""
    *groups, last = name.split(".")
    group = functools.reduce(operator.getitem, groups, config)
    with group.unlocked(), group.ignore_type():
        group[last] = value
