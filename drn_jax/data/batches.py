"""Crops and batches. Each example is a function of the seed, the step and its place in the batch."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from drn_jax.data.cache import Level
from drn_jax.imaging import degradations, depth, resize


class Batch(NamedTuple):
    # The targets t₀ … tₙ as [N, H, W, C] on the 0-255 scale; t₀ is the input. They are uint8, or
    # float32 if any picture is deeper.
    pyramid: tuple[Any, ...]
    paired: Any  # bool [N]. Where it is False, only t₀ means anything.


@functools.lru_cache(maxsize=8)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def _copy_turned(out: np.ndarray, crop: np.ndarray, way: int) -> None:
    """`out[:] = turn(crop, way)`. Unless rows stay whole, NumPy is fastest on a channel at a time."""
    turned = resize.turn(crop, way)
    for channels in [slice(None)] if way < 2 else range(out.shape[2]):
        out[..., channels] = turned[..., channels]


def _cut(level: Level, top: int, left: int, bottom: int, right: int) -> np.ndarray:
    """On the 0-255 scale. Far values are cut short, or one would outweigh the rest of its batch."""
    crop = level.cut(top, left, bottom, right)
    limit = 255 * depth.HEADROOM
    return crop if level.dtype == "uint8" else depth.to_255(crop, level.white).clip(-limit, limit)


@dataclasses.dataclass(frozen=True)
class Batches:
    """The first `unpaired_count` examples of each batch are unpaired and the rest are paired.

    The last of those come from `mixed_in`, if it is given: as many as its own size.
    """

    pyramids: Sequence[Sequence[Level]]
    seed: int
    size: int  # Of the global batch.
    crop: int  # The side of an HR crop.
    degrade: degradations.Degrade | None = None  # Makes t₀ afresh for each crop, but of the user's own pairs.
    unpaired: Sequence[np.ndarray] = ()  # LR pictures, on the 0-255 scale.
    unpaired_count: int = 0
    candidates: int = 1  # Each paired crop is the most detailed of so many.
    mixed_in: Batches | None = None

    @property
    def sides(self) -> list[int]:
        return [self.crop // level.factor for level in self.pyramids[0]]

    @functools.cached_property
    def dtype(self) -> np.dtype:
        types = {levels[0].dtype for levels in self.pyramids} | {lr.dtype.name for lr in self.unpaired}
        return np.dtype(np.uint8 if types == {"uint8"} else np.float32)

    @property
    def channels(self) -> int:
        return self.pyramids[0][0].shape[2]

    @property
    def example_bytes(self) -> int:
        return sum(side**2 for side in self.sides) * self.channels * self.dtype.itemsize

    def within(self, memory: np.ndarray, places: Sequence[int]) -> Batch:
        """The batch of these places whose pixels are the bytes at the start of `memory`."""
        shapes = [(len(places), side, side, self.channels) for side in self.sides]
        parts = np.split(memory.view(self.dtype), np.cumsum(np.prod(shapes, axis=1)))
        pyramid = tuple(part.reshape(shape) for part, shape in zip(parts, shapes, strict=False))
        return Batch(pyramid, np.array(places) >= self.unpaired_count)

    def __call__(
        self, step: int, places: Sequence[int] | None = None, memory: np.ndarray | None = None
    ) -> Batch:
        """The batch of `step`, or only the examples at `places` in it. It is cut into `memory`, if given."""
        places = range(self.size) if places is None else places
        memory = np.empty(len(places) * self.example_bytes, np.uint8) if memory is None else memory
        pyramid, paired = self.within(memory, places)
        own = self.size - (self.mixed_in.size if self.mixed_in else 0)
        for i, place in enumerate(places):
            rng = np.random.default_rng([self.seed, 1, step, place])
            if place < self.unpaired_count:
                for level in pyramid:
                    level[i] = 0
                self._cut_unpaired(pyramid[0][i], rng)
                continue
            source, index = self, step * (own - self.unpaired_count) + place - self.unpaired_count
            if self.mixed_in and place >= own:
                source, index = self.mixed_in, step * self.mixed_in.size + place - own
            epoch, position = divmod(index, len(source.pyramids))
            picture = _epoch_order(self.seed, epoch, len(source.pyramids))[position]
            source._cut_paired([level[i] for level in pyramid], source.pyramids[picture], rng)
        return Batch(pyramid, paired)

    def _cut_unpaired(self, out: np.ndarray, rng: np.random.Generator) -> None:
        """Not turned: that would turn the blur that the picture carries."""
        lr, side = self.unpaired[int(rng.integers(len(self.unpaired)))], len(out)
        top, left = rng.integers(np.array(lr.shape[:2]) - side + 1)
        out[:] = resize.with_channels(lr[top : top + side, left : left + side], self.channels)

    def _corner(self, level: Level, side: int, rng: np.random.Generator) -> np.ndarray:
        corners = rng.integers(np.array(level.shape[:2]) - side + 1, size=(self.candidates, 2))
        if len(corners) == 1:
            return corners[0]
        green = [level.cut(y, x, y + side, x + side)[..., level.shape[2] // 2] for y, x in corners.tolist()]
        crops = np.array(green, np.int16 if level.dtype == "uint8" else np.float32)
        detail = sum(np.abs(np.diff(crops, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2))
        return corners[np.argmax(detail)]

    def _cut_paired(self, outs: list[np.ndarray], levels: Sequence[Level], rng: np.random.Generator) -> None:
        side, scale = len(outs[0]), levels[0].factor
        top, left = self._corner(levels[0], side, rng).tolist()
        way = 0 if levels[0].upright else int(rng.integers(8))
        for out, level in zip(outs, levels, strict=True):
            n = scale // level.factor
            _copy_turned(out, _cut(level, top * n, left * n, (top + side) * n, (left + side) * n), way)
        if self.degrade and not levels[0].own:
            # Turned first and degraded after, with its surroundings, so the blur keeps its direction.
            margin = degradations.RADIUS
            start = (np.array([top, left]) - margin) * scale
            stop = start + (side + 2 * margin) * scale
            hr = _cut(levels[-1], *np.maximum(start, 0), *np.minimum(stop, levels[-1].shape[:2]))
            beyond = zip(np.maximum(-start, 0), np.maximum(stop - levels[-1].shape[:2], 0), strict=True)
            hr = np.pad(hr, (*beyond, (0, 0)), mode="symmetric")
            around = np.empty_like(hr)
            _copy_turned(around, hr, way)
            outs[0][:] = self.degrade(around, scale, rng)[margin:-margin, margin:-margin]
