"""Gives a function a hand-written gradient and keeps it a whole citizen of JAX.

`jax.custom_vjp` would rule out `jvp`, and a foreign call in the gradient would rule out a second
`grad`. Here the first reverse derivative is the fast one, and all others are the plain function's.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir


def _tangent(_: jax.Array, *arrays: jax.Array, plain: Callable, backward: Callable) -> jax.Array:
    """Of the result, the arguments and their tangents. Its transpose in the tangents is `backward`."""
    half = len(arrays) // 2
    return jax.jvp(plain, arrays[:half], arrays[half:])[1]


def _transpose(dy: Any, y: jax.Array, *arrays: Any, plain: Callable, backward: Callable) -> list:
    half = len(arrays) // 2
    gradients = backward(ad.instantiate_zeros(dy), y, *arrays[:half])
    wanted = [g if ad.is_undefined_primal(t) else None for g, t in zip(gradients, arrays[half:], strict=True)]
    return [None] * (1 + half) + wanted


_tangent_p = core.Primitive("fast_tangent")
_tangent_p.def_impl(_tangent)
_tangent_p.def_abstract_eval(lambda y, *_, **__: y)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_tangent, multiple_results=False))
ad.primitive_transposes[_tangent_p] = _transpose
ad.primitive_jvps[_tangent_p] = lambda arrays, tangents, **how: jax.jvp(
    functools.partial(_tangent, **how), tuple(arrays), tuple(map(ad.instantiate_zeros, tangents))
)
batching.primitive_batchers[_tangent_p] = lambda arrays, axes, **how: (
    jax.vmap(functools.partial(_tangent, **how), tuple(axes))(*arrays),
    0,
)


def with_gradient(plain: Callable, forward: Callable, backward: Callable) -> Callable[..., jax.Array]:
    """`forward(*args)` equals `plain(*args)`, and `backward(dy, y, *args)` its gradient for each argument."""

    def plain_backward(dy: jax.Array, _: jax.Array, *args: jax.Array) -> tuple:
        return jax.vjp(plain, *args)[1](dy)

    function, gradient = jax.custom_jvp(forward), jax.custom_jvp(backward)
    gradient.defjvp(functools.partial(jax.jvp, plain_backward))

    @function.defjvp
    def _(args: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
        y = function(*args)
        return y, _tangent_p.bind(y, *args, *tangents, plain=plain, backward=gradient)

    return function
