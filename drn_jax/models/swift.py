"""A primal network that works at the input's size and below, and closes the loop as it enlarges.

The result is the bicubic enlargement plus detail, and two things hold whatever the weights are.
The detail comes from what the input has beside its local mean, through layers that take zero to zero,
so a flat colour gets none. And the detail's own local mean is taken off, so tones stay the input's.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax.typing import DTypeLike

from drn_jax.errors import UserError
from drn_jax.imaging import resize
from drn_jax.models.layers import (
    LOCAL_RADIUS,
    Conv,
    bicubic,
    convolve,
    from_cells,
    local_mean,
    to_cells,
    uniform,
)

_POLISH_WIDTH = 32


class Block(nn.Module):
    """A residual block that takes zero to zero."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels = x.shape[-1]
        kernel = self.param("kernel", uniform(9 * channels), (3, 3, channels, channels))
        threshold = self.param("threshold", nn.initializers.constant(0.02), (channels,))
        r = convolve(x, kernel, -8 * jnp.abs(threshold), relu=True)
        return x + Conv(channels, use_bias=False, name="back")(r)


class Polish(nn.Module):
    """What to add to an enlarged picture to join its cells. It sees 2×2 pixels alike anywhere in a cell."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, sr: jax.Array) -> jax.Array:
        x = Conv(_POLISH_WIDTH, use_bias=False, relu=True, name="head")(to_cells(sr, 2))
        x = Block(name="block")(x.astype(self.dtype)).astype(jnp.float32)
        return from_cells(Conv(4 * sr.shape[-1], use_bias=False, name="tail")(x), 2)


class Primal(nn.Module):
    scale: int
    widths: tuple[int, ...] = (64, 96)  # At the input's size, at half of it, and so on.
    depths: tuple[int, ...] = (2, 4)  # Blocks on the way down, and as many on the way up.
    dtype: DTypeLike = jnp.float32

    tuning_rate = 4e-4  # At a DRN's rate, a short run undoes much of what the weights know.

    def __post_init__(self) -> None:
        sizes = self.widths, self.depths
        if not all(isinstance(x, tuple) and x and len(x) == len(self.widths) and min(x) > 0 for x in sizes):
            raise UserError(
                "model.widths and model.depths must be tuples of one length, as (64,96) and (2,4)."
            )
        super().__post_init__()

    @property
    def polishes(self) -> bool:
        """Cells this large would leave a grid beside lines."""
        return self.scale > 4

    @property
    def multiple(self) -> int:
        return max(2 ** (len(self.widths) - 1), 1 + self.polishes)

    @property
    def reach(self) -> int:
        ways = [2] * (len(self.depths) - 1) + [1]
        blocks = sum(
            2 * depth * way << level for level, (depth, way) in enumerate(zip(self.depths, ways, strict=True))
        )
        ends = 4 + 2 * self.polishes  # The head, the tail, the bicubic and the polish.
        return blocks + self.multiple - 1 + 2 * LOCAL_RADIUS + ends

    def _through(self, x: jax.Array, level: int) -> jax.Array:
        for i in range(self.depths[level]):
            x = Block(name=f"in{level}_{i}")(x)
        if level + 1 < len(self.widths):
            inner = Conv(self.widths[level + 1], size=1, use_bias=False, name=f"down{level}")(to_cells(x, 2))
            inner = self._through(inner, level + 1)
            x += from_cells(Conv(4 * x.shape[-1], size=1, use_bias=False, name=f"up{level}")(inner), 2)
            for i in range(self.depths[level]):
                x = Block(name=f"out{level}_{i}")(x)
        return x

    @nn.compact
    def __call__(self, lr: jax.Array) -> jax.Array:
        channels, cell, tone = lr.shape[-1], self.scale**2, local_mean(lr)
        x = Conv(self.widths[0], use_bias=False, name="head")(lr - tone)
        x *= 2 + 2 * jnp.tanh(Conv(self.widths[0], size=1, name="tone")(tone / 128 - 1))
        x = self._through(x.astype(self.dtype), 0).astype(jnp.float32)
        # An edge may cross a cell anywhere, which takes more bends than one linear layer has.
        bends = Conv(3 * self.widths[0], size=1, use_bias=False, relu=True, name="bends")(x)
        detail = Conv(cell * channels, use_bias=False, name="tail")(x) / 4
        detail += Conv(cell * channels, size=1, use_bias=False, name="bent")(bends) / 8
        if self.polishes:
            rough = bicubic(lr - tone, self.scale) + from_cells(detail, self.scale)
            detail += to_cells(Polish(self.dtype, name="polish")(rough), self.scale)
        shrunk = detail @ np.tile(np.eye(channels, dtype=np.float32) / cell, (cell, 1))
        return bicubic(lr - local_mean(shrunk), self.scale) + from_cells(detail, self.scale)

    @nn.nowrap
    def start_as_bicubic(self, params: dict) -> None:
        backs = (layer["back"] for layer in params.values() if "back" in layer)
        for quiet in (params["tail"], params["bent"], *backs):
            quiet["kernel"] *= 0.1
        if self.polishes:
            params["polish"]["tail"]["kernel"] *= 0.05

    @nn.nowrap
    def start_from(self, params: dict, scale: int) -> dict:
        """Only the last layers know the scale. Each of their cells is resized, as a little picture."""

        def resized(kernel: np.ndarray) -> dict:
            cells = np.moveaxis(kernel.reshape(-1, scale, scale, kernel.shape[-1] // scale**2), 0, 2)
            flat = resize.bicubic(cells.reshape(scale, scale, -1), self.scale, self.scale)
            cells = np.moveaxis(flat.reshape(self.scale, self.scale, *cells.shape[2:]), 2, 0)
            return {"kernel": cells.reshape(*kernel.shape[:3], -1).astype(np.float32)}

        return params | {name: resized(params[name]["kernel"]) for name in ("tail", "bent")}
