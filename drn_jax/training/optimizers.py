"""The learning-rate schedule and the Optax chain. P and D each get a state of their own."""

import functools
import math

import jax
import optax
from ml_collections import ConfigDict

_MUON_ADAM_SHARE = 0.25  # Beside Muon, Adam runs at this share of the learning rate.
_ADAMS_LAYERS = ("squeeze", "excite", "reduce")  # DRN's 1×1 layers, as in the measured recipe.


def schedule(settings: ConfigDict) -> optax.Schedule:
    """Warms up, then falls over `schedule_steps` and stays at its final rate."""
    peak, final, steps = (settings.learning_rate, settings.final_learning_rate, settings.schedule_steps)
    if settings.schedule == "cosine":
        fall = optax.cosine_decay_schedule(peak, steps, alpha=final / peak)
    else:
        fall = optax.linear_schedule(peak, final, steps - int(0.3 * steps), int(0.3 * steps))
    warmup = settings.warmup_steps + 1
    return lambda step: fall(step) * jax.numpy.minimum(1, (step + 1) / warmup)


def _matrix(path: tuple, x: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
    """The axes that make a kernel between features a matrix for Muon. None leaves it to Adam.

    Any axes before them are of a stack of blocks.
    """
    layer, leaf = ["", *(str(key.key) for key in path)][-2:]
    last = x.ndim - 1
    if leaf != "kernel" or x.ndim < 2 or layer in _ADAMS_LAYERS:
        return None
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    if layer in ("query", "key", "value") and x.ndim == 3:  # Flax's attention: [in, heads, each].
        inputs, outputs = (0,), (1, 2)
    elif x.ndim >= 4:  # A convolution: [rows, columns, in, out].
        inputs, outputs = (last - 3, last - 2, last - 1), (last,)
    elif layer == "out" and x.ndim == 3:  # [heads, each, out]
        inputs, outputs = (0, 1), (2,)
    else:
        inputs, outputs = (last - 1,), (last,)
    features = x.shape[inputs[-1]], math.prod(x.shape[axis] for axis in outputs)
    return optax.contrib.MuonDimensionNumbers(inputs, outputs) if min(features) > 3 else None


def create(settings: ConfigDict) -> optax.GradientTransformation:
    """From `config.optimizer`."""
    rate = schedule(settings)
    if settings.name == "adam":
        return optax.chain(optax.scale_by_adam(0.9, settings.b2, 1e-8), optax.scale_by_learning_rate(rate))
    return optax.contrib.muon(
        rate,
        beta=0.9,
        weight_decay=settings.weight_decay,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=functools.partial(jax.tree.map_with_path, _matrix),
        adam_learning_rate=lambda step: _MUON_ADAM_SHARE * rate(step),
        adam_b2=settings.b2,
    )
