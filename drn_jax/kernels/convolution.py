"""Chooses how a convolution runs. `plain` is the definition; the others must equal it."""

import contextlib
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from drn_jax import runtime
from drn_jax.kernels import derivatives, winograd

_plain_only = jax.make_user_context(False)  # Part of `jit`'s cache key, as a variable of ours would not be.


def plain_only() -> contextlib.AbstractContextManager:
    """What is traced inside uses no fast path, so it runs on any device and exports."""
    return _plain_only(True)


def fast_paths_allowed() -> bool:
    return not _plain_only.value


def _precision(x: jax.Array) -> str:
    """Unasked, a TPU multiplies float32 as bfloat16, and a GPU as TF32."""
    asked = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return (asked or "highest") if x.dtype == jnp.float32 else "default"


def _conv(x: jax.Array, kernel: jax.Array, stride: int, padding: list, **dilation: tuple) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        padding,
        dimension_numbers=layout,
        precision=_precision(x),
        **dilation,  # type: ignore[arg-type]
    )


def plain(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Zero-padded on both sides as PyTorch pads, which at stride 2 is not `SAME`."""
    return _conv(x, kernel, stride, [(side // 2, side // 2) for side in kernel.shape[:2]])


def _canonical_backward(dy: jax.Array, x: jax.Array, kernel: jax.Array, stride: int) -> tuple:
    """`plain`'s gradients as NHWC convolutions.

    XLA:CPU rewrites other layouts only outside loops. Inside one, as under gradient accumulation,
    they take a path that is tens of times slower.
    """
    pads = [side // 2 for side in kernel.shape[:2]]
    unseen = [(size - 1) % stride for size in x.shape[1:3]]  # Rows after the last stride.
    mirrored, x_t, dy_t = lax.optimization_barrier(
        (kernel[::-1, ::-1].swapaxes(2, 3), x.transpose(3, 1, 2, 0), dy.transpose(1, 2, 0, 3))
    )
    spread = (stride, stride)
    dx = _conv(dy, mirrored, 1, [(p, p + u) for p, u in zip(pads, unseen, strict=True)], lhs_dilation=spread)
    dw = _conv(x_t, dy_t, 1, [(p, p - u) for p, u in zip(pads, unseen, strict=True)], rhs_dilation=spread)
    return dx, lax.optimization_barrier(dw).transpose(1, 2, 0, 3)


@functools.cache
def _canonical(stride: int) -> Callable[..., jax.Array]:
    def forward(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return plain(x, kernel, stride)

    return derivatives.with_gradient(
        forward, forward, lambda dy, _, x, kernel: _canonical_backward(dy, x, kernel, stride)
    )


@jax.custom_jvp
def _relu(x: jax.Array) -> jax.Array:
    return jnp.maximum(x, 0)


@_relu.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """From the result, so that cuDNN can do the ReLU within the convolution and never write its input.

    XLA would rewrite `y > 0` as `x > 0`, and undo that.
    """
    y = _relu(*primals)
    return y, jnp.where(y != 0, tangents[0], 0)


def _finished(y: jax.Array, bias: jax.Array | None, relu: bool) -> jax.Array:
    y = y if bias is None else y + bias
    return _relu(y) if relu else y


@functools.cache
def _winograd(relu: bool) -> Callable[..., jax.Array]:
    return derivatives.with_gradient(
        lambda x, kernel, bias: _finished(plain(x, kernel, 1), bias, relu),
        lambda x, kernel, bias: winograd.forward(x, kernel, bias, relu),
        lambda dy, y, x, kernel, _: winograd.backward(dy, y, x, kernel, relu),
    )


def _unstrided(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Restates stride 2 as stride 1 over 2×2 cells of pixels."""
    n, height, width, channels = x.shape
    cells = x.reshape(n, height // 2, 2, width // 2, 2 * channels).swapaxes(2, 3)
    taps = jnp.pad(kernel, ((1, 2), (1, 2), (0, 0), (0, 0))).reshape(3, 2, 3, 2 * channels, -1)
    return (
        cells.reshape(n, height // 2, width // 2, 4 * channels),
        taps.swapaxes(1, 2).reshape(3, 3, 4 * channels, -1),
    )


def inside(x: jax.Array, start: jax.Array, stop: jax.Array) -> jax.Array:
    """A [H, W, 1] mask of x's pixels from (row, column) `start` up to `stop`."""
    rows, columns = jnp.arange(x.shape[1])[:, None, None], jnp.arange(x.shape[2])[:, None]
    return (start[0] <= rows) & (rows < stop[0]) & (start[1] <= columns) & (columns < stop[1])


def convolve(
    x: jax.Array, kernel: jax.Array, bias: jax.Array | None, stride: int, relu: bool, extent: jax.Array | None
) -> jax.Array:
    """`plain`, a bias and a ReLU. Pixels of x past `extent` (rows, columns) count as zero."""
    # One device only, because XLA cannot split a foreign call among several.
    cpu = fast_paths_allowed() and runtime.on_cpu() and jax.device_count() == 1 and x.dtype == jnp.float32
    if cpu and kernel.shape[:2] == (3, 3) and winograd.available():
        if stride == 2 and x.shape[1] % 2 == x.shape[2] % 2 == 0:
            x, kernel = _unstrided(x, kernel)
            stride, extent = 1, None if extent is None else extent // 2
        if stride == 1:
            bias = jnp.zeros(kernel.shape[-1]) if bias is None else bias
            if extent is None:
                return _winograd(relu)(x, kernel, bias)
            return winograd.forward(x, kernel, bias, relu, extent)

    if kernel.shape[:2] == (1, 1) and stride == 1:
        y = jnp.matmul(x, kernel[0, 0], precision=_precision(x))
    else:
        if extent is not None:
            x = jnp.where(inside(x, 0 * extent, extent), x, 0)
        y = _canonical(stride)(x, kernel) if cpu else plain(x, kernel, stride)
    return _finished(y, bias, relu)
