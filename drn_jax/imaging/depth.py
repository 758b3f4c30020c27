"""The range of 16-bit and float pictures, for every command.

Two values describe it, and what the user states is both of them:

- The `peak` is what scores and conversions take for white. It never depends on the pixels.
- The `white` is what a network sees as 255. It is the peak too, unless the pixels show that they fill
  another range, as a sensor's 12 bits in 16 do. A set has one: the highest of its pictures'.
"""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import DTypeLike

from drn_jax.errors import UserError
from drn_jax.imaging import resize

HEADROOM = 1.5  # Floats overshoot white. A network is shown up to so many times that.
FLAG = "--white (in a config, data.white)"
_GAP = 3  # A small spot so many times brighter than all the rest says nothing about the range.


def peak(dtype: DTypeLike, stated: float | None = None) -> float:
    """The type's own: 255, 65535 or 1. For the last two, `stated` takes its place."""
    if stated and not 0 < stated <= (65535 if dtype == np.uint16 else np.finfo(np.float32).max):
        raise UserError(f"White cannot lie at {stated:g} in {np.dtype(dtype)} pixels. Check {FLAG}.")
    return 255 if dtype == np.uint8 else stated or (65535 if dtype == np.uint16 else 1.0)


def _brightest(pixels: np.ndarray) -> tuple[float, float]:
    """The magnitude that 99% of the pixels stay within, and the highest but for lone pixels and far spots."""
    x = functools.reduce(np.maximum, map(np.abs, np.atleast_3d(pixels).transpose(2, 0, 1)))
    most = float(np.quantile(x, 0.99, method="lower"))
    twos = np.concatenate(
        [np.minimum(x[1:], x[:-1]).ravel(), np.minimum(x[:, 1:], x[:, :-1]).ravel(), x[0, :1] * 0]
    )
    few = max(len(twos) // 1000, min(64, len(twos) // 50)) + 1
    top = np.sort(np.partition(twos, -few)[-few:]).astype(float)
    below_gaps = top[:-1][(top[1:] > _GAP * top[:-1]) & (top[:-1] > 0)]
    return most, max(most, float(min([*below_gaps, top[-1]])))


def white(pixels: np.ndarray, stated: float | None = None) -> float:
    """The top of the fewest bits, or for floats the least power of two, that hold the picture.

    A picture that may well be a dark one of the type's own range is taken to be that.
    """
    if stated or pixels.dtype == np.uint8:
        return peak(pixels.dtype, stated)
    most, top = _brightest(pixels)
    if pixels.dtype.kind == "f":
        return 1.0 if 1 / 16 < most <= HEADROOM else 2.0 ** math.ceil(math.log2(top or 2**-32))
    widened = top > 0 and not (pixels % 257).any()  # From 8 bits, by repeating each byte.
    return 65535 if widened or top >= 2**14 else 2 ** max(8, int(top).bit_length()) - 1


def of_set(whites: Iterable[tuple[DTypeLike, float]]) -> dict[np.dtype, float]:
    """A set's white for each type in it, from the type and white of each picture."""
    return {np.dtype(dtype): value for dtype, value in sorted(whites, key=lambda one: one[1])}


def doubt(white: float, peak: float) -> str:
    """What to tell the user of a set whose white is not its peak."""
    return (
        f"they lie within {white:g}, which the network sees as white, but scores take the type's peak of "
        f"{peak:g}. State their range with {FLAG}."
    )


def check(pixels: np.ndarray, stated: float | None, name: object) -> None:
    """Refuses whole numbers that plainly have another range than the stated one."""
    if not stated or pixels.dtype != np.uint16 or pixels.max() <= peak(np.uint16, stated):
        return
    if (most := _brightest(pixels)[0]) > stated:
        raise UserError(f"{name} has many pixels of {most:g} or more, but white is {stated:g}. Raise {FLAG}.")


def to_255(pixels: np.ndarray, white: float) -> np.ndarray:
    """float32 on the 0-255 scale."""
    return pixels.astype(np.float32) * np.float32(255 / white)


def from_255(levels: np.ndarray, white: float, dtype: np.dtype) -> np.ndarray:
    """The reverse. Whole numbers are rounded, and held between black and white; floats are not."""
    pixels = levels * np.float32(white / 255)
    return (pixels if dtype.kind == "f" else np.clip(pixels, 0, white) + np.float32(0.5)).astype(dtype)


def on_255(make: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray, white: float) -> np.ndarray:
    """Applies `make`, which takes and gives uint8 or float32 on the 0-255 scale, to pixels of any depth."""
    if pixels.dtype == np.uint8:
        return make(pixels)
    levels = make(to_255(pixels, white))
    if pixels.dtype.kind == "f" or (top := int(pixels.max())) <= white:
        return from_255(levels, white, pixels.dtype)
    levels = np.where(levels > 255 * HEADROOM, levels, np.minimum(levels, 255))  # Far values, not overshoot.
    return from_255(levels * np.float32(white / top), top, pixels.dtype)


def held(pixels: np.ndarray, original: np.ndarray, white: float) -> np.ndarray:
    """Floats without their overshoot past black and white, which whole numbers lose too.

    Where over 1% of the `original` lies beyond those, they are no limit. Nor are they for far values.
    """
    if pixels.dtype.kind != "f":
        return pixels
    low, high = np.quantile(original, [0.01, 0.99])
    usual = np.clip(pixels, -np.inf if low < 0 else 0, np.inf if high > white else white)
    far = np.abs(pixels) > white * HEADROOM
    return np.where(far & (np.abs(original).max() > white * HEADROOM), pixels, usual)


def without_far(pixels: np.ndarray, white: float) -> np.ndarray:
    """[H, W, C] as a network may see it: values far beyond white give way to their neighbours' median."""
    limit = white * HEADROOM if pixels.dtype.kind == "f" else int(white)
    if pixels.max() <= limit and float(pixels.min()) >= -limit:
        return pixels
    y, x, band = far = np.nonzero(np.abs(pixels) > limit)
    padded, result = np.pad(pixels, ((1, 1), (1, 1), (0, 0)), "reflect"), pixels.copy()
    around = [padded[y + down, x + across, band] for down in range(3) for across in range(3)]
    result[far] = np.clip(np.median(around, axis=0), -limit, limit)
    return result


def keeping_far(enlarge: Callable[[np.ndarray], np.ndarray], lr: np.ndarray, white: float) -> np.ndarray:
    """`enlarge` of the picture without its far values, which are then added back by linear enlargement."""
    sr = enlarge(usual := without_far(lr, white))
    for band in range(lr.shape[2]) if usual is not lr else ():
        excess = lr[..., band].astype(np.float32) - usual[..., band]
        y, x, values = resize.spread(excess, len(sr) // len(lr))
        values = values + sr[y, x, band]
        sr[y, x, band] = values if sr.dtype.kind == "f" else np.clip(values + 0.5, 0, np.iinfo(sr.dtype).max)
    return sr
