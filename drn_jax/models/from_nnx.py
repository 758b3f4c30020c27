"""An NNX class as a Linen module, through Flax's bridge."""

from typing import Any

import jax
from flax import linen as nn
from flax import nnx

from drn_jax import signatures


class Bridged(nn.Module):
    module: type
    values: tuple[tuple[str, Any], ...]  # What it is made with.
    takes_rngs: bool

    @property
    def multiple(self) -> int:
        return getattr(self.module, "multiple", 1)

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> Any:
        def call(module: Any, x: jax.Array) -> Any:
            module.train() if train else module.eval()
            return module(x, **({"train": train} if "train" in signatures.parameters(module) else {}))

        # Given here, since the bridge's own would have no stream for dropout to fall back on.
        rngs = {"rngs": nnx.Rngs(self.make_rng("params"))} if self.takes_rngs else {}
        inner = nnx.bridge.ToLinen(self.module, kwargs=dict(self.values) | rngs, skip_rng=True)
        nn.share_scope(self, inner)
        return inner(x, nnx_method=call)
