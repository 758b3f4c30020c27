"""The paper's primal network P: a U-Net over the bicubic enlargement, with an image at every size."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax.typing import DTypeLike

from drn_jax.errors import UserError
from drn_jax.models.blocks import GATE_REDUCTION, Double, Halve, Stack
from drn_jax.models.layers import Conv, MeanShift, bicubic


class Primal(nn.Module):
    """[N, H, W, C] to the pyramid s₀ … sₙ at 1, 2, … 2ⁿ times that size, where 2ⁿ is `scale`."""

    scale: int
    blocks: int = 30  # In each stage.
    width: int = 16
    dtype: DTypeLike = jnp.float32  # Of the features. Images stay float32.
    remat: bool = False
    scan: bool = False

    adam_layers = r"/(squeeze|excite|reduce)/kernel$"  # The 1×1 layers, as in the measured recipe.

    def __post_init__(self) -> None:
        if self.scale not in (2, 4, 8):
            raise UserError(
                f"The paper's network doubles in stages, so its scale is 2, 4 or 8, not {self.scale}. "
                "--config.model.network=swift takes any from 2 to 8."
            )
        if self.blocks < 1:
            raise UserError(f"model.blocks must be at least 1, not {self.blocks}.")
        narrowest = 2 if self.scale == 2 else 4  # The last stage's channels, in widths.
        if narrowest * self.width < GATE_REDUCTION:
            raise UserError(
                f"model.width={self.width} leaves a stage of {narrowest * self.width} channels, too "
                f"few for channel attention. At ×{self.scale} use a width of {GATE_REDUCTION // narrowest} "
                "or more."
            )
        super().__post_init__()

    @property
    def stages(self) -> int:
        return self.scale.bit_length() - 1

    @property
    def dual_width(self) -> int:
        return self.width

    @property
    def reach(self) -> int:
        """How many input pixels away a pixel can still change the output, channel attention apart."""
        # Two pixels a block and one for doubling, at sizes 1, 2, 4, ...; six for the other layers.
        return int((2 * self.blocks + 1) * (2 - 2 ** (1 - self.stages))) + 6

    @nn.compact
    def __call__(self, lr: jax.Array, train: bool = False) -> list[jax.Array]:
        add_mean = MeanShift(+1, name="add_mean")

        def image(x: jax.Array, level: int) -> jax.Array:
            return add_mean(Conv(lr.shape[-1], name=f"tail{level}")(x.astype(jnp.float32)))

        x = MeanShift(-1, name="sub_mean")(bicubic(lr, self.scale))
        x = Conv(self.width, name="head")(x)  # In float32: its skip carries the picture to the output.

        skips = []
        for i in range(self.stages):
            skips.append(x)
            x = Halve(x.shape[-1], 2 * x.shape[-1], name=f"down{i}")(x.astype(self.dtype))

        pyramid = [image(x, 0)]
        for i, skip in enumerate(reversed(skips)):
            x = Stack(self.blocks, self.remat, self.scan, name=f"stage{i}")(x, train)
            x = Double(skip.shape[-1], name=f"up{i}")(x)
            x = jnp.concatenate([x, skip], axis=-1)
            pyramid.append(image(x, i + 1))
        return pyramid

    @nn.nowrap
    def start_as_bicubic(self, params: dict) -> None:
        """Passes the enlarged picture through the head and the last skip, and quietens all else."""
        for i in range(self.stages):
            for array in params[f"stage{i}"]["blocks"].get("conv2", {}).values():
                array *= 0.1
        head, tail = params["head"], params[f"tail{self.stages}"]
        channels = len(tail["bias"])
        head["kernel"][..., :channels] = head["bias"][:channels] = tail["bias"][:] = 0
        head["kernel"][1, 1, :, :channels] = np.eye(channels)
        tail["kernel"][:, :, : self.width] *= 0.1
        tail["kernel"][:, :, self.width :] = 0
        tail["kernel"][1, 1, self.width : self.width + channels] = np.eye(channels)
