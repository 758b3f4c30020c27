"""The first layers of VGG16 (Simonyan and Zisserman, 2015), for comparing pictures by their features."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from drn_jax import errors
from drn_jax.errors import UserError
from drn_jax.kernels import convolution

_REPOSITORY = "timm/vgg16.tv_in1k"
_STAGES = ((0, 2), (5, 7), (10, 12, 14))  # Its convolutions between poolings, by PyTorch's numbers.
_MEAN, _DEVIATION = 255 * np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


@functools.cache
def _layers() -> dict[int, tuple[np.ndarray, np.ndarray]]:
    hub = errors.import_extra("huggingface_hub", "features", "Feature losses")
    try:
        path = hub.hf_hub_download(_REPOSITORY, "model.safetensors")
    except OSError as error:
        raise UserError(
            f"{_REPOSITORY} could not be fetched from the Hugging Face hub ({str(error).splitlines()[0]}). "
            "Check the connection, or leave loss.features_weight out."
        ) from None
    with safetensors.safe_open(path, "numpy") as file:
        return {
            i: (
                file.get_tensor(f"features.{i}.weight").transpose(2, 3, 1, 0),
                file.get_tensor(f"features.{i}.bias"),
            )
            for stage in _STAGES
            for i in stage
        }


def _pooled(x: jax.Array) -> jax.Array:
    n, height, width, channels = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    return x.reshape(n, height // 2, 2, width // 2, 2, channels).mean(axis=(2, 4))


def features(images: jax.Array) -> Iterator[jax.Array]:
    """Those at the end of each stage, of unit length at each place."""
    x = (images - _MEAN) / _DEVIATION
    for stage in _STAGES:
        x = _pooled(x)
        for i in stage:
            kernel, bias = map(jnp.asarray, _layers()[i])
            x = convolution.convolve(x, kernel, bias, stride=1, relu=True, extent=None)
        yield x * jax.lax.rsqrt(jnp.square(x).sum(axis=-1, keepdims=True) + 1e-6)
