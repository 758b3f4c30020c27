"""The one predictor, behind validation, `eval`, `upscale` and `drn_jax.load`."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from drn_jax import progress, runtime
from drn_jax.errors import UserError
from drn_jax.imaging import resize
from drn_jax.inference import tiles
from drn_jax.models import canvas, cost
from drn_jax.models.drn import DRN, Params
from drn_jax.weights.file import Weights

# Pictures are padded to the first of these that holds them. With the largest window and the
# samples' shape, a network has at most eight programs, whatever sizes it is given.
WINDOWS = ((64, 64), (128, 128), (256, 256), (320, 512), (512, 512), (768, 768))
LARGEST_WINDOW = 1024
CPU_MEMORY = 3 * 2**30  # For activations. Fixed, so that results do not depend on the machine.
SETTLED = 0.5  # Grey levels by which better means may still move the samples' pixels.
MAX_PASSES = 8


@functools.partial(jax.jit, static_argnums=0)
def _run(
    model: DRN,
    primal: Params,
    lr: jax.Array,
    extent: jax.Array,
    core: jax.Array,
    means: list | None,
    use_means: jax.Array,
) -> tuple[jax.Array, jax.Array, list, jax.Array]:
    """P's largest image, that rounded to uint8, the means that it measured, and whether it is finite."""
    view = canvas.Canvas(lr.shape[1], extent, core, means, use_means)
    with canvas.using(view):
        sr = model.enlarge(primal, lr)[-1]
    return sr, (jnp.clip(sr, 0, 255) + 0.5).astype(jnp.uint8), view.measured, jnp.isfinite(sr.sum())


@functools.cache
def _blank_means(model: DRN) -> list:
    """Zeros in the shape of the means that the network takes."""
    lr, box = np.zeros((1, 8, 8, 3), np.float32), np.zeros((2, 2), np.int32)
    run = functools.partial(_run, model)
    *_, means, _ = jax.eval_shape(run, model.shapes["primal"], lr, box[0], box, None, False)
    return jax.tree.map(lambda mean: np.zeros(mean.shape, mean.dtype), means)


class NotFiniteError(UserError):
    """The network gave NaN or infinity."""


