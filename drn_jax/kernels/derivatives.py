"""Gives a function a hand-written gradient, and keeps it working under every transformation.

`jax.custom_vjp` would rule out `jvp`, and a foreign call would rule out a second `grad`. Here the
function and its first reverse derivative are the fast ones, and all others are the plain function's.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

# Runs `fast`, and is differentiated as `plain`. Both give a list. If it is linear in its last
# arguments, `backward` is its transpose in them.
_either = core.Primitive("fast_or_plain")
_either.multiple_results = True


def _run(*arrays: Any, fast: Callable, **_: Any) -> Sequence[jax.Array]:
    return fast(*arrays)


def _shapes(*arrays: Any, fast: Callable, **_: Any) -> list:
    return jax.make_jaxpr(fast)(*arrays).out_avals


def _jvp(arrays: Sequence, tangents: Sequence, plain: Callable, **_: Any) -> tuple:
    return jax.jvp(plain, tuple(arrays), tuple(map(ad.instantiate_zeros, tangents)))


def _vmap(
    arrays: Sequence, axes: Sequence, fast: Callable, plain: Callable, backward: Callable | None
) -> tuple:
    fast, plain = jax.vmap(fast, tuple(axes)), jax.vmap(plain, tuple(axes))
    results = plain(*arrays) if backward else _either.bind(*arrays, fast=fast, plain=plain, backward=None)
    return results, [0] * len(results)


def _transpose(dy: Sequence, y: jax.Array, *arrays: Any, backward: Callable, **_: Any) -> list:
    half = len(arrays) // 2
    gradients = backward(ad.instantiate_zeros(dy[0]), y, *arrays[:half])
    wanted = [g if ad.is_undefined_primal(t) else None for g, t in zip(gradients, arrays[half:], strict=True)]
    return [None] * (1 + half) + wanted


_either.def_impl(_run)
_either.def_abstract_eval(_shapes)
mlir.register_lowering(_either, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_jvps[_either] = _jvp
ad.primitive_transposes[_either] = _transpose
batching.primitive_batchers[_either] = _vmap


def with_gradient(plain: Callable, forward: Callable, backward: Callable) -> Callable[..., jax.Array]:
    """`forward(*args)` equals `plain(*args)`, and `backward(dy, y, *args)` its gradient for each argument."""

    def plain_backward(dy: jax.Array, _: jax.Array, *args: jax.Array) -> list:
        return list(jax.vjp(plain, *args)[1](dy))

    def plain_tangent(_: jax.Array, *arrays: jax.Array) -> list:
        return [jax.jvp(plain, arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :])[1]]

    either = functools.partial(_either.bind, backward=None)
    value = functools.partial(either, fast=lambda *a: [forward(*a)], plain=lambda *a: [plain(*a)])
    gradient = functools.partial(either, fast=lambda *a: list(backward(*a)), plain=plain_backward)
    tangent = functools.partial(either, fast=plain_tangent, plain=plain_tangent, backward=gradient)

    @jax.custom_jvp
    def function(*args: jax.Array) -> jax.Array:
        return value(*args)[0]

    @function.defjvp
    def _(args: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
        y = function(*args)
        return y, tangent(y, *args, *tangents)[0]

    return function
