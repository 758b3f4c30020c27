"""The parameters that a new run starts from."""

import functools
import logging
from collections.abc import Callable

import jax
import numpy as np
import optax

from drn_jax.data.batches import Batch
from drn_jax.errors import UserError
from drn_jax.models.drn import DRN, Params
from drn_jax.training import losses

_DUAL_FITTING_STEPS = 300


def fresh(model: DRN, seed: int, init: str) -> Params:
    # It runs once, so compiling it quickly matters more than compiling it well.
    draw = jax.jit(model.init, compiler_options={"xla_backend_optimization_level": 0})
    params = jax.tree.map(np.array, draw(jax.random.key(seed)))
    if init == "bicubic":
        try:
            _start_as_bicubic(params["primal"], model)
        except (KeyError, ValueError):
            raise UserError(
                "model.init=bicubic needs the paper's layers. Give --config.model.init=pytorch."
            ) from None
    return params


def _start_as_bicubic(primal: Params, model: DRN) -> None:
    """Passes the enlarged picture through the head and the last skip, and quietens all else."""
    for i in range(model.stages):
        for array in primal[f"stage{i}"]["blocks"]["conv2"].values():
            array *= 0.1
    head, tail = primal["head"], primal[f"tail{model.stages}"]
    head["kernel"][..., :3] = head["bias"][:3] = tail["bias"][:] = 0
    head["kernel"][1, 1, :, :3] = np.eye(3)
    tail["kernel"][:, :, : model.width] *= 0.1
    tail["kernel"][:, :, model.width :] = 0
    tail["kernel"][1, 1, model.width : model.width + 3] = np.eye(3)


def fit_duals(model: DRN, seed: int, batches: Callable[[int], Batch]) -> Params:
    """New duals, taught to halve the paired pyramids, so that they do not mislead a trained P."""
    logging.getLogger(__name__).info("These weights have no duals. Starting new ones and fitting them first.")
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
