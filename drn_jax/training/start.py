"""The parameters that a new run starts from."""

import functools
import logging
from collections.abc import Callable

import jax
import numpy as np
import optax

from drn_jax.data.batches import Batch
from drn_jax.errors import UserError
from drn_jax.models.model import Model, Params
from drn_jax.training import losses

_DUAL_FITTING_STEPS = 300


def fresh(model: Model, seed: int, init: str) -> Params:
    # It runs once, so compiling it quickly matters more than compiling it well.
    draw = jax.jit(model.init, compiler_options={"xla_backend_optimization_level": 0})
    params = jax.tree.map(np.array, draw(jax.random.key(seed)))
    if init == "bicubic" and hasattr(model.primal, "start_as_bicubic"):
        try:
            model.primal.start_as_bicubic(params["primal"])
        except KeyError, ValueError:
            raise UserError(
                "model.init=bicubic does not fit the edited network. Edit its `start_as_bicubic` too, or "
                "give --config.model.init=pytorch."
            ) from None
    return params


def fit_duals(model: Model, seed: int, batches: Callable[[int], Batch]) -> Params:
    """New duals, taught to halve the paired pyramids, so that they do not mislead a trained P."""
    logging.getLogger(__name__).info("The starting weights have no duals for this run. Fitting new ones.")
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, _DUAL_FITTING_STEPS))

    def loss(duals: Params, batch: Batch) -> jax.Array:
        levels = [level.astype("float32") for level in batch.pyramid]
        errors = [
            losses.distance(model.shrink(duals, i, levels[i + 1]), levels[i]) for i in range(model.stages)
        ]
        return (batch.paired * sum(errors)).mean()

    @functools.partial(jax.jit, donate_argnums=1)
    def step(duals: Params, state: optax.OptState, batch: Batch) -> tuple:
        updates, state = optimizer.update(jax.grad(loss)(duals, batch), state)
        return optax.apply_updates(duals, updates), state

    duals = fresh(model, seed, "pytorch")["duals"]
    state = optimizer.init(duals)
    for i in range(_DUAL_FITTING_STEPS):
        duals, state = step(duals, state, batches(i))
    return jax.device_get(duals)
