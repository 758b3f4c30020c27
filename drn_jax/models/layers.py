"""The operations that the paper's networks are made of. Other networks may use them, or any of Flax's."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import lax

from drn_jax.imaging import resize
from drn_jax.kernels import convolution
from drn_jax.models import canvas

RGB_MEAN = 255 * np.array([0.4488, 0.4371, 0.4040], np.float32)  # Of DIV2K.
LOCAL_RADIUS = 8  # Pixels.


def convolve(
    x: jax.Array, kernel: jax.Array, bias: jax.Array | None, stride: int = 1, relu: bool = False
) -> jax.Array:
    """Convolves in x's type, zero-padded at the picture's border."""
    extent = view.extent_of(x) if (view := canvas.current()) else None
    bias = None if bias is None else bias.astype(x.dtype)
    return convolution.convolve(x, kernel.astype(x.dtype), bias, stride, relu, extent)


def spatial_mean(x: jax.Array) -> jax.Array:
    """[N, H, W, C] to float32 [N, 1, 1, C]: the mean over the whole picture."""
    if view := canvas.current():
        return view.mean(x)
    return x.mean(axis=(1, 2), keepdims=True, dtype=jnp.float32)


@functools.partial(jax.jit, static_argnums=1)  # So that its many slices are traced once.
def _blurred(x: jax.Array, axis: int) -> jax.Array:
    size, side = x.shape[axis], LOCAL_RADIUS + 1
    x = jnp.pad(x, [(LOCAL_RADIUS,) * 2 if i == axis else (0, 0) for i in range(x.ndim)])
    taps = enumerate((np.convolve(np.ones(side), np.ones(side)) / side**2).tolist())
    return sum(tap * lax.slice_in_dim(x, i, i + size, axis=axis) for i, tap in taps)  # type: ignore[return-value]


def local_mean(x: jax.Array) -> jax.Array:
    """The mean of the picture's pixels around each, with weights that fall to zero past LOCAL_RADIUS."""
    view = canvas.current()
    for axis in (1, 2):
        ones = jnp.ones([x.shape[axis] if i == axis else 1 for i in range(4)], x.dtype)
        if view:  # Past the picture, the result repeats its edge as the padded input does.
            places, extent = jnp.arange(x.shape[axis]), view.extent_of(x)[axis - 1]
            ones *= (places < extent).reshape(ones.shape)
            x = _blurred(x * ones, axis) / jnp.maximum(_blurred(ones, axis), 0.01)
            x = x.take(jnp.minimum(places, extent - 1), axis, mode="clip")
        else:
            x = _blurred(x, axis) / _blurred(ones, axis)
    return x


def pixel_shuffle(x: jax.Array, factor: int = 2) -> jax.Array:
    """[N, H, W, f²C] to [N, fH, fW, C], reading channel f²c + f·dy + dx as PyTorch does."""
    n, height, width, _ = x.shape
    x = x.reshape(n, height, width, -1, factor, factor).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(n, factor * height, factor * width, -1)


def to_cells(x: jax.Array, factor: int) -> jax.Array:
    """[N, fH, fW, C] to [N, H, W, f²C]. Unlike in `pixel_shuffle`, a pixel's channels stay together."""
    n, height, width, channels = x.shape
    x = x.reshape(n, height // factor, factor, width // factor, factor * channels).swapaxes(2, 3)
    return x.reshape(n, height // factor, width // factor, factor**2 * channels)


def from_cells(x: jax.Array, factor: int) -> jax.Array:
    """Undoes `to_cells`."""
    n, height, width, channels = x.shape
    x = x.reshape(n, height, width, factor, channels // factor).swapaxes(2, 3)
    return x.reshape(n, factor * height, factor * width, channels // factor**2)


def bicubic(x: jax.Array, scale: int) -> jax.Array:
    """Enlarges with PyTorch's bicubic: a = -0.75, clamped at the border, not clipped."""
    n, height, width, channels = x.shape
    taps = resize.enlarging_taps(scale, a=-0.75).astype(np.float32)  # [5, scale]
    x = jnp.pad(x, ((0, 0), (2, 2), (2, 2), (0, 0)), mode="edge")
    neighbours = jnp.concatenate([lax.slice_in_dim(x, i, i + width, axis=2) for i in range(5)], axis=-1)
    x = jnp.matmul(neighbours, np.kron(taps, np.eye(channels, dtype=np.float32)), precision="highest")
    x = x.reshape(n, height + 4, 1, width * scale * channels)
    x = sum(lax.slice_in_dim(x, i, i + height, axis=1) * taps[i, :, None] for i in range(5))  # type: ignore[assignment]
    return x.reshape(n, height * scale, width * scale, channels)


def uniform(fan_in: int) -> Callable[..., jax.Array]:
    """PyTorch's default for weights and biases alike."""
    bound = 1 / math.sqrt(fan_in)

    def init(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        # Drawn flat, which compiles in half the time.
        return jax.random.uniform(key, (math.prod(shape),), jnp.float32, -bound, bound).reshape(shape)

    return init


class Conv(nn.Module):
    """A convolution with float32 parameters that computes in its input's type."""

    features: int
    size: int = 3
    stride: int = 1
    use_bias: bool = True
    relu: bool = False  # The same as nn.relu after it, in one pass over memory.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        init = uniform(self.size**2 * x.shape[-1])
        kernel = self.param("kernel", init, (self.size, self.size, x.shape[-1], self.features))
        bias = self.param("bias", init, (self.features,)) if self.use_bias else None
        return convolve(x, kernel, bias, self.stride, self.relu)


class MeanShift(nn.Module):
    """Starts by adding `sign` times the mean colour. It is trained, as in the official code."""

    sign: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        mean = RGB_MEAN if x.shape[-1] == 3 else np.full(x.shape[-1], RGB_MEAN.mean())
        kernel = self.param("kernel", lambda _: jnp.eye(len(mean))[None, None])
        bias = self.param("bias", lambda _: jnp.asarray(self.sign * mean))
        return convolve(x, kernel, bias)
