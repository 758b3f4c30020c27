"""Lets a network run on a padded picture or on a tile as if it saw the whole picture.

Only two operations look beyond a pixel's neighbours' values: a convolution sees the border, and
channel attention's mean sees everything. Those of `layers.py` consult the canvas, and a network that uses no
others says so by having a `reach`.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from drn_jax.kernels import convolution


@dataclasses.dataclass
class Canvas:
    """Sizes are (rows, columns) of the input; finer feature maps scale them up."""

    rows: int  # Of the padded input.
    extent: jax.Array  # The top left part of it that is picture.
    core: jax.Array  # [2, 2]: start and stop of the part that means are taken over.
    given: list | None = None  # The whole picture's means, in order of use.
    use_given: jax.Array | bool = True
    measured: list = dataclasses.field(default_factory=list)

    def extent_of(self, x: jax.Array) -> jax.Array:
        return self.extent * x.shape[1] // self.rows

    def mean(self, x: jax.Array) -> jax.Array:
        """Records the mean over the core and the batch, and returns it or the given one."""
        start, stop = self.core * x.shape[1] // self.rows
        weight = convolution.inside(x, start, stop)
        rows, columns = weight.any(axis=(1, 2)).astype(x.dtype), weight.any(axis=0)
        # Down the columns first: on CPU, a product with so long a row costs almost nothing.
        flat = x.reshape(*x.shape[:2], -1)
        sums = jnp.matmul(rows, flat, precision="highest", preferred_element_type=jnp.float32)
        own = (columns * sums.reshape(len(x), *x.shape[2:])).sum(axis=1).mean(axis=0) / jnp.prod(stop - start)
        self.measured.append(own)
        if self.given is not None:
            own = jnp.where(self.use_given, self.given[len(self.measured) - 1], own)
        return own.reshape(1, 1, 1, -1)

    def scan(self, block: Callable, x: jax.Array, stacked: Any) -> tuple[jax.Array, Any]:
        """`lax.scan` for blocks that take means. Those of all its turns are one stacked entry."""

        def body(x: jax.Array, inputs: tuple) -> tuple[jax.Array, tuple]:
            own, given = inputs
            with using(inner := dataclasses.replace(self, given=given, measured=[])):
                x, result = block(x, own)
            return x, (result, inner.measured)

        given = None if self.given is None else self.given[len(self.measured)]
        x, (results, measured) = jax.lax.scan(body, x, (stacked, given))
        self.measured.append(measured)
        return x, results


_current: contextvars.ContextVar[Canvas | None] = contextvars.ContextVar("canvas", default=None)


def current() -> Canvas | None:
    return _current.get()


@contextlib.contextmanager
def using(canvas: Canvas | None) -> Iterator[None]:
    token = _current.set(canvas)
    try:
        yield
    finally:
        _current.reset(token)
