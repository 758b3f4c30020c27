"""Scores a run's weights on held-out pictures, which the hosts share among them."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from drn_jax.data import pairs
from drn_jax.data.cache import Level
from drn_jax.imaging import degradations, depth, figures, resize
from drn_jax.inference.predictor import Predictor
from drn_jax.inference.rendering import NotFiniteError
from drn_jax.training import hosts
from drn_jax.weights.file import Weights


def _enlarged(pair: pairs.Pair, predictor: Predictor | None) -> np.ndarray:
    return predictor.at_white(pair.lr, pair.white) if predictor else pair.bicubic()


def _predictor(weights: Weights) -> Predictor:
    return Predictor(weights, dtype="float32")  # As `eval` scores, on every device.


@dataclasses.dataclass(frozen=True)
class Validation:
    """The first set is the one that chooses the best weights."""

    sets: Mapping[str, Sequence[Sequence[Level]]]
    degrade: degradations.Degrade | None
    metrics: pairs.Metrics

    @property
    def _first(self) -> Sequence[Sequence[Level]]:
        return next(iter(self.sets.values()))

    @property
    def count(self) -> int:
        return len(self._first)

    def _pair(self, pyramids: Sequence[Sequence[Level]], index: int) -> pairs.Pair:
        """The same every time."""
        (lr, *_, whole), degrade, rng = pyramids[index], self.degrade, np.random.default_rng(index)
        hr = resize.crop_to_multiple(whole.pixels(), lr.factor)
        if degrade and not lr.own:
            return pairs.Pair.degraded(hr, lambda x: degrade(x, lr.factor, rng), lr.white, lr.peak)
        return pairs.Pair(
            lr.pixels() if lr.own else depth.held(lr.pixels(), hr, lr.white), hr, lr.white, lr.peak
        )

    @functools.cached_property
    def identity(self) -> str:
        """Scores of different pictures, or with another peak, cannot be compared."""
        marks = [
            (x.digest, x.shape, x.own, x.peak) for levels in self._first for x in (levels[0], levels[-1])
        ]
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]

    def _means(self, pyramids: Sequence[Sequence[Level]], predictor: Predictor | None) -> dict[str, float]:
        names = ["psnr", "ssim", *self.metrics]
        sums = np.zeros(len(names))
        for index in range(jax.process_index(), len(pyramids), jax.process_count()):
            pair = self._pair(pyramids, index)
            try:
                found = pair.scores(_enlarged(pair, predictor), self.metrics)
                sums += [found[name] for name in names]
            except NotFiniteError:  # The other hosts are waiting for this one's sums.
                sums += np.nan
        return dict(zip(names, map(float, hosts.add_up(sums) / len(pyramids)), strict=True))

    def score(self, weights: Weights | None) -> dict[str, float]:
        """The mean scores of the weights, or of bicubic enlargement. NaN if any output is.

        "psnr", "ssim" and the metrics' names are of the first set. Of several sets, each has "SET/psnr" too.
        """
        predictor = _predictor(weights) if weights else None
        means = {name: self._means(pyramids, predictor) for name, pyramids in self.sets.items()}
        apart = {f"{name}/{key}": value for name, one in means.items() for key, value in one.items()}
        return next(iter(means.values())) | (apart if len(means) > 1 else {})

    def example(self, weights: Weights, side: int = 384) -> dict[str, np.ndarray]:
        """The middle of the first picture: its input, two enlargements and HR."""
        pair = self._pair(self._first, 0)
        views = {
            "LR": resize.repeat(pair.lr, pair.scale),
            "bicubic": pair.bicubic(),
            "DRN": _enlarged(pair, _predictor(weights)),
            "HR": pair.hr,
        }
        top, left = (max(0, (length - side) // 2) for length in pair.hr.shape[:2])
        return {
            k: figures.shown(view[top : top + side, left : left + side], pair.white)
            for k, view in views.items()
        }
