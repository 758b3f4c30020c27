"""Finds the convolutions and matrix products in a traced program."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from jax.extend import core


class Product(NamedTuple):
    size: int  # Of its result.
    terms: int  # Summed into each value of it.
    times: int  # How often it runs.


def _terms(equation: Any) -> int:
    shape, numbers = equation.invars[1].aval.shape, equation.params["dimension_numbers"]
    if equation.primitive.name == "dot_general":
        return math.prod(shape[axis] for axis in numbers[0][1])
    return math.prod(shape) // shape[numbers.rhs_spec[0]] // math.prod(equation.params["lhs_dilation"])


def find(jaxpr: core.Jaxpr, times: int = 1) -> Iterator[Product]:
    """Those of inner functions too. Trace under `convolution.plain_only`, since fast paths hide theirs."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("conv_general_dilated", "dot_general"):
            result: Any = equation.outvars[0].aval
            yield Product(math.prod(result.shape), _terms(equation), times)
        turns = equation.params["length"] if equation.primitive.name == "scan" else 1
        for inner in core.jaxprs_in_params(equation.params):
            yield from find(inner, times * turns)
