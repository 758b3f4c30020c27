"""A picture in memory: its pixels, and what its file said about them."""

import dataclasses
from typing import Any

import numpy as np
import pyvips

from drn_jax.imaging import depth

VIPS_FORMATS = {"uint8": "uchar", "uint16": "ushort", "float32": "float"}

pyvips.cache_set_max(0)  # It would keep every decoded picture's memory.


@dataclasses.dataclass(frozen=True)
class Picture:
    """A file's pixels, upright, as uint8, uint16 or float32."""

    colour: np.ndarray  # [H, W, 1] or [H, W, 3]
    alpha: np.ndarray | None = None  # [H, W, 1], not premultiplied
    profile: bytes | None = None  # ICC
    png_shading: bytes = b""  # PNG's own chunks for gamma and primaries.
    dpi: tuple[float, float] | None = None  # Across and down.
    taken: str = ""  # ISO 8601, with the time zone if that is known.

    @classmethod
    def split(cls, pixels: np.ndarray) -> "Picture":
        """From [H, W, C], where a second or fourth channel is alpha."""
        return cls(pixels[..., :-1], pixels[..., -1:]) if pixels.shape[2] in (2, 4) else cls(pixels)

    def rgb(self) -> np.ndarray:
        """uint8 [H, W, 3], without alpha."""
        pixels = self.colour
        if pixels.dtype == np.uint16:
            pixels = ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
        elif pixels.dtype == np.float32:
            pixels = depth.from_levels(depth.to_levels(pixels, depth.white(pixels)), 255, np.dtype(np.uint8))
        return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels


def to_vips(pixels: np.ndarray) -> pyvips.Image:
    """Wraps [H, W, C] without a copy."""
    height, width, bands = pixels.shape
    image = pyvips.Image.new_from_memory(
        np.ascontiguousarray(pixels).data, width, height, bands, VIPS_FORMATS[pixels.dtype.name]
    )
    grey, colour = ("grey16", "rgb16") if pixels.dtype == np.uint16 else ("b-w", "srgb")
    return image.copy(interpretation=grey if bands < 3 else colour)


def field(image: pyvips.Image, name: str, default: object = None) -> Any:
    """A piece of libvips's metadata."""
    return image.get(name) if image.get_typeof(name) else default
