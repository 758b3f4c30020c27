"""The one predictor, behind validation, `eval`, `upscale` and `drn_jax.load`."""

import dataclasses
import functools
import logging
import math

import jax
import jax.numpy as jnp
import numpy as np

from drn_jax import progress, runtime
from drn_jax.errors import UserError
from drn_jax.imaging import depth, resize
from drn_jax.inference import forward, tiles, windows
from drn_jax.models import cost
from drn_jax.models.model import Model, Params
from drn_jax.weights.file import Weights

CPU_MEMORY = 3 * 2**30  # For activations, where tiles lose nothing.
# Grey levels by which better means may still move the samples' pixels, for scores and for looking at.
SETTLED_EXACT, SETTLED = 0.5, 3.0
MAX_PASSES = 8
OVERLAP, FADE = 32, 8  # Input pixels around an inexact tile, and those of them that blend with the next.
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


class NotFiniteError(UserError):
    """The network gave NaN or infinity."""


@dataclasses.dataclass(frozen=True)
class _Task:
    """One picture and the array that its enlargement goes into."""

    lr: np.ndarray
    out: np.ndarray
    white: float


def for_prediction(model: Model, dtype: str = "auto") -> Model:
    """Looping over the blocks compiles several times sooner, and without gradients it runs as fast."""
    return dataclasses.replace(model, dtype=runtime.compute_dtype(dtype), remat=False, scan=True)


