"""`best.safetensors`: the weights that have scored highest."""

import dataclasses
import logging
import math

from etils import epath
from ml_collections import ConfigDict

from drn_jax.errors import UserError
from drn_jax.training.validation import Validation
from drn_jax.weights import file


class Best:
    """Every host makes one, since they score together."""

    def __init__(self, path: epath.Path, validation: Validation, config: ConfigDict) -> None:
        """Weights that were scored on other pictures are scored again, so that they compete fairly."""
        self.path, self._identity, self._psnr = path, validation.identity, -math.inf
        self.unsaved: file.Weights | None = None
        try:
            weights = file.load(path, config) if path.exists() else None
        except UserError:
            logging.getLogger(__name__).warning(
                "%s is damaged. The next weights to be scored take its place.", path
            )
            return
        if weights and weights.notes.get("validation") == self._identity:
            self._psnr = weights.notes["psnr"]
        elif weights:
            self.offer(weights, validation.score(weights)["psnr"])

    def offer(self, weights: file.Weights, psnr: float) -> None:
        if psnr > self._psnr:
            notes = weights.notes | {"psnr": psnr, "validation": self._identity}
            self._psnr, self.unsaved = psnr, dataclasses.replace(weights, notes=notes)
