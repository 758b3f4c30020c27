"""The ways in which one picture goes through the network: whole, padded, or in tiles of two kinds."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from drn_jax import progress
from drn_jax.errors import UserError
from drn_jax.imaging import depth, resize
from drn_jax.inference import forward, tiles
from drn_jax.models.model import Model, Params

OVERLAP, _FADE = 32, 8  # Input pixels around an inexact tile, and those of them that blend with the next.
_MAX_PASSES = 8


class NotFiniteError(UserError):
    """The network gave NaN or infinity."""


class _OnHost(NamedTuple):
    sr: np.ndarray
    means: list


@dataclasses.dataclass(frozen=True)
class Rendering:
    """Writes the enlargement of `lr` into `out`. A grey `lr` fills all of `out`'s channels."""

    model: Model
    params: Params
    lr: np.ndarray
    out: np.ndarray
    white: float

    @property
    def size(self) -> tuple[int, ...]:
        return self.lr.shape[:2]

    def whole(self) -> None:
        self.store(self.out, self._call(self.lr[None], None).sr[0])

    def padded(self, window: tuple[int, ...]) -> None:
        self._tile(tiles.whole(self.size), window, None)

    def in_shared_tiles(self, most_pixels: float, settled: float) -> None:
        """Tiles overlap by the network's `reach` and share the means behind any channel attention.

        The means start as those of samples from all over the picture. Each pass measures them on the
        whole of it, and is repeated if that moves the samples by more than `settled` grey levels.
        """
        grid = tiles.cheapest_grid(self.size, most_pixels, self.model.primal.reach, self.model.multiple)
        window, areas = tuple(np.ptp(grid[0].seen, axis=0).tolist()), [tile.area for tile in grid]
        if not jax.tree.leaves(forward.blank_means(self.model)):
            for tile in progress.bar(grid, "Tiles", "tile", delay=3, leave=False):
                self._tile(tile, window, None)
            return
        samples, extent, core = tiles.samples(self.lr)

        def sampled(means: list | None) -> _OnHost:
            return self._call(samples, forward.place(self.model, extent, core, means), rounding=False)

        before, means = sampled(None)
        for _ in range(_MAX_PASSES):
            bar = progress.bar(grid, "Tiles", "tile", delay=3, leave=False)
            measured = [self._tile(tile, window, means) for tile in bar]
            means = jax.tree.map(lambda *x: np.average(x, 0, areas).astype(np.float32), *measured)
            after = sampled(means).sr
            if np.abs(after - before).max() <= settled:
                return
            before = after
        raise UserError("The tiles do not agree with these weights. Give a larger --tile.")

    def in_overlapping_tiles(self, most_pixels: float) -> None:
        """For any network. Each tile is a picture of its own, and fades in over those above and before it."""
        scale, grid = self.model.scale, tiles.cheapest_grid(self.size, most_pixels, OVERLAP)
        for tile in progress.bar(grid, "Tiles", "tile", delay=3, leave=False):
            sr = self._call(tiles.cut(self.lr, tile.seen)[None], None).sr[0]
            box = np.clip(tile.core + [[-_FADE], [_FADE]], 0, self.size)
            out = tiles.cut(self.out, box * scale)
            rows, columns = (
                np.minimum((np.arange(length) + 0.5) / (2 * _FADE * scale), 1) if start else np.ones(length)
                for start, length in zip(box[0], out.shape, strict=False)
            )
            share = np.outer(rows, columns)
            before = out[fading := share < 1].astype(float)
            self.store(out, tiles.cut(sr, (box - tile.seen[0]) * scale))
            mixed = before + share[fading, None] * (out[fading] - before)
            out[fading] = mixed if out.dtype.kind == "f" else mixed + 0.5

    def store(self, out: np.ndarray, sr: np.ndarray) -> None:
        """Writes the network's output into a part of `self.out`, in its type, a band at a time."""
        for top in range(0, len(out), 64):
            band = sr[top : top + 64]
            if band.shape[2] > self.lr.shape[2]:
                band = band @ resize.LUMA[:, None].astype(np.float32)
            if band.dtype != np.uint8:
                band = depth.from_255(band, self.white, out.dtype)
            out[top : top + 64] = band

    def _tile(self, tile: tiles.Tile, window: tuple[int, ...], means: list | None) -> list:
        """Writes a tile's part of the result, and returns the means over that part."""
        seen, core, scale = tiles.cut(self.lr, tile.seen), tile.core - tile.seen[0], self.model.scale
        place = forward.place(self.model, np.array(seen.shape[:2]), core, means)
        sr, measured = self._call(tiles.pad(seen, window)[None], place)
        self.store(tiles.cut(self.out, tile.core * scale), tiles.cut(sr[0], core * scale))
        return measured

    def _call(self, lr: np.ndarray, place: forward.Place | None, rounding: bool = True) -> _OnHost:
        channels = self.model.channels
        rounded = rounding and (self.out.dtype, self.white, lr.shape[3]) == (np.uint8, 255, channels)
        lr = np.broadcast_to(depth.to_255(lr, self.white), (*lr.shape[:3], channels))
        try:
            result = jax.device_get(forward.run(self.model, self.params, lr, place, rounded))
        except TypeError as error:  # JAX's error for shapes that do not fit.
            raise UserError(
                f"{self.model} fails on {lr.shape[2]}×{lr.shape[1]} pixels ({str(error).splitlines()[0]}). "
                "If it needs sides that a number divides, give its Primal `multiple = THAT_NUMBER`."
            ) from error
        if not result.finite:
            raise NotFiniteError("The network's output is not finite: its weights are broken. Use others.")
        return _OnHost(result.sr, result.means)
