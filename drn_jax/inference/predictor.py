"""The one predictor, behind validation, `eval`, `upscale` and `drn_jax.load`."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from drn_jax import runtime
from drn_jax.errors import UserError
from drn_jax.imaging import depth, resize
from drn_jax.inference import forward, grain, windows
from drn_jax.inference.rendering import OVERLAP, Rendering
from drn_jax.models import cost
from drn_jax.models.model import TRIAL_SIDE, Model, Params
from drn_jax.weights.file import Weights

CPU_MEMORY = 3 * 2**30  # For activations, where tiles lose nothing.
# Grey levels by which better means may still move a tiled picture: for scores, and for looking at.
SETTLED_EXACT, SETTLED = 0.5, 3.0
_ALWAYS_FITS = 128**2  # Pixels.


def for_prediction(model: Model, dtype: str = "auto") -> Model:
    """Looping over the blocks compiles several times sooner, and without gradients it runs as fast."""
    return dataclasses.replace(
        model, dtype=runtime.compute_dtype(dtype), remat=False, scan=True, precision="highest"
    )


class Predictor:
    """A trained network: as a pure function of batches, and for pictures of any size and depth.

    Args:
      weights: the network.
      tile: work in tiles of about this side, in input pixels. By default, only what does not fit is tiled.
      dtype: of the features.
      exact: for scores. Refuses a picture rather than give it tiles that change the result.
      metrics: those of the weights' config, for `drn_jax.evaluate`.
    """

    def __init__(
        self,
        weights: Weights,
        tile: int | None = None,
        dtype: str = "auto",
        exact: bool = False,
        metrics: Mapping[str, Callable] | None = None,
    ) -> None:
        if tile is not None and tile < 16:
            raise UserError(f"A tile must be at least 16 pixels wide, not {tile}.")
        self.model = for_prediction(weights.model, dtype)
        self.weights, self.metrics = weights, dict(metrics or {})
        self.scale = self.model.scale
        self.params = jax.device_put(weights.params["primal"])
        self._statistics = jax.device_put(weights.params.get("statistics", {}))
        self._tile, self._exact, self._windows = tile, exact, windows.Windows()

    def apply(self, params: Params, lr: jax.Array) -> jax.Array:
        """float32 [N, H, W, C] on the 0-255 scale to [N, sH, sW, C], neither clipped nor rounded."""
        if jnp.ndim(lr) != 4 or lr.shape[-1] != self.model.channels:
            raise UserError(
                f"Expected a batch of shape [N, H, W, {self.model.channels}], not {jnp.shape(lr)}. "
                "For one picture, call `upscale`."
            )
        return forward.run(self.model, self._variables(params), jnp.asarray(lr, jnp.float32), None).sr

    def __call__(self, lr: jax.Array) -> jax.Array:
        return self.apply(self.params, lr)

    def upscale(
        self,
        lr: np.ndarray,
        self_ensemble: bool = False,
        *,
        one_size: bool = False,
        white: float | None = None,
        denoise: float = 1,
    ) -> np.ndarray:
        """[H, W, C] or [H, W], of uint8, uint16 or float32, to the same at `scale` times the size.

        Args:
          lr: the picture, with the network's channels. An RGB network also takes grey, and keeps equal
            channels equal. A network of one channel takes any number, one at a time.
          self_ensemble: average the results of its eight flips and turns.
          one_size: many pictures of this size will follow, so compile for it rather than pad.
          white: the value of uint16 or float32 pixels that the network sees as 255. By default,
            `depth.white` of the picture. Values far beyond it are enlarged linearly.
          denoise: from 0 to 1, how much of the grain that the network takes away stays away.
        """
        lr = np.asarray(lr)
        known = lr.dtype in (np.uint8, np.uint16, np.float32)
        if not (known and lr.size and lr.ndim in (2, 3)):
            raise UserError(
                f"Expected a uint8, uint16 or float32 picture of shape [H, W, C], not {lr.dtype} {lr.shape}."
            )
        if not 0 <= denoise <= 1:
            raise UserError(f"denoise must be from 0 to 1, not {denoise}.")
        depth.check(lr, white, "The picture")
        sr = self.at_white(np.atleast_3d(lr), depth.white(lr, white), self_ensemble, one_size, denoise)
        return sr if lr.ndim == 3 else sr[..., 0]

    def at_white(
        self,
        lr: np.ndarray,
        white: float,
        self_ensemble: bool = False,
        one_size: bool = False,
        denoise: float = 1,
    ) -> np.ndarray:
        """`upscale` of [H, W, C], whose range is settled already, as that of a set's picture is."""

        def enlarge(picture: np.ndarray) -> np.ndarray:
            sr = np.empty((self.scale * lr.shape[0], self.scale * lr.shape[1], lr.shape[2]), lr.dtype)
            for part, out in self._parts(picture, sr):
                rendering = Rendering(self.model, self._variables(self.params), part, out, white)
                (self._ensemble if self_ensemble else self._render)(rendering, one_size)
            if denoise < 1:
                grain.restore(picture, sr, 1 - denoise, white)
            return sr

        return depth.keeping_far(enlarge, lr, white)

    def _parts(self, lr: np.ndarray, sr: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """What goes through the network at once, each with its place in `sr`."""
        bands, channels = lr.shape[2], self.model.channels
        if {bands, channels} <= {1, 3} and resize.is_grey(lr):
            return [(lr[..., :1], sr)]
        if channels == 1:
            return [(lr[..., i, None], sr[..., i, None]) for i in range(bands)]
        return [(resize.with_channels(lr, channels, "The picture"), sr)]

    def _variables(self, params: Params) -> Params:
        return {"primal": params} | ({"statistics": self._statistics} if self._statistics else {})

    def _ensemble(self, rendering: Rendering, one_size: bool) -> None:
        total = np.zeros((*rendering.out.shape[:2], rendering.lr.shape[2]), np.float32)
        one = np.empty_like(total)
        for way in range(8):
            turned = dataclasses.replace(
                rendering, lr=resize.turn(rendering.lr, way), out=resize.turn(one, way)
            )
            self._render(turned, one_size)
            total += one if rendering.out.dtype.kind == "f" else np.clip(one, 0, rendering.white, out=one)
        total *= 255 / rendering.white / 8
        rendering.store(rendering.out, total)

    @functools.cached_property
    def _can_pad(self) -> bool:
        return forward.keeps_its_reach(self.model, self._variables(self.params))

    def _pixels_in(self, memory: float, pixels: int) -> float:
        """How many pixels fit, at the cost that each has in a picture of so many."""
        trials = 1 if hasattr(self.model.primal, "reach") else math.isqrt(pixels) // TRIAL_SIDE + 1
        each = cost.at_once(self.weights.model, trials * TRIAL_SIDE)  # That one is traced already.
        return memory / (4 * each)  # In float32.

    def _render(self, rendering: Rendering, one_size: bool) -> None:
        pixels, memory = math.prod(rendering.size), runtime.device_memory() // 2
        modest = min(memory, CPU_MEMORY) if runtime.on_cpu() else memory
        if self._tile:
            most = unavoidable = float(self._tile + 2 * getattr(self.model.primal, "reach", OVERLAP)) ** 2
        elif pixels > _ALWAYS_FITS:
            most, unavoidable = self._pixels_in(modest, pixels), self._pixels_in(memory, pixels)
        else:
            most = unavoidable = 4 * _ALWAYS_FITS

        if pixels > most and self._can_pad:
            rendering.in_shared_tiles(most, SETTLED_EXACT if self._exact or self._tile else SETTLED)
        elif pixels > unavoidable:
            self._object_to_tiles(rendering.size)
            fitting = (n**2 for n in (1024, 724, 512, 362, 256, 181) if n**2 <= self._pixels_in(memory, n**2))
            rendering.in_overlapping_tiles(most if self._tile else next(fitting, _ALWAYS_FITS))
        elif one_size or self._windows.as_it_is(rendering.size) or not self._can_pad:
            rendering.whole()
        else:
            rendering.padded(self._windows.holding(rendering.size, most))

    def _object_to_tiles(self, size: tuple[int, ...]) -> None:
        cause = f"A picture of {size[1]}×{size[0]} " + (
            "is past --tile" if self._tile else "does not fit in memory"
        )
        if self._exact:
            raise UserError(
                f"{cause}, and would need tiles, which change the result of {self.model}. Use smaller "
                "pictures or more memory, or score `drn-jax upscale`'s output with --predictions."
            )
        logging.getLogger(__name__).warning(
            "%s, so it gets overlapping tiles. With %s the result differs a little from the whole picture's.",
            *(cause, self.model),
        )
