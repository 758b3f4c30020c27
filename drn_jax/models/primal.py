"""The primal network P: a U-Net over the bicubic enlargement, with an image at every size."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.typing import DTypeLike

from drn_jax.models.blocks import Double, Halve, Stack
from drn_jax.models.layers import Conv, MeanShift, bicubic


class Primal(nn.Module):
    """[N, H, W, 3] to the pyramid s₀ … sₙ at 1, 2, … 2ⁿ times that size, where n is `stages`."""

    stages: int
    blocks: int
    width: int
    dtype: DTypeLike = jnp.float32  # Of the features. Images stay float32.
    remat: bool = False
    scan: bool = False

    @property
    def reach(self) -> int:
        """How many input pixels away a pixel can still change the output, gates apart."""
        # Two pixels a block and one for doubling, at sizes 1, 2, 4, ...; six for the other layers.
        return int((2 * self.blocks + 1) * (2 - 2 ** (1 - self.stages))) + 6

    @nn.compact
    def __call__(self, lr: jax.Array) -> list[jax.Array]:
        add_mean = MeanShift(+1, name="add_mean")

        def image(x: jax.Array, level: int) -> jax.Array:
            return add_mean(Conv(3, name=f"tail{level}")(x.astype(jnp.float32)))

        x = MeanShift(-1, name="sub_mean")(bicubic(lr, 2**self.stages))
        x = Conv(self.width, name="head")(x)  # In float32: its skip carries the picture to the output.

        skips = []
        for i in range(self.stages):
            skips.append(x)
            x = Halve(x.shape[-1], 2 * x.shape[-1], name=f"down{i}")(x.astype(self.dtype))

        pyramid = [image(x, 0)]
        for i, skip in enumerate(reversed(skips)):
            x = Stack(self.blocks, self.remat, self.scan, name=f"stage{i}")(x)
            x = Double(skip.shape[-1], name=f"up{i}")(x)
            x = jnp.concatenate([x, skip], axis=-1)
            pyramid.append(image(x, i + 1))
        return pyramid
