"""The degradations that users name, in `data.degradation` and `--degradation`. Add your own to the table."""

import dataclasses
from collections.abc import Callable

import numpy as np

from drn_jax.errors import UserError
from drn_jax.imaging import damage, degradations, resize


@dataclasses.dataclass(frozen=True)
class Named:
    """A `degradations.Degrade` of uint8 or float32 pictures on the 0-255 scale."""

    make: Callable[..., np.ndarray]  # Of (hr, scale), and of random numbers if it is `random`.
    random: bool = False  # The others are for benchmarks too.
    rgb8: bool = False  # `make` knows only uint8 RGB, as codecs do.

    def check(self, bands: int) -> None:
        if self.rgb8 and bands not in (1, 3):
            others = ", ".join(name for name, one in DEGRADATIONS.items() if not one.rgb8)
            raise UserError(
                f"This degradation knows only RGB and grey, not {bands} bands. Set the degradation to one "
                f"of {others}."
            )

    def __call__(self, hr: np.ndarray, scale: int, rng: np.random.Generator | None = None) -> np.ndarray:
        arguments = (scale, rng) if self.random else (scale,)
        if not self.rgb8:
            return self.make(hr, *arguments)
        self.check(hr.shape[2])
        lr = self.make(
            resize.with_channels(hr if hr.dtype == np.uint8 else resize.to_uint8(hr), 3), *arguments
        )
        return resize.with_channels(lr.astype(hr.dtype, copy=False), hr.shape[2])


def of_rgb8(degrade: degradations.Degrade) -> Named:
    return Named(degrade, random=True, rgb8=True)


DEGRADATIONS = {
    "bicubic": Named(resize.shrink),
    "nearest": Named(degradations.nearest),
    "bd": Named(degradations.bd),
    "jpeg": Named(degradations.jpeg, rgb8=True),
    "mild": of_rgb8(degradations.mild),
    "wild": of_rgb8(damage.wild),
}
ALIASES = {"real": "mild"}  # `real` is the name of the default weights, which train on `wild`.


def benchmark(name: str) -> Named:
    """One that gives the same LR picture every time."""
    if name not in (known := [key for key, one in DEGRADATIONS.items() if not one.random]):
        raise UserError(f"There is no benchmark degradation {name!r}. Name one of {', '.join(known)}.")
    return DEGRADATIONS[name]
