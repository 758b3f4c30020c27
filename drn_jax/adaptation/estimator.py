"""A small network that reads, from LR patches alone, how they were degraded and how sure that is."""

import importlib.resources
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import linen as nn
from flax import traverse_util

from drn_jax.models.drn import Params
from drn_jax.models.layers import Conv

PATCH = 32  # The side of a patch, in LR pixels.
GROUP = 16  # The network was trained on so many patches at a time, each of another picture.
FILE = "estimator.safetensors"
_TO_YCC = np.array([[0.299, -0.169, 0.5], [0.587, -0.331, -0.419], [0.114, 0.5, -0.081]], np.float32)


class Reading(NamedTuple):
    """`mean` and `spread` are of: `family.response`'s nine numbers, log noise, and `family.roughness`."""

    mean: jax.Array  # [11]
    spread: jax.Array  # [11]
    noise_logits: jax.Array  # [3]: none, in colour, grey.
    codec_logits: jax.Array  # [4]: as `family.CODEC_NAMES`.


def _spectrum(ycc: jax.Array) -> jax.Array:
    """The log power of [N, PATCH, PATCH, 3] in 8 × 4 bands a channel."""
    window = np.hanning(PATCH + 2)[1:-1].astype(np.float32)
    windowed = ycc.transpose(0, 3, 1, 2) * np.outer(window, window)
    power = jnp.abs(jnp.fft.rfft2(windowed, norm="ortho")[..., 1:]) ** 2
    power = jnp.log(power + 0.02).reshape(len(ycc), 3, 8, PATCH // 8, 4, PATCH // 8).mean(axis=(3, 5))
    return ((power - power[:, :1].mean(axis=(2, 3), keepdims=True) / 2) / 2).reshape(len(ycc), -1)


class Estimator(nn.Module):
    @nn.compact
    def __call__(self, patches: jax.Array, stages: jax.Array) -> tuple[Reading, Reading]:
        """uint8 [groups, N, PATCH, PATCH, 3] and log₂ of each group's scale, to a reading of each group.

        The second result is a reading of each patch by itself, which only speeds training up.
        """
        groups, count = patches.shape[:2]
        ycc = jnp.matmul(
            patches.reshape(-1, *patches.shape[2:]).astype(jnp.float32), _TO_YCC, precision="highest"
        )
        ycc -= ycc.mean(axis=(1, 2), keepdims=True)
        # Steps between neighbours, compressed, so that faint noise and strong edges both register.
        x = jnp.concatenate([jnp.diff(ycc, axis=axis, append=0.0) for axis in (1, 2)], axis=-1)[:, :-1, :-1]
        x = jnp.concatenate([jnp.arcsinh(x / 2) / 2, x[..., ::3] / 24], axis=-1)[:, :28, :28]
        features = [_spectrum(ycc)]
        for i, width in enumerate((32, 32, 32)):
            x = Conv(width, relu=True, name=f"conv{i}")(x)
            features.append(jnp.log(x.mean(axis=(1, 2)) + 0.01) / 2 + 1)
        scale = jax.nn.one_hot(stages - 1, 3)[:, None].repeat(count, axis=1)
        x = jnp.concatenate([jnp.concatenate(features, axis=-1).reshape(groups, count, -1), scale], axis=-1)
        x = nn.gelu(nn.Dense(160)(x))
        x = nn.Dense(96)(x)

        # Each patch votes with a weight of its own: sky says much of noise and nothing of blur.
        votes = jax.nn.softmax(nn.Dense(4)(nn.gelu(x)), axis=1).repeat(24, axis=-1)
        pooled = (votes * x).sum(axis=1)
        pooled += nn.Dense(96)(nn.gelu(nn.Dense(128)(pooled)))

        def reading(x: jax.Array) -> Reading:
            mean, spread, noise, codec = jnp.split(
                nn.Dense(29, kernel_init=nn.initializers.zeros)(x), [11, 22, 25], axis=-1
            )
            return Reading(mean * np.array([0.2] * 9 + [1, 0.5]), 0.01 + 0.3 * jnp.exp(spread), noise, codec)

        return reading(pooled), reading(nn.gelu(x))


def shipped() -> Params:
    data = importlib.resources.files("drn_jax.adaptation").joinpath(FILE).read_bytes()
    return traverse_util.unflatten_dict(
        {k: v.astype(np.float32) for k, v in safetensors.numpy.load(data).items()}, sep="/"
    )