class Predictor:
    """Enlarges pictures of any size by `scale`, tiling those that do not fit in memory."""

    def __init__(self, weights: Weights, tile: int | None = None, dtype: str = "auto") -> None:
        if tile is not None and tile < 16:
            raise UserError(f"A tile must be at least 16 pixels wide, not {tile}.")
        self.model = dataclasses.replace(
            weights.model, dtype=runtime.compute_dtype(dtype), remat=False, scan=False
        )
        self.scale = self.model.scale
        self._primal = jax.device_put(weights.params["primal"], jax.local_devices()[0])
        self._tile = tile

    def upscale(self, lr: np.ndarray, self_ensemble: bool = False, *, one_size: bool = False) -> np.ndarray:
        """uint8 [H, W, 3] to uint8 [sH, sW, 3]. Grey ([H, W] or [H, W, 1]) and uint16 stay as they are.

        Args:
          lr: the picture.
          self_ensemble: average the results of its eight flips and turns.
          one_size: many pictures of this size will follow, so compile for it rather than pad.
        """
        lr = np.asarray(lr)
        if (
            lr.dtype not in (np.uint8, np.uint16)
            or lr.ndim < 2
            or lr.shape[2:] not in ((), (1,), (3,))
            or not lr.size
        ):
            raise UserError(
                f"Expected a uint8 or uint16 picture of shape [H, W, 3], not {lr.dtype} {lr.shape}."
            )
        picture = np.atleast_3d(lr)
        shape = (self.scale * lr.shape[0], self.scale * lr.shape[1], picture.shape[2])
        sr = np.empty(shape, lr.dtype)
        if self_ensemble:
            total, one = np.zeros(shape, np.float32), np.empty(shape, np.float32)
            for way in range(8):
                self._enlarge(resize.turn(picture, way), resize.turn(one, way), one_size)
                total += one
            total /= 8
            _store(sr, total)
        else:
            self._enlarge(picture, sr, one_size)
        return sr if lr.ndim == 3 else sr[..., 0]

    @functools.cached_property
    def _pixels_that_fit(self) -> int:
        memory = CPU_MEMORY if runtime.on_cpu() else runtime.device_memory() // 2
        # Three of the largest activation are alive at once, at four bytes a value.
        return int(memory / (12 * cost.per_pixel(self.model).largest_activation))

    def _enlarge(self, lr: np.ndarray, out: np.ndarray, one_size: bool) -> None:
        size, reach = lr.shape[:2], self.model.primal.reach
        side = min(LARGEST_WINDOW, math.isqrt(self._pixels_that_fit) // 32 * 32)
        side = self._tile + 2 * reach if self._tile else max(side, 2 * reach + 64)
        windows = [*(window for window in WINDOWS if max(window) < side), (side, side)]
        if one_size and not self._tile and math.prod(size) <= self._pixels_that_fit:
            windows = [size]
        elif max(size) > (self._tile or side):
            return self._enlarge_in_tiles(lr, out, side, reach)
        window = next(w for w in windows if w[0] >= size[0] and w[1] >= size[1])
        self._render(lr, out, tiles.whole(size), window, None)

    def _enlarge_in_tiles(self, lr: np.ndarray, out: np.ndarray, side: int, reach: int) -> None:
        """Tiles overlap by the network's reach and share the means behind its gates.

        The means start as those of samples from all over the picture. Each pass measures them on
        the whole of it, and is repeated if the better means would visibly change the samples.
        """
        grid = tiles.grid(lr.shape[:2], side - 2 * reach, reach)
        areas = [tile.area for tile in grid]
        samples, extent, core = tiles.samples(lr)
        before, means = self._call(samples, extent, core, None)
        for _ in range(MAX_PASSES):
            bar = progress.bar(grid, "Tiles", "tile", delay=3, leave=False)
            measured = [self._render(lr, out, tile, (side, side), means) for tile in bar]
            means = jax.tree.map(lambda *x: np.average(x, 0, areas).astype(np.float32), *measured)
            after, _ = self._call(samples, extent, core, means)
            if np.abs(after - before).max() <= SETTLED:
                return
            before = after
        raise UserError("The tiles do not agree with these weights. Give a larger --tile.")

    def _render(
        self, lr: np.ndarray, out: np.ndarray, tile: tiles.Tile, window: tuple[int, ...], means: list | None
    ) -> list:
        """Writes a tile's part of `out`, and returns the means over that part."""
        seen = tiles.cut(lr, tile.seen)
        core = tile.core - tile.seen[0]
        rounded = out.dtype == np.uint8 and out.shape[2] == 3  # Then only a quarter leaves the device.
        padded, extent = tiles.pad(seen, window)[None], np.array(seen.shape[:2])
        sr, measured = self._call(padded, extent, core, means, rounded)
        _store(tiles.cut(out, tile.core * self.scale), tiles.cut(sr[0], core * self.scale))
        return measured

    def _call(
        self, lr: np.ndarray, extent: np.ndarray, core: np.ndarray, means: list | None, rounded: bool = False
    ) -> tuple[np.ndarray, list]:
        lr = np.broadcast_to(lr / np.float32(np.iinfo(lr.dtype).max / 255), (*lr.shape[:3], 3))
        given = _blank_means(self.model) if means is None else means
        floats, levels, *rest = _run(self.model, self._primal, lr, extent, core, given, means is not None)
        sr, measured, finite = jax.device_get((levels if rounded else floats, *rest))
        if not finite:
            raise NotFiniteError("The network's output is not finite: its weights are broken. Use others.")
        return sr, measured


def _store(out: np.ndarray, sr: np.ndarray) -> None:
    """Writes values on the 0-255 scale into `out`'s type and channels, a band at a time."""
    for top in range(0, len(out), 64):
        band = sr[top : top + 64]
        if band.shape[2] != out.shape[2]:
            band = band @ np.array([[0.299], [0.587], [0.114]], np.float32)
        if out.dtype != sr.dtype:
            band = np.clip(band, 0, 255) * np.float32(np.iinfo(out.dtype).max / 255) + np.float32(0.5)
        out[top : top + 64] = band
