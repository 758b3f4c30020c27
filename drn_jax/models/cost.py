"""Counts a network's arithmetic and memory from its traced program, so edits to it are counted too."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from drn_jax.kernels import convolution
from drn_jax.models.drn import DRN


class Cost(NamedTuple):
    """Of one forward pass of the plain P, for each input pixel."""

    multiply_adds: float
    activations: float  # Values that all its convolutions write.
    largest_activation: float


def _equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Those of inner functions too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


@functools.cache
def per_pixel(model: DRN) -> Cost:
    model, side = dataclasses.replace(model, remat=False, scan=False), 96
    with convolution.plain_only():
        image = jax.ShapeDtypeStruct((1, side, side, 3), jnp.float32)
        program = jax.make_jaxpr(model.enlarge)(model.shapes["primal"], image)
    multiply_adds, sizes = 0, []
    for equation in _equations(program.jaxpr):
        if equation.primitive.name in ("conv_general_dilated", "dot_general"):
            result, kernel = equation.outvars[0].aval, equation.invars[1].aval
            sizes.append(math.prod(result.shape))  # type: ignore[attr-defined]
            multiply_adds += sizes[-1] * math.prod(kernel.shape[:-1])  # type: ignore[attr-defined]
    return Cost(*(total / side**2 for total in (multiply_adds, sum(sizes), max(sizes))))
