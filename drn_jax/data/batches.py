"""Crops and batches. Each example is a function of the seed, the step and its place in the batch."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from drn_jax.data.cache import Level
from drn_jax.imaging import degradations, resize


class Batch(NamedTuple):
    pyramid: tuple[Any, ...]  # The targets t₀ … tₙ as uint8 [N, H, W, 3]; t₀ is the input.
    paired: Any  # bool [N]. Where it is False, only t₀ means anything.


@functools.lru_cache(maxsize=8)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def _copy_turned(out: np.ndarray, crop: np.ndarray, way: int) -> None:
    """`out[:] = turn(crop, way)`. Unless rows stay whole, NumPy is fastest on a channel at a time."""
    turned = resize.turn(crop, way)
    for channels in [slice(None)] if way < 2 else range(3):
        out[..., channels] = turned[..., channels]


@dataclasses.dataclass(frozen=True)
class Batches:
    """The first `unpaired_count` examples of each batch are unpaired and the rest are paired."""

    pyramids: Sequence[Sequence[Level]]
    seed: int
    size: int  # Of the global batch.
    crop: int  # The side of an HR crop.
    degrade: degradations.Degrade | None = None  # Makes t₀ afresh for each crop.
    unpaired: Sequence[np.ndarray] = ()  # LR pictures.
    unpaired_count: int = 0
    candidates: int = 1  # Each paired crop is the most detailed of so many.

    @property
    def sides(self) -> list[int]:
        return [self.crop >> i for i in reversed(range(len(self.pyramids[0])))]

    def __call__(self, step: int, places: range | None = None) -> Batch:
        """The batch of `step`, or only the examples at `places` in it."""
        places = range(self.size) if places is None else places
        pyramid = tuple(np.empty((len(places), side, side, 3), np.uint8) for side in self.sides)
        for i, place in enumerate(places):
            rng = np.random.default_rng([self.seed, 1, step, place])
            if place < self.unpaired_count:
                for level in pyramid:
                    level[i] = 0
                self._cut_unpaired(pyramid[0][i], rng)
            else:
                index = step * (self.size - self.unpaired_count) + place - self.unpaired_count
                epoch, position = divmod(index, len(self.pyramids))
                picture = _epoch_order(self.seed, epoch, len(self.pyramids))[position]
                self._cut_paired([level[i] for level in pyramid], self.pyramids[picture], rng)
        return Batch(pyramid, np.array(places) >= self.unpaired_count)

    def _cut_unpaired(self, out: np.ndarray, rng: np.random.Generator) -> None:
        """Not turned: that would turn the blur that the picture carries."""
        lr, side = self.unpaired[int(rng.integers(len(self.unpaired)))], len(out)
        top, left = rng.integers(np.array(lr.shape[:2]) - side + 1)
        out[:] = lr[top : top + side, left : left + side]

    def _corner(self, level: Level, side: int, rng: np.random.Generator) -> np.ndarray:
        corners = rng.integers(np.array(level.shape[:2]) - side + 1, size=(self.candidates, 2))
        if len(corners) == 1:
            return corners[0]
        crops = np.array([level.cut(y, x, y + side, x + side)[..., 1] for y, x in corners.tolist()], np.int16)
        detail = sum(np.abs(np.diff(crops, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2))
        return corners[np.argmax(detail)]

    def _cut_paired(self, outs: list[np.ndarray], levels: Sequence[Level], rng: np.random.Generator) -> None:
        side, scale = len(outs[0]), 2 ** (len(levels) - 1)
        top, left = self._corner(levels[0], side, rng).tolist()
        way = int(rng.integers(8))
        for i, (out, level) in enumerate(zip(outs, levels, strict=True)):
            _copy_turned(out, level.cut(top << i, left << i, (top + side) << i, (left + side) << i), way)
        if self.degrade:
            # Turned first and degraded after, with its surroundings, so the blur keeps its direction.
            margin = degradations.RADIUS
            start = (np.array([top, left]) - margin) * scale
            stop = start + (side + 2 * margin) * scale
            hr = levels[-1].cut(*np.maximum(start, 0), *np.minimum(stop, levels[-1].shape[:2]))
            beyond = zip(np.maximum(-start, 0), np.maximum(stop - levels[-1].shape[:2], 0), strict=True)
            hr = np.pad(hr, (*beyond, (0, 0)), mode="symmetric")
            around = np.empty_like(hr)
            _copy_turned(around, hr, way)
            outs[0][:] = self.degrade(around, scale, rng)[margin:-margin, margin:-margin]
