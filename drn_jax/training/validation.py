"""Scores a run's weights on held-out pictures, which the hosts share among them."""

import dataclasses
import functools
import hashlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
from etils import epath

from drn_jax.data import pairs
from drn_jax.data.cache import Level
from drn_jax.errors import UserError
from drn_jax.imaging import degradations, figures, resize
from drn_jax.inference.predictor import Predictor
from drn_jax.inference.rendering import NotFiniteError
from drn_jax.training import hosts
from drn_jax.weights import file
from drn_jax.weights.file import Weights

_log = logging.getLogger(__name__)


def _enlarged(pair: pairs.Pair, predictor: Predictor | None) -> np.ndarray:
    return predictor.upscale(pair.lr, white=pair.white) if predictor else pair.bicubic()


@dataclasses.dataclass(frozen=True)
class Validation:
    sets: Mapping[str, Sequence[Sequence[Level]]]
    degrade: degradations.Degrade | None
    metrics: Mapping[str, Callable[[np.ndarray, np.ndarray], float]]

    @property
    def pyramids(self) -> Sequence[Sequence[Level]]:
        return next(iter(self.sets.values()))

    @property
    def count(self) -> int:
        return len(self.pyramids)

    def pair(self, index: int) -> pairs.Pair:
        """The same every time."""
        levels, degrade = self.pyramids[index], self.degrade
        scale, white = levels[0].factor, levels[0].white
        hr = resize.crop_to_multiple(levels[-1].pixels(), scale)
        if degrade is None or levels[0].own:
            return pairs.Pair(levels[0].pixels(), hr, white)
        return pairs.Pair(
            pairs.made(lambda x: degrade(x, scale, np.random.default_rng(index)), hr, white), hr, white
        )

    @functools.cached_property
    def identity(self) -> str:
        """Scores of different pictures cannot be compared."""
        marks = [(x.digest, x.shape, x.own) for levels in self.pyramids for x in (levels[0], levels[-1])]
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]

    def score(self, weights: Weights | None) -> dict[str, float]:
        """The mean scores of the weights, or of bicubic enlargement. NaN if any output is."""
        predictor = Predictor(weights) if weights else None
        sums = np.zeros(2)
        for index in range(jax.process_index(), len(self.pyramids), jax.process_count()):
            pair = self.pair(index)
            try:
                sums += pair.scores(_enlarged(pair, predictor))
            except NotFiniteError:  # The other hosts are waiting for this one's sums.
                sums += np.nan
        psnr, ssim = hosts.add_up(sums) / len(self.pyramids)
        return {"psnr": float(psnr), "ssim": float(ssim)}

    def example(self, weights: Weights, side: int = 384) -> dict[str, np.ndarray]:
        """The middle of the first picture: its input, two enlargements and the truth."""
        pair = self.pair(0)
        views = {
            "LR": resize.repeat(pair.lr, pair.scale),
            "bicubic": pair.bicubic(),
            "DRN": _enlarged(pair, Predictor(weights)),
            "HR": pair.hr,
        }
        top, left = (max(0, (length - side) // 2) for length in pair.hr.shape[:2])
        return {
            k: figures.shown(view[top : top + side, left : left + side], pair.white)
            for k, view in views.items()
        }


class Best:
    """The file of the weights that have scored highest. Every host makes one, and the first writes."""

    def __init__(self, path: epath.Path, validation: Validation) -> None:
        """Weights that were scored on other pictures are scored again, so that they compete fairly."""
        self._path, self._identity, self._psnr = path, validation.identity, -math.inf
        try:
            weights = file.load(path) if path.exists() else None
        except UserError:
            _log.warning("%s is damaged. The next weights to be scored take its place.", path)
            return
        if weights and weights.notes.get("validation") == self._identity:
            self._psnr = weights.notes["psnr"]
        elif weights:
            self.offer(weights, validation.score(weights)["psnr"])

    def offer(self, weights: Weights, psnr: float) -> None:
        if psnr > self._psnr:
            self._psnr = psnr
            if hosts.is_first():
                notes = weights.notes | {"psnr": psnr, "validation": self._identity}
                file.save(self._path, dataclasses.replace(weights, notes=notes))
