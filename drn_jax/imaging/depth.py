"""Where white lies in a picture of any depth, so that networks always see the 0-255 scale filled."""

import math

import numpy as np


def white(pixels: np.ndarray) -> float:
    """The value that a network sees as 255.

    Sensors fill only the low 10, 12 or 14 of 16 bits, and floats have no range of their own, so
    for those it is the top of the fewest bits, or the least power of two, that hold the pixels.
    """
    if pixels.dtype == np.uint8:
        return 255
    if pixels.dtype == np.uint16:
        return 2 ** max(8, int(pixels.max()).bit_length()) - 1
    return 2.0 ** math.ceil(math.log2(max(float(pixels.max()), -float(pixels.min())) or 1))


def to_levels(pixels: np.ndarray, white: float) -> np.ndarray:
    """float32 on the 0-255 scale."""
    return pixels.astype(np.float32) * np.float32(255 / white)


def from_levels(levels: np.ndarray, white: float, dtype: np.dtype) -> np.ndarray:
    """The reverse. Whole numbers are rounded, and held between black and white; floats are not."""
    pixels = levels * np.float32(white / 255)
    return (pixels if dtype.kind == "f" else np.clip(pixels, 0, white) + np.float32(0.5)).astype(dtype)
