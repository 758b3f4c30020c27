"""Between a video's own pixels and RGB."""

import dataclasses
from typing import Any

import numpy as np

from drn_jax.video.ffmpeg import pyav

# FFmpeg's numbers for colour matrices, and PyAV's names for them.
_MATRICES = {1: "itu709", 4: "fcc", 5: "itu601", 6: "itu601", 7: "smpte240m", 9: "bt2020"}
_UNSPECIFIED, _LIMITED, _FULL = 2, 1, 2


def interpolation(name: str = "BILINEAR") -> int:
    """Flags for exact conversion between YUV and RGB; FFmpeg's quick one is off by a grey level or two.

    Chroma is enlarged bilinearly, as JPEG and WebP decoders do: the estimator was trained on those.
    """
    flags = pyav().video.reformatter.Interpolation
    return flags[name] | flags.ACCURATE_RND | flags.FULL_CHR_H_INT | flags.FULL_CHR_H_INP


@dataclasses.dataclass(frozen=True)
class Colours:
    """In FFmpeg's numbers."""

    matrix: int
    range: int
    primaries: int
    transfer: int
    deep: bool  # More than 8 bits.

    @classmethod
    def of(cls, frame: Any) -> Colours:
        """Players guess an untagged matrix from the size, so the guess must be made before enlarging."""
        guess = 1 if frame.height > 576 or frame.width >= 1280 else 6
        return cls(
            frame.colorspace if frame.colorspace in _MATRICES else guess,
            _FULL if frame.color_range == _FULL and not frame.format.is_rgb else _LIMITED,
            frame.color_primaries or _UNSPECIFIED,
            frame.color_trc or _UNSPECIFIED,
            frame.format.components[0].bits > 8,
        )

    @property
    def matrix_name(self) -> str:
        return _MATRICES[self.matrix]

    @property
    def rgb_format(self) -> str:
        # Planar, because FFmpeg's bilinear path to packed 16-bit RGB loses the green.
        return "gbrp16le" if self.deep else "rgb24"

    def to_rgb(self, frame: Any) -> np.ndarray:
        """uint8 or uint16 [H, W, 3]."""
        return frame.to_ndarray(
            format=self.rgb_format,
            src_colorspace=self.matrix_name,
            src_color_range=self.range,
            dst_color_range=_FULL,
            interpolation=interpolation(),
        )

    def from_rgb(self, rgb: np.ndarray, size: tuple[int, int], pixel_format: str) -> Any:
        """A frame of `size` (height, width)."""
        frame = pyav().VideoFrame.from_ndarray(rgb, "gbrp16le" if rgb.dtype == np.uint16 else "rgb24")
        return frame.reformat(
            *size[::-1],
            pixel_format,
            dst_colorspace=self.matrix_name,
            dst_color_range=self.range,
            interpolation=interpolation("LANCZOS"),
        )
