"""`drn_jax.evaluate`"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax import config_files
from drn_jax.data import pairs
from drn_jax.errors import UserError
from drn_jax.evaluation import methods, report
from drn_jax.evaluation import sets as sets_lib
from drn_jax.evaluation.table import Scores
from drn_jax.inference.predictor import Predictor


def evaluate(
    model: Predictor | epath.PathLike | Callable[[np.ndarray], Any],
    sets: epath.PathLike | Sequence[epath.PathLike],
    *,
    scale: int | None = None,
    metrics: pairs.Metrics | None = None,
    degradation: str | None = None,
    white: float | None = None,
    self_ensemble: bool = False,
    output: epath.PathLike | None = None,
    config: ConfigDict | epath.PathLike | None = None,
) -> dict[str, Scores]:
    """Scores a model as the paper does, and returns what `eval` writes to scores.json.

    Args:
      model: a model from `drn_jax.load`, the name or path of weights, or any function that enlarges a float32
        [N, H, W, C] batch on the 0-255 scale.
      sets: one or a list of folders, and of names such as Set5.
      scale: needed for a function.
      metrics: by name, beside the model's and the config's own. Each takes one picture's (sr, hr), as float32
        [H, W, C] on the 0-255 scale, and gives a number.
      degradation: how LR is made. By default a set's own pairs are scored, and other LR is bicubic.
      white: the value of white in 16-bit and float pictures, which is the scores' peak.
      self_ensemble: average the eight flips and turns.
      output: a folder for scores.json, tables.md, figures and the enlarged pictures.
      config: the one that defines the weights' network, if it is your own.
    """
    found = sets_lib.find([os.fspath(x) for x in ([sets] if isinstance(sets, str | os.PathLike) else sets)])
    opened = config_files.opened(config) if config else None
    own = dict(opened.metrics) if opened else {}
    if isinstance(model, Predictor):
        if scale not in (None, model.scale):
            raise UserError(f"{model.weights.model} does not enlarge ×{scale}. Leave the scale out.")
        contenders = [methods.network(str(model.weights.model), model.weights, self_ensemble)]
        own |= model.metrics
    elif isinstance(model, str | os.PathLike):
        contenders = methods.choose([os.fspath(model)], [], scale, self_ensemble, config=opened)
    else:
        contenders = [methods.function(model, scale, self_ensemble)]
    white = white or (opened.data.white if opened else None)
    return report.run(found, contenders, own | dict(metrics or {}), degradation, white, output)[0]
