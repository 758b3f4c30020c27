"""Counts a network's arithmetic and memory from its traced program, so edits to it are counted too."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from drn_jax.kernels import convolution
from drn_jax.models import products
from drn_jax.models.model import TRIAL_SIDE, Model


class Cost(NamedTuple):
    """Of one forward pass of the plain P, for each input pixel."""

    multiply_adds: float
    activations: float  # Values that all its convolutions and matrix products write.


@functools.cache
def _products(model: Model, side: int) -> list[products.Product]:
    model, shapes = dataclasses.replace(model, remat=False, scan=True), model.shapes
    with convolution.plain_only():
        image = jax.ShapeDtypeStruct((1, side, side, model.channels), jnp.float32)
        program = jax.make_jaxpr(model.enlarge)(shapes["primal"], image, shapes.get("statistics"))
    return list(products.find(program.jaxpr))


def per_pixel(model: Model, side: int = TRIAL_SIDE) -> Cost:
    """On an input of this side. Only attention over the whole picture costs more a pixel on larger ones."""
    found = _products(model, side)
    return Cost(
        sum(one.times * one.size * one.terms for one in found) / side**2,
        sum(one.times * one.size for one in found) / side**2,
    )


def at_once(model: Model, side: int = TRIAL_SIDE) -> float:
    """About the most values that are alive together, for each input pixel."""
    found = model.trial_products if side == TRIAL_SIDE else _products(model, side)
    sizes = sorted([0, 0, 0, *(one.size for one in found)])
    # The largest and a copy of it, or the three of a residual block and what waits for them.
    return max(2 * sizes[-1], 3.5 * sizes[-3]) / side**2
