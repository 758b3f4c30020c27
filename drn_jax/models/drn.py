"""P and its duals D₀ … Dₙ₋₁ together: their sizes, their first weights and how to call them."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.typing import DTypeLike

from drn_jax.errors import UserError
from drn_jax.kernels import fold
from drn_jax.models.blocks import GATE_REDUCTION, Halve
from drn_jax.models.primal import Primal

Params = dict[str, Any]  # {"primal": P's parameters, "duals": {"0": D₀'s, ...}}
SCALES = (2, 4, 8)


@dataclasses.dataclass(frozen=True)
class DRN:
    """The first three fields define the network; the rest only say how it is computed."""

    scale: int
    blocks: int
    width: int
    dtype: DTypeLike = jnp.float32
    remat: bool = False
    scan: bool = False

    def __post_init__(self) -> None:
        if self.scale not in SCALES:
            raise UserError(f"DRN doubles in stages, so the scale must be 2, 4 or 8, not {self.scale}.")
        if self.blocks < 1:
            raise UserError(f"model.blocks must be at least 1, not {self.blocks}.")
        narrowest = 2 if self.scale == 2 else 4  # The last stage's channels, in widths.
        if narrowest * self.width < GATE_REDUCTION:
            raise UserError(
                f"model.width={self.width} leaves a stage of {narrowest * self.width} channels, too "
                f"few for a gate. At ×{self.scale} use a width of {GATE_REDUCTION // narrowest} or more."
            )

    @property
    def stages(self) -> int:
        return self.scale.bit_length() - 1

    @property
    def settings(self) -> dict[str, int]:
        return {"scale": self.scale, "blocks": self.blocks, "width": self.width}

    @property
    def primal(self) -> Primal:
        return Primal(self.stages, self.blocks, self.width, self.dtype, self.remat, self.scan)

    @property
    def dual(self) -> nn.Module:
        return Halve(hidden=self.width, features=3)

    def enlarge(self, primal: Params, lr: jax.Array) -> list[jax.Array]:
        """P(lr): the pyramid s₀ … sₙ."""
        with fold.folding():
            return self.primal.apply({"params": primal}, lr)  # type: ignore[return-value]

    def shrink(self, duals: Params, level: int, sr: jax.Array) -> jax.Array:
        """D_level(sr): halves an image of pyramid level `level + 1`."""
        return self.dual.apply({"params": duals[str(level)]}, sr)  # type: ignore[return-value]

    def init(self, key: jax.Array) -> Params:
        primal_key, *dual_keys = jax.random.split(key, 1 + self.stages)
        image = jnp.zeros((1, 2, 2, 3))
        return {
            "primal": self.primal.init(primal_key, image)["params"],
            "duals": {str(i): self.dual.init(k, image)["params"] for i, k in enumerate(dual_keys)},
        }

    @functools.cached_property
    def shapes(self) -> Params:
        return jax.eval_shape(lambda: self.init(jax.random.key(0)))

    def __str__(self) -> str:
        return f"×{self.scale} with {self.blocks} blocks of width {self.width}"


def count(params: Params) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))
