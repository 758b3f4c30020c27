"""The parts of the networks: the residual block, a stack of them, halving and doubling."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from drn_jax.models import canvas
from drn_jax.models.layers import Conv, pixel_shuffle, spatial_mean

GATE_REDUCTION = 16


class Block(nn.Module):
    """The residual channel-attention block (RCAB). Keeps its input's shape."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels = x.shape[-1]
        r = Conv(channels, relu=True, name="conv1")(x)
        r = Conv(channels, name="conv2")(r)
        gate = Conv(channels // GATE_REDUCTION, size=1, relu=True, name="squeeze")(spatial_mean(r))
        gate = nn.sigmoid(Conv(channels, size=1, name="excite")(gate))
        return x + gate.astype(x.dtype) * r


class Stack(nn.Module):
    """`depth` blocks in a row. Each parameter has a leading axis of that length."""

    depth: int
    remat: bool = False  # Recompute each block in the backward pass, to save memory.
    scan: bool = False  # Compile one block, not `depth` of them.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        block = Block(parent=None)
        if self.is_initializing():
            keys = jax.random.split(self.make_rng("params"), self.depth)
            stacked = jax.lax.map(lambda key: block.init(key, x[:1, :1, :1])["params"], keys)
            self.put_variable("params", "blocks", stacked)
            return x
        stacked = self.get_variable("params", "blocks")

        def apply(x: jax.Array, params: dict) -> jax.Array:
            return block.apply({"params": params}, x)  # type: ignore[return-value]

        if view := canvas.current():
            return view.scan(apply, x, stacked)
        apply = jax.checkpoint(apply, prevent_cse=not self.scan) if self.remat else apply
        if self.scan:
            return jax.lax.scan(lambda x, params: (apply(x, params), None), x, stacked)[0]
        apply = jax.jit(apply, inline=True)
        leaves, tree = jax.tree.flatten(stacked)
        for params in zip(*map(jnp.unstack, leaves), strict=True):
            x = apply(x, jax.tree.unflatten(tree, params))
        return x


class Halve(nn.Module):
    """[N, H, W, C] to [N, H/2, W/2, features]. With three features, this is a dual network."""

    hidden: int
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = Conv(self.hidden, stride=2, use_bias=False, name="conv1")(x)
        x = nn.leaky_relu(x, 0.2)
        return Conv(self.features, use_bias=False, name="conv2")(x)


class Double(nn.Module):
    """[N, H, W, C] to [N, 2H, 2W, features]."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = Conv(4 * x.shape[-1], name="expand")(x)
        x = pixel_shuffle(x)
        return Conv(self.features, size=1, name="reduce")(x)
