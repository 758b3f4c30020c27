"""`drn_jax.load`"""

import os

from ml_collections import ConfigDict

from drn_jax import config_files
from drn_jax.inference.predictor import Predictor
from drn_jax.weights import lookup


def load(
    weights: str | os.PathLike[str] = "x4-real",
    *,
    config: ConfigDict | str | os.PathLike[str] | None = None,
    tile: int | None = None,
) -> Predictor:
    """Opens weights as a model: `model.upscale(picture)`, or `model(lr)` as a pure function of batches.

    Args:
      weights: a name such as `x4-real` or `drn-s-x4`, a `.safetensors` file, a workdir or an official `.pt`.
      config: the one that defines their network, if that is not in the package.
      tile: the side of a tile in input pixels. By default only large pictures are tiled.
    """
    config = config_files.opened(config) if config else None
    return Predictor(lookup.load(weights, config=config), tile, metrics=config and dict(config.metrics))
