"""Scores a run's weights on held-out pictures, which the hosts share among them."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence

import jax
import numpy as np

from drn_jax.data.cache import Level
from drn_jax.imaging import degradations, resize, scores
from drn_jax.inference.predictor import Predictor
from drn_jax.inference.rendering import NotFiniteError
from drn_jax.training import hosts
from drn_jax.weights.file import Weights


@dataclasses.dataclass(frozen=True)
class Validation:
    pyramids: Sequence[Sequence[Level]]
    degrade: degradations.Degrade | None

    def pair(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """LR and HR, the same every time."""
        levels = self.pyramids[index]
        scale = 2 ** (len(levels) - 1)
        hr = resize.crop_to_multiple(levels[-1].pixels(), scale)
        return (
            self.degrade(hr, scale, np.random.default_rng(index)) if self.degrade else levels[0].pixels()
        ), hr

    @functools.cached_property
    def identity(self) -> str:
        """Scores of different pictures cannot be compared."""
        return hashlib.sha256(repr([levels[-1].shape for levels in self.pyramids]).encode()).hexdigest()[:16]

    def score(self, weights: Weights | None) -> dict[str, float]:
        """The mean scores of the weights, or of bicubic enlargement. NaN if any output is."""
        predictor = Predictor(weights) if weights else None
        sums = np.zeros(2)
        for index in range(jax.process_index(), len(self.pyramids), jax.process_count()):
            lr, hr = self.pair(index)
            scale = len(hr) // len(lr)
            try:
                sr = predictor.upscale(lr) if predictor else resize.enlarge(lr, scale)
                sums += scores.psnr(sr, hr, scale), scores.ssim(sr, hr, scale)
            except NotFiniteError:  # The other hosts are waiting for this one's sums.
                sums += np.nan
        psnr, ssim = hosts.add_up(sums) / len(self.pyramids)
        return {"psnr": float(psnr), "ssim": float(ssim)}

    def example(self, weights: Weights, side: int = 384) -> dict[str, np.ndarray]:
        """The middle of the first picture: its input, two enlargements and the truth."""
        (lr, hr), scale = self.pair(0), weights.model.scale
        views = {
            "LR": resize.repeat(lr, scale),
            "bicubic": resize.enlarge(lr, scale),
            "DRN": Predictor(weights).upscale(lr),
            "HR": hr,
        }
        top, left = (max(0, (length - side) // 2) for length in hr.shape[:2])
        return {name: view[top : top + side, left : left + side] for name, view in views.items()}
