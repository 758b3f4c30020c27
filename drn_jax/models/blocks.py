"""The parts of the networks: the residual block, a stack of them, halving and doubling."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from drn_jax.kernels import convolution, fold
from drn_jax.models import canvas
from drn_jax.models.layers import Conv, convolve, pixel_shuffle, spatial_mean, to_cells

GATE_REDUCTION = 16


class Block(nn.Module):
    """The residual channel-attention block (RCAB). Keeps its input's shape."""

    train: bool = False  # For edits that add dropout or BatchNorm.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels = x.shape[-1]
        r = Conv(channels, relu=True, name="conv1")(x)
        r = Conv(channels, name="conv2")(r)
        gate = Conv(channels // GATE_REDUCTION, size=1, relu=True, name="squeeze")(spatial_mean(r))
        gate = nn.sigmoid(Conv(channels, size=1, name="excite")(gate))
        return x + gate.astype(x.dtype) * r


class Stack(nn.Module):
    """`depth` blocks in a row. Each variable has a leading axis of that length."""

    depth: int
    remat: bool = False  # Recompute each block in the backward pass, to save memory.
    scan: bool = False  # Compile one block, not `depth` of them.

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        block = Block(train, parent=None)
        keys = jax.random.split(self.make_rng("params"), self.depth)
        if self.is_initializing():
            for collection, stacked in jax.lax.map(lambda key: block.init(key, x), keys).items():
                self.put_variable(collection, "blocks", stacked)
            return x
        variables = {collection: own["blocks"] for collection, own in self.variables.items()}
        mutable = list(filter(self.is_mutable_collection, variables))

        def apply(x: jax.Array, own: tuple) -> tuple[jax.Array, Any]:
            y, updated = block.apply(own[0], x, rngs=own[1], mutable=mutable)
            return y.astype(x.dtype), updated  # An edited block may widen it.

        loop = view.scan if (view := canvas.current()) else jax.lax.scan if self.scan else _unrolled
        x, updated = loop(
            jax.checkpoint(apply, prevent_cse=not self.scan) if self.remat else apply, x, (variables, keys)
        )
        for collection, stacked in updated.items():
            self.put_variable(collection, "blocks", stacked)
        return x


def _unrolled(body: Callable, x: jax.Array, stacked: Any) -> tuple[jax.Array, Any]:
    """`lax.scan` as straight code, which trains many times faster on CPU. `body` is traced once."""
    body, (leaves, tree), results = jax.jit(body, inline=True), jax.tree.flatten(stacked), []
    for one in zip(*map(jnp.unstack, leaves), strict=True):
        x, result = body(x, jax.tree.unflatten(tree, one))
        results.append(result)
    return x, jax.tree.map(lambda *each: jnp.stack(each), *results)


class Halve(nn.Module):
    """[N, H, W, C] to [N, H/2, W/2, features]. With the picture's channels, this is a dual network."""

    hidden: int
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = Conv(self.hidden, stride=2, use_bias=False, name="conv1")(x)
        x = nn.leaky_relu(x, 0.2)
        return Conv(self.features, use_bias=False, name="conv2")(x)


class Shrink(nn.Module):
    """`Halve` for any other factor, as a dual: its first convolution is over whole cells of pixels."""

    factor: int
    hidden: int
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = Conv(self.hidden, use_bias=False, name="conv1")(to_cells(x, self.factor))
        x = nn.leaky_relu(x, 0.2)
        return Conv(self.features, use_bias=False, name="conv2")(x)


class Double(nn.Module):
    """[N, H, W, C] to [N, 2H, 2W, features]."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if _folds(self, x):  # The three lines below as one convolution, unless they are edited.
            return fold.folded(x, self.variables["params"], convolve)
        x = Conv(4 * x.shape[-1], name="expand")(x)
        x = pixel_shuffle(x)
        return Conv(self.features, size=1, name="reduce")(x)


def _folds(double: Double, x: jax.Array) -> bool:
    if double.is_initializing() or not convolution.fast_paths_allowed():
        return False
    with canvas.using(None):
        return fold.stands_for(double.clone(parent=None, name=None), double.variables, x)
