"""A picture in memory: its pixels, and what its file said about them."""

import dataclasses
from typing import Any

import numpy as np
import pyvips

from drn_jax.errors import UserError
from drn_jax.imaging import depth
from drn_jax.imaging.io.credits import Credits

VIPS_FORMATS = {"uint8": "uchar", "uint16": "ushort", "float32": "float"}

pyvips.cache_set_max(0)  # It would keep every decoded picture's memory.


@dataclasses.dataclass(frozen=True)
class Picture:
    """A file's pixels, upright, as uint8, uint16 or float32."""

    colour: np.ndarray  # [H, W, bands]: grey, RGB, or from a TIFF any other number.
    alpha: np.ndarray | None = None  # [H, W, 1], not premultiplied
    profile: bytes | None = None  # ICC
    png_shading: bytes = b""  # PNG's own chunks for gamma and primaries.
    dpi: tuple[float, float] | None = None  # Across and down.
    taken: str = ""  # ISO 8601, with the time zone if that is known.
    credits: Credits = Credits()
    starts_with_rgb: bool = False  # Of more than three bands, the file calls the first ones R, G and B.

    @classmethod
    def split(cls, pixels: np.ndarray, alpha: bool | None = None) -> Picture:
        """From [H, W, C], whose last channel may be `alpha`. By default a second or fourth one is."""
        alpha = pixels.shape[2] in (2, 4) if alpha is None else alpha
        return cls(pixels[..., :-1], pixels[..., -1:]) if alpha else cls(pixels)

    @property
    def multiband(self) -> bool:
        """Neither grey nor RGB."""
        return self.colour.shape[2] not in (1, 3)

    def rgb(self) -> np.ndarray:
        """uint8 [H, W, 3], without alpha."""
        if self.multiband:
            raise UserError(f"Expected a grey or RGB picture, not one of {self.colour.shape[2]} bands.")
        pixels = self.colour
        if pixels.dtype == np.uint16:
            pixels = ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
        elif pixels.dtype == np.float32:
            pixels = depth.from_255(depth.to_255(pixels, depth.white(pixels)), 255, np.dtype(np.uint8))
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
