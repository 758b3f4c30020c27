"""Dual Regression Networks (Guo et al., CVPR 2020) for super-resolution, in JAX.

The array contract, for the whole package: networks take and give float32 [N, H, W, C] on a 0-255
scale, where C is 3 (RGB) or 1. A single picture on the host is [H, W, C], of its file's type.
A pyramid is a sequence of images that double in size, coarsest first. `lr`, `sr` and `hr` are always
images.
"""

from __future__ import annotations

import os
import typing

if typing.TYPE_CHECKING:
    from drn_jax.inference.predictor import Predictor

__version__ = "0.3.0"


def load(weights: str | os.PathLike[str] = "x4-real", *, tile: int | None = None) -> Predictor:
    """Opens weights as a model: `model.upscale(picture)`, or `model(lr)` as a pure function of batches.

    Args:
      weights: the name of shipped weights, a `.safetensors` file, a workdir or an official `.pt`.
      tile: the side of a tile in input pixels. By default only large pictures are tiled.
    """
    from drn_jax import runtime
    from drn_jax.inference.predictor import Predictor
    from drn_jax.weights import lookup

    runtime.cache_compilations()
    return Predictor(lookup.load(weights), tile=tile)
