"""A small network that reads, from LR patches alone, how they were degraded and how sure that is."""

import importlib.resources
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import linen as nn
from flax import traverse_util

from drn_jax.models.layers import Conv
from drn_jax.models.model import Params

PATCH = 32  # The side of a patch, in LR pixels.
GROUP = 64  # Its spreads are those of a reading of so many patches.
FILE = "estimator.safetensors"
_TO_YCC = np.array([[0.299, -0.169, 0.5], [0.587, -0.331, -0.419], [0.114, 0.5, -0.081]], np.float32)


class Reading(NamedTuple):
    """`mean` and `spread` are of: `family.response`'s numbers, log noise, `family.roughness` and grain."""

    mean: jax.Array  # [13]
    spread: jax.Array  # [13]
    noise_logits: jax.Array  # [3]: none, in colour, grey.
    codec_logits: jax.Array  # [4]: as `family.CODEC_NAMES`.


def _spectrum(ycc: jax.Array) -> jax.Array:
    """The log power of [N, PATCH, PATCH, 3] in 8 × 4 bands a channel."""
    window = np.hanning(PATCH + 2)[1:-1].astype(np.float32)
    windowed = ycc.transpose(0, 3, 1, 2) * np.outer(window, window)
    power = jnp.abs(jnp.fft.rfft2(windowed, norm="ortho")[..., 1:]) ** 2
    power = jnp.log(power + 0.02).reshape(len(ycc), 3, 8, PATCH // 8, 4, PATCH // 8).mean(axis=(3, 5))
    return ((power - power[:, :1].mean(axis=(2, 3), keepdims=True) / 2) / 2).reshape(len(ycc), -1)


class Describe(nn.Module):
    """uint8 [..., PATCH, PATCH, 3] and log₂ of the scale, [...], to features [..., 96]."""

    @nn.compact
    def __call__(self, patches: jax.Array, stages: jax.Array) -> jax.Array:
        rgb = patches.reshape(-1, PATCH, PATCH, 3).astype(jnp.float32)
        ycc = jnp.matmul(rgb, _TO_YCC, precision="highest")
        ycc -= ycc.mean(axis=(1, 2), keepdims=True)
        # Steps between neighbours, compressed, so that faint noise and strong edges both register.
        x = jnp.concatenate([jnp.diff(ycc, axis=axis)[:, :28, :28] for axis in (1, 2)], axis=-1)
        x = jnp.concatenate([jnp.arcsinh(x / 2) / 2, x[..., ::3] / 24], axis=-1)
        features = [_spectrum(ycc)]
        for _ in range(3):
            x = Conv(32, relu=True)(x)
            features.append(jnp.log(x.mean(axis=(1, 2)) + 0.01) / 2 + 1)
        features.append(jax.nn.one_hot(jnp.broadcast_to(stages - 1, patches.shape[:-3]).ravel(), 3))
        x = nn.gelu(nn.Dense(160)(jnp.concatenate(features, axis=-1)))
        return nn.Dense(96)(x).reshape(*patches.shape[:-3], -1)


class Read(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> Reading:
        x = nn.Dense(33, kernel_init=nn.initializers.zeros)(x)
        mean, spread, noise, codec = jnp.split(x, [13, 26, 29], axis=-1)
        return Reading(
            mean * np.array([0.2] * 10 + [1, 0.5, 0.5]), 0.01 + 0.3 * jnp.exp(spread), noise, codec
        )


class Pool(nn.Module):
    """The features of patches that share a degradation, [..., N, 96], to one reading."""

    @nn.compact
    def __call__(self, x: jax.Array) -> Reading:
        # Each patch votes with weights of its own: sky says much of noise and nothing of blur.
        votes = jax.nn.softmax(nn.Dense(4)(nn.gelu(x)), axis=-2).repeat(24, axis=-1)
        x = (votes * x).sum(axis=-2)
        hidden = nn.gelu(nn.Dense(128)(x))
        return Read()(x + nn.Dense(96)(hidden))


def describe(params: Params, patches: jax.Array, stages: jax.Array) -> jax.Array:
    return Describe().apply({"params": params["describe"]}, patches, stages)  # type: ignore[return-value]


def pool(params: Params, features: jax.Array) -> Reading:
    return Pool().apply({"params": params["pool"]}, features)  # type: ignore[return-value]


def shipped() -> Params:
    data = importlib.resources.files("drn_jax.adaptation").joinpath(FILE).read_bytes()
    return traverse_util.unflatten_dict(
        {k: v.astype(np.float32) for k, v in safetensors.numpy.load(data).items()}, sep="/"
    )
