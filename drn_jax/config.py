"""Every setting, with its default. The defaults are the paper's recipe for DRN-S ×4."""

import math
from typing import Any

from ml_collections import ConfigDict

from drn_jax.errors import UserError


def defaults() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.steps = 1_000_000
    config.batch_size = 32  # Over all devices and hosts.
    config.crop = 384  # The side of an HR crop.
    config.log_every = 100
    config.eval_every = 5000
    config.checkpoint_every = 2500
    config.metrics = ConfigDict()  # More scores, by name: functions of one picture's (sr, hr).

    model = config.model = ConfigDict()  # Any field of the network's `Primal` can be set here.
    model.network = "drn"  # drn_jax/models/NAME.py
    model.scale = 4
    model.channels = 3  # Or 1, for grey pictures.
    model.blocks = 30  # In each stage.
    model.width = 16
    # "pytorch" is the network's own initializers. "bicubic" starts P close to plain bicubic enlargement,
    # if it knows how. "grow" starts from --weights of half the scale.
    model.init = "pytorch"

    data = config.data = ConfigDict()
    data.train = "tfds:div2k"  # Sources, with commas between them.
    data.eval = "auto"  # Sources, or "" for none. "auto" goes with data.train; see docs/training.md.
    data.train_lr = ""  # Your own LR pictures for data.train's, paired by name; "" has them made.
    data.eval_lr = ""  # The same for data.eval.
    data.eval_pictures = 10  # Validate on the first so many; 0 for all.
    data.degradation = "bicubic"  # How LR is made. `adapt` also takes "estimate".
    data.white = 0.0  # The value of white in 16-bit and float pictures; 0 is not stated.
    data.candidates = 1  # Each crop is the most detailed of so many drawn from its picture.
    data.cache = ""  # A local folder for decoded pictures; "" is the user's cache folder.
    data.tfds_dir = ""  # "" is TFDS's own default, ~/tensorflow_datasets.

    loss = config.loss = ConfigDict()  # NAME_weight adds the term NAME of training/losses.py.
    loss.primal_weight = 1.0
    loss.dual_weight = 0.1  # λ
    loss.unpaired_dual = "loop"  # How Eq. 2 reads for an unpaired example; see training/losses.py.

    optimizer = config.optimizer = ConfigDict()
    optimizer.name = "adam"
    optimizer.learning_rate = 1e-4
    optimizer.final_learning_rate = 1e-7
    optimizer.schedule = "cosine"  # Or "linear": level for 30% of the way, then straight down.
    optimizer.schedule_steps = 0  # 0 is `steps` as it was when the run began.
    optimizer.warmup_steps = 0
    optimizer.b2 = 0.999
    optimizer.weight_decay = 0.0  # On the kernels that Muon trains.
    optimizer.ema = 0.0  # Above 0, the weights that are scored and saved are this moving average.

    guard = config.guard = ConfigDict()
    guard.spike = 20.0  # Skip a step whose gradient or loss is this many times the usual.
    guard.patience = 50  # Stop after so many skipped steps in a row.

    adapt = config.adapt = ConfigDict()  # Read by `adapt` alone.
    adapt.unpaired_share = 0.3  # m / (m + n)
    adapt.drawn_share = 0.0  # Of a batch: drawn pages with all kinds of damage, so that text is not unlearnt.
    adapt.pictures = 200  # At most so many pictures, or frames of a video.

    compute = config.compute = ConfigDict()  # None of these changes what the paper's network computes.
    compute.dtype = "auto"  # bfloat16 on accelerators, float32 on CPU.
    compute.accumulate = 0  # Parts that a batch is split into; 0 is as few as fit in memory.
    compute.remat = False  # Recompute blocks in the backward pass; switched on if nothing else fits.
    compute.scan = False  # Loop over the blocks in training: compiles sooner, runs slower.
    compute.row_shards = 0  # Devices that share one crop; 0 is as few as the batch allows.
    compute.profile_steps = 0  # Trace so many steps, from the eleventh, for TensorBoard's profiler.
    return config


def paper(scale: int, variant: str = "S") -> ConfigDict:
    """The paper's recipe for DRN-S or DRN-L."""
    sizes = {(4, "S"): (30, 16), (4, "L"): (40, 20), (8, "S"): (30, 8), (8, "L"): (36, 10)}
    config = defaults()
    config.model.scale = scale
    config.model.blocks, config.model.width = sizes[scale, choose(variant, "S", "L")]
    return config


def use_fast_recipe(config: ConfigDict) -> ConfigDict:
    """Swaps the paper's optimizer and start for ours. docs/results.md measures each ingredient."""
    config.model.init = "bicubic"
    config.data.candidates = 8
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 4e-3
    config.optimizer.final_learning_rate = 0.0
    config.optimizer.schedule = "linear"
    config.optimizer.warmup_steps = 50
    config.optimizer.b2 = 0.99
    config.optimizer.weight_decay = 0.05
    return config


def fast(scale: int, variant: str = "S") -> ConfigDict:
    """DRN-S or DRN-L by our recipe, in a tenth of the paper's steps."""
    config = use_fast_recipe(paper(scale, variant))
    config.steps, config.crop = 100_000, 48 * scale
    config.optimizer.learning_rate = 2e-3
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


_CHOICES = {
    "model.init": ("pytorch", "bicubic", "grow"),
    "data.degradation": ("bicubic", "nearest", "bd", "jpeg", "real", "wild", "estimate"),
    "loss.unpaired_dual": ("loop", "first", "stages"),
    "optimizer.name": ("adam", "muon"),
    "optimizer.schedule": ("cosine", "linear"),
    "compute.dtype": ("auto", "float32", "bfloat16"),
}
_POSITIVE = (
    *("steps", "batch_size", "crop", "log_every", "eval_every", "checkpoint_every"),
    *("optimizer.learning_rate", "guard.spike", "guard.patience", "adapt.pictures", "data.candidates"),
)
_FRACTIONS = ("optimizer.b2", "optimizer.ema", "adapt.unpaired_share", "adapt.drawn_share")


def validate(config: ConfigDict) -> None:
    """Refuses settings that cannot work. The model checks its own sizes."""
    known = [name for name in flatten(defaults().to_dict()) if not name.startswith("model.")]
    for name, value in flatten(config.to_dict()).items():
        if name in _CHOICES and value not in _CHOICES[name]:
            wanted = f"one of {', '.join(_CHOICES[name])}"
        elif name in _POSITIVE and not value > 0:
            wanted = "above 0"
        elif name in _FRACTIONS and not 0 <= value < 1:
            wanted = "at least 0 and below 1"
        elif (
            (name in known or name.startswith("loss."))
            and isinstance(value, int | float)
            and not 0 <= value < math.inf
        ):
            wanted = "0 or more"
        else:
            continue
        raise UserError(f"--config.{name} must be {wanted}, not {value!r}.")
    if config.crop % config.model.scale:
        raise UserError(f"--config.crop={config.crop} must be a multiple of the scale, {config.model.scale}.")
