"""Lays pictures side by side with captions."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy.ndimage
from PIL import Image, ImageDraw, ImageFont

from drn_jax.imaging import scores

_GAP, _LINE = 6, 18


def captioned(image: np.ndarray, caption: str, lines: int = 1) -> np.ndarray:
    """Adds a white strip with text below. Pillow draws it, because it brings a font of its own."""
    font = ImageFont.load_default(14)
    width = max(image.shape[1], *(int(font.getlength(line)) + 4 for line in caption.split("\n")))
    page = Image.new("RGB", (width, len(image) + _LINE * lines + 4), "white")
    page.paste(Image.fromarray(image))
    ImageDraw.Draw(page).multiline_text((2, len(image) + 2), caption, "black", font)
    return np.asarray(page)


def join(images: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """Down (axis 0) or across (axis 1), on white."""
    across = max(image.shape[1 - axis] for image in images)
    padded = []
    for i, image in enumerate(images):
        pads = [(0, 0)] * 3
        pads[axis], pads[1 - axis] = (_GAP if i else 0, 0), (0, across - image.shape[1 - axis])
        padded.append(np.pad(image, pads, constant_values=255))
    return np.concatenate(padded, axis)


def row(images: Mapping[str, np.ndarray]) -> np.ndarray:
    """The images from left to right, each above its name."""
    lines = 1 + max(caption.count("\n") for caption in images)
    return join([captioned(image, caption, lines) for caption, image in images.items()], axis=1)


def busiest(image: np.ndarray, side: int) -> tuple[slice, slice]:
    """The square of an RGB picture that has the most detail."""
    side = min(side, *image.shape[:2])
    detail = np.abs(scipy.ndimage.laplace(scores.luma(image, 0)))
    sums = np.pad(detail.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    boxes = sums[side:, side:] - sums[side:, :-side] - sums[:-side, side:] + sums[:-side, :-side]
    top, left = map(int, np.unravel_index(boxes.argmax(), boxes.shape))
    return slice(top, top + side), slice(left, left + side)
