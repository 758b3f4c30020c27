"""Counts a network's arithmetic and memory from its traced program, so edits to it are counted too."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from drn_jax.kernels import convolution
from drn_jax.models.model import TRIAL_SIDE, Model


class Cost(NamedTuple):
    """Of one forward pass of the plain P, for each input pixel."""

    multiply_adds: float
    activations: float  # Values that all its convolutions and matrix products write.
    at_once: float  # About the most values that are alive together.


def _equations(jaxpr: core.Jaxpr, times: int = 1) -> Iterator[tuple[Any, int]]:
    """Those of inner functions too, each with how often it runs."""
    for equation in jaxpr.eqns:
        yield equation, times
        turns = equation.params["length"] if equation.primitive.name == "scan" else 1
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner, times * turns)


def _terms(equation: Any) -> int:
    """How many products are summed into each value of its result."""
    shape, numbers = equation.invars[1].aval.shape, equation.params["dimension_numbers"]
    if equation.primitive.name == "dot_general":
        return math.prod(shape[axis] for axis in numbers[0][1])
    return math.prod(shape) // shape[numbers.rhs_spec[0]] // math.prod(equation.params["lhs_dilation"])


@functools.cache
def per_pixel(model: Model, side: int = TRIAL_SIDE) -> Cost:
    """On an input of this side. Only attention over the whole picture costs more a pixel on larger ones."""
    model, shapes = dataclasses.replace(model, remat=False, scan=True), model.shapes
    with convolution.plain_only():
        image = jax.ShapeDtypeStruct((1, side, side, model.channels), jnp.float32)
        program = jax.make_jaxpr(model.enlarge)(shapes["primal"], image, shapes.get("statistics"))
    multiply_adds = activations = 0
    sizes = [0, 0, 0]
    for equation, times in _equations(program.jaxpr):
        if equation.primitive.name in ("conv_general_dilated", "dot_general"):
            size = math.prod(equation.outvars[0].aval.shape)
            multiply_adds += times * size * _terms(equation)
            activations += times * size
            sizes.append(size)
    sizes.sort()
    # The largest and a copy of it, or the three of a residual block and what waits for them.
    at_once = max(2 * sizes[-1], 3.5 * sizes[-3])
    return Cost(*(total / side**2 for total in (multiply_adds, activations, at_once)))
