"""The learning-rate schedule and the Optax chain. P and D each get a state of their own."""

import functools
import math
import re

import jax
import optax
from ml_collections import ConfigDict

from drn_jax.errors import UserError
from drn_jax.models.model import Params, path_name

_MUON_ADAM_SHARE = 0.25  # Beside Muon, Adam runs at this share of the learning rate.


def schedule(settings: ConfigDict) -> optax.Schedule:
    """Warms up, then falls over `schedule_steps` and stays at its final rate."""
    peak, final, steps = (settings.learning_rate, settings.final_learning_rate, settings.schedule_steps)
    if settings.schedule == "cosine":
        fall = optax.cosine_decay_schedule(peak, steps, alpha=final / peak)
    else:
        fall = optax.linear_schedule(peak, final, steps - int(0.3 * steps), int(0.3 * steps))
    warmup = settings.warmup_steps + 1
    return lambda step: fall(step) * jax.numpy.minimum(1, (step + 1) / warmup)


def _matrix(path: tuple, x: jax.Array, adams: str = "") -> optax.contrib.MuonDimensionNumbers | None:
    """The axes that make a kernel between features a matrix for Muon. None leaves it to Adam.

    Any axes before them are of a stack of blocks.
    """
    layer, leaf = (name := f"/{path_name(path)}").split("/")[-2:]
    last = x.ndim - 1
    if leaf != "kernel" or x.ndim < 2 or (adams and re.search(adams, name)):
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
    if callable(settings.name):
        made = settings.name(rate)
        if not isinstance(made, optax.GradientTransformation):
            raise UserError(f"config.optimizer.name must return an Optax optimizer, not {made!r}.")
        return made
    if settings.name == "adamw":
        return optax.adamw(rate, 0.9, settings.b2, 1e-8, weight_decay=settings.weight_decay)
    if settings.name == "adam":
        return optax.chain(optax.scale_by_adam(0.9, settings.b2, 1e-8), optax.scale_by_learning_rate(rate))
    return optax.contrib.muon(
        rate,
        beta=0.9,
        weight_decay=settings.weight_decay,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=functools.partial(
            jax.tree.map_with_path, functools.partial(_matrix, adams=settings.adam_layers)
        ),
        adam_learning_rate=lambda step: _MUON_ADAM_SHARE * rate(step),
        adam_b2=settings.b2,
    )


def frozen(params: Params, pattern: str) -> Params:
    """For each parameter, whether `pattern` is found in its path, with or without the `primal/` before it."""

    def matches(name: str) -> bool:
        return bool(pattern) and any(re.search(pattern, x) for x in (name, name.removeprefix("primal/")))

    names = [path_name(path) for path, _ in jax.tree.leaves_with_path(params)]
    if pattern and len(set(map(matches, names))) == 1:
        raise UserError(
            f"optimizer.freeze={pattern!r} matches {'every' if matches(names[0]) else 'no'} parameter. They "
            f"have paths such as {names[-1]} and {names[0]}; --dry_run lists them."
        )
    return jax.tree.map_with_path(lambda path, _: matches(path_name(path)), params)
