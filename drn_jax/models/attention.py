"""A small primal network of window attention, in ordinary Flax.

It adds detail to the bicubic enlargement. Pixels attend to the others in their window, and every
second block moves the windows by half their side, so that what they learn crosses the borders.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax.typing import DTypeLike

from drn_jax.errors import UserError
from drn_jax.imaging import pyramid
from drn_jax.models.layers import Conv, bicubic, pixel_shuffle


class WindowAttention(nn.Module):
    """Keeps the shape of [N, H, W, C], whose sides `window` divides."""

    window: int
    heads: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        (n, height, width, features), side = x.shape, self.window
        cells = (n, height // side, width // side, side, side, features)
        tokens = x.reshape(n, height // side, side, width // side, side, features).swapaxes(2, 3)
        tokens = tokens.reshape(-1, side**2, features)

        # Each head has a bias for each offset between two pixels of a window.
        table = self.param("offsets", nn.initializers.zeros, (self.heads, 2 * side - 1, 2 * side - 1))
        rows, columns = (place[:, None] - place + side - 1 for place in np.divmod(np.arange(side**2), side))
        query, key, value = (
            nn.DenseGeneral((self.heads, features // self.heads), dtype=x.dtype, name=name)(tokens).swapaxes(
                1, 2
            )
            for name in ("query", "key", "value")
        )
        logits = query @ key.swapaxes(2, 3) / query.shape[-1] ** 0.5 + table[:, rows, columns]
        tokens = (nn.softmax(logits).astype(x.dtype) @ value).swapaxes(1, 2)
        tokens = nn.DenseGeneral(features, (-2, -1), dtype=x.dtype, name="out")(tokens)
        return tokens.reshape(cells).swapaxes(2, 3).reshape(x.shape)


class Block(nn.Module):
    window: int
    heads: int
    shift: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        _, height, width, features = x.shape
        y = nn.LayerNorm(dtype=x.dtype)(x)
        if self.shift:  # Padded rather than rolled, so that opposite borders never meet.
            y = jnp.pad(y, [(0, 0), *[(self.shift, self.window - self.shift)] * 2, (0, 0)])
        y = WindowAttention(self.window, self.heads)(y)
        x += y[:, self.shift : self.shift + height, self.shift : self.shift + width]
        y = Conv(2 * features, relu=True)(nn.LayerNorm(dtype=x.dtype)(x))
        return x + Conv(features)(y)


class Primal(nn.Module):
    scale: int
    depth: int = 6
    features: int = 32
    heads: int = 2
    window: int = 8
    dtype: DTypeLike = jnp.float32

    def __post_init__(self) -> None:
        if min(self.depth, self.features, self.heads, self.window) < 1 or self.features % self.heads:
            raise UserError(
                "The network's sizes must be 1 or more, and model.heads must divide model.features."
            )
        super().__post_init__()

    @property
    def multiple(self) -> int:
        return self.window

    @nn.compact
    def __call__(self, lr: jax.Array) -> jax.Array:
        first = Conv(self.features, name="head")(lr / 16 - 8)
        x = first.astype(self.dtype)
        for i in range(self.depth):
            x = Block(self.window, self.heads, i % 2 * (self.window // 2))(x)
        detail = Conv(lr.shape[-1] * self.scale**2, name="tail")(jnp.concatenate([x, first], axis=-1))
        for factor in pyramid.factors(self.scale):
            detail = pixel_shuffle(detail, factor)
        return bicubic(lr, self.scale) + 4 * detail