class Predictor:
    """A trained network: as a pure function of batches, and for pictures of any size and depth.

    Args:
      weights: the network.
      tile: work in tiles of about this side, in input pixels. By default, only what does not fit is tiled.
      dtype: of the features.
      exact: for scores. Refuses a picture rather than give it tiles that change the result.
    """

    def __init__(
        self, weights: Weights, tile: int | None = None, dtype: str = "auto", exact: bool = False
    ) -> None:
        if tile is not None and tile < 16:
            raise UserError(f"A tile must be at least 16 pixels wide, not {tile}.")
        self.model = for_prediction(weights.model, dtype)
        self.scale = self.model.scale
        self.params = jax.tree.map(jnp.asarray, weights.params["primal"])
        self._statistics = jax.tree.map(jnp.asarray, weights.params.get("statistics", {}))
        self._tile, self._exact, self._windows = tile, exact, windows.Windows()

    def apply(self, params: Params, lr: jax.Array) -> jax.Array:
        """float32 [N, H, W, C] on the 0-255 scale to [N, sH, sW, C], neither clipped nor rounded."""
        if jnp.ndim(lr) != 4 or lr.shape[-1] != self.model.channels:
            raise UserError(
                f"Expected a batch of shape [N, H, W, {self.model.channels}], not {jnp.shape(lr)}. "
                "For one picture, call `upscale`."
            )
        params = {"primal": params, "statistics": self._statistics}
        return forward.run(self.model, params, jnp.asarray(lr, jnp.float32), None).sr

    def __call__(self, lr: jax.Array) -> jax.Array:
        return self.apply(self.params, lr)

    def upscale(
        self,
        lr: np.ndarray,
        self_ensemble: bool = False,
        *,
        one_size: bool = False,
        white: float | None = None,
    ) -> np.ndarray:
        """[H, W, 3], [H, W, 1] or [H, W], of uint8, uint16 or float32, to the same at `scale` times the size.

        Args:
          lr: the picture. If its channels are equal, so are the result's.
          self_ensemble: average the results of its eight flips and turns.
          one_size: many pictures of this size will follow, so compile for it rather than pad.
          white: the value that the network sees as 255. By default, `depth.white` of the picture.
        """
        lr = np.asarray(lr)
        known = lr.dtype in (np.uint8, np.uint16, np.float32)
        if not (known and lr.size and lr.ndim >= 2 and lr.shape[2:] in ((), (1,), (3,))):
            raise UserError(
                f"Expected a uint8, uint16 or float32 picture of shape [H, W, 3], not {lr.dtype} {lr.shape}."
            )
        picture, white = np.atleast_3d(lr), white or depth.white(lr)
        sr = np.empty((self.scale * lr.shape[0], self.scale * lr.shape[1], picture.shape[2]), lr.dtype)
        if all(np.array_equal(picture[..., 0], other) for other in picture.transpose(2, 0, 1)[1:]):
            tasks = [_Task(picture[..., :1], sr, white)]
        elif self.model.channels == 1:
            tasks = [_Task(picture[..., i, None], sr[..., i, None], white) for i in range(3)]
        else:
            tasks = [_Task(picture, sr, white)]
        for task in tasks:
            (self._ensemble if self_ensemble else self._enlarge)(task, one_size)
        return sr if lr.ndim == 3 else sr[..., 0]

    def _ensemble(self, task: _Task, one_size: bool) -> None:
        total = np.zeros((*task.out.shape[:2], task.lr.shape[2]), np.float32)
        one, whole_numbers = np.empty_like(total), task.out.dtype.kind != "f"
        for way in range(8):
            self._enlarge(_Task(resize.turn(task.lr, way), resize.turn(one, way), task.white), one_size)
            total += np.clip(one, 0, task.white, out=one) if whole_numbers else one
        total *= 255 / task.white / 8
        _store(task, task.out, total)

    @functools.cached_property
    def _variables(self) -> Params:
        return {"primal": self.params, "statistics": self._statistics}

    @functools.cached_property
    def _reach(self) -> int | None:
        return forward.trusted_reach(self.model, self._variables)

    def _bytes(self, size: tuple[int, ...]) -> float:
        """What the network needs for a picture, in float32: measured on DRN, and about right for others."""
        side = math.isqrt(math.prod(size)) + 1
        side = cost.TRIAL_SIDE * (
            1 if hasattr(self.model.primal, "reach") else math.ceil(side / cost.TRIAL_SIDE)
        )
        return math.prod(size) * cost.per_pixel(self.model, side).largest_activation * 8

    def _enlarge(self, task: _Task, one_size: bool) -> None:
        size, memory = task.lr.shape[:2], runtime.device_memory() // 2
        modest = min(memory, CPU_MEMORY) if runtime.on_cpu() else memory
        most = (self._tile + 2 * getattr(self.model.primal, "reach", OVERLAP)) ** 2 if self._tile else None
        if math.prod(size) > most if most else math.prod(size) > 128**2 and self._bytes(size) > modest:
            if self._reach is not None:
                return self._in_shared_tiles(task, most or math.prod(size) * modest / self._bytes(size))
            if most or self._bytes(size) > memory:
                return self._in_overlapping_tiles(task, most, memory)
        if one_size or self._windows.as_it_is(size) or self._reach is None:
            _store(task, task.out, self._call(task, task.lr[None], None).sr[0])
        else:
            window = self._windows.holding(size, math.prod(size) * modest / self._bytes(size))
            self._render(task, tiles.whole(size), window, None)

    def _in_overlapping_tiles(self, task: _Task, most: float | None, memory: float) -> None:
        """For networks with no `reach`. Each tile is a picture of its own, and fades into its neighbours."""
        size = task.lr.shape[:2]
        cause = "--tile" if most else f"A picture of {size[1]}×{size[0]} does not fit in memory, and"
        if self._exact:
            raise UserError(
                f"{cause} would need tiles, which change the result of {self.model}. Use smaller pictures "
                "or more memory, or score `drn-jax upscale`'s output with --predictions."
            )
        logging.getLogger(__name__).warning(
            "%s gives %s overlapping tiles, so the result differs a little from the whole picture's.",
            *(cause, self.model),
        )
        if not most:
            sides = (side for side in (1024, 724, 512, 362, 256, 181) if self._bytes((side, side)) <= memory)
            most = next(sides, 128) ** 2
        grid, scale = tiles.grid(size, tiles.cheapest_counts(size, most, OVERLAP), OVERLAP), self.scale
        for tile in progress.bar(grid, "Tiles", "tile", delay=3, leave=False):
            sr = self._call(task, tiles.cut(task.lr, tile.seen)[None], None).sr[0]
            box = np.clip(tile.core + [[-FADE], [FADE]], 0, size)
            sr, out = tiles.cut(sr, (box - tile.seen[0]) * scale), tiles.cut(task.out, box * scale)
            before = out.copy()
            _store(task, out, sr)
            share = np.outer(
                *(
                    np.minimum((np.arange(length) + 0.5) / (2 * FADE * scale), 1)
                    if start
                    else np.ones(length)
                    for start, length in zip(box[0], out.shape[:2], strict=True)
                )
            )
            fading = share < 1
            mixed = before[fading] + share[fading, None] * (out[fading].astype(float) - before[fading])
            out[fading] = mixed if out.dtype.kind == "f" else mixed + 0.5

    def _in_shared_tiles(self, task: _Task, most: float) -> None:
        """Tiles overlap by the network's reach and share the means behind its gates.

        The means start as those of samples from all over the picture. Each pass measures them on
        the whole of it, and is repeated if the better means would visibly change the samples.
        """
        size, reach = task.lr.shape[:2], self.model.primal.reach
        grid = tiles.grid(size, tiles.cheapest_counts(size, most, reach), reach)
        window, areas = tuple((grid[0].seen[1] - grid[0].seen[0]).tolist()), [tile.area for tile in grid]
        samples, extent, core = tiles.samples(task.lr, 1)

        def sampled(means: list | None) -> forward.Result:
            return self._call(task, samples, forward.place(self.model, extent, core, means), rounding=False)

        before, _, means = sampled(None)
        for _ in range(MAX_PASSES):
            bar = progress.bar(grid, "Tiles", "tile", delay=3, leave=False)
            measured = [self._render(task, tile, window, means) for tile in bar]
            means = jax.tree.map(lambda *x: np.average(x, 0, areas).astype(np.float32), *measured)
            after = sampled(means).sr
            if np.abs(after - before).max() <= (SETTLED_EXACT if self._exact or self._tile else SETTLED):
                return
            before = after
        raise UserError("The tiles do not agree with these weights. Give a larger --tile.")

    def _render(self, task: _Task, tile: tiles.Tile, window: tuple[int, ...], means: list | None) -> list:
        """Writes a tile's part of the result, and returns the means over that part."""
        seen, core = tiles.cut(task.lr, tile.seen), tile.core - tile.seen[0]
        place = forward.place(self.model, np.array(seen.shape[:2]), core, means)
        sr, _, measured = self._call(task, tiles.pad(seen, window)[None], place)
        _store(task, tiles.cut(task.out, tile.core * self.scale), tiles.cut(sr[0], core * self.scale))
        return measured

    def _call(
        self, task: _Task, lr: np.ndarray, place: forward.Place | None, rounding: bool = True
    ) -> forward.Result:
        rounded = (
            rounding
            and task.out.dtype == np.uint8
            and task.white == 255
            and lr.shape[3] == self.model.channels
        )
        lr = np.broadcast_to(depth.to_levels(lr, task.white), (*lr.shape[:3], self.model.channels))
        try:
            result = jax.device_get(forward.run(self.model, self._variables, lr, place, rounded))
        except TypeError as error:  # JAX's error for shapes that do not fit.
            error.add_note(
                f"{self.model} was given {lr.shape[2]}×{lr.shape[1]} pixels. If it needs sides that a number "
                "divides, give its Primal `multiple = THAT_NUMBER`."
            )
            raise
        if not result.finite:
            raise NotFiniteError("The network's output is not finite: its weights are broken. Use others.")
        return result


def _store(task: _Task, out: np.ndarray, sr: np.ndarray) -> None:
    """Writes the network's output into a part of `task.out`, in its type, a band at a time."""
    for top in range(0, len(out), 64):
        band = sr[top : top + 64]
        if band.shape[2] > task.lr.shape[2]:
            band = band @ _LUMA
        out[top : top + 64] = (
            band if band.dtype == np.uint8 else depth.from_levels(band, task.white, out.dtype)
        )
