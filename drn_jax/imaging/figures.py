"""Lays pictures side by side with captions."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy
from PIL import Image, ImageDraw, ImageFont

from drn_jax.imaging import depth, resize, scores

_GAP, _LINE, _CLOSE_UP = 6, 18, 224


def shown(image: np.ndarray, white: float) -> np.ndarray:
    """A picture of any depth, as the uint8 RGB of figures. Bands that are not RGB show as their mean."""
    levels = depth.to_255(image, white)
    levels = levels if image.shape[2] == 3 else levels.mean(axis=2, keepdims=True)
    return resize.with_channels(resize.to_uint8(levels), 3)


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
    """The images from left to right, each above its name. They are on the 0-255 scale."""
    lines = 1 + max(caption.count("\n") for caption in images)
    return join([captioned(shown(x, 255), caption, lines) for caption, x in images.items()], axis=1)


def busiest(image: np.ndarray, side: int) -> tuple[slice, slice]:
    """The square of a picture that has the most detail."""
    side = min(side, *image.shape[:2])
    detail = np.abs(scipy.ndimage.laplace(scores.planes(image, 0).mean(axis=2)))
    sums = np.pad(detail.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    boxes = sums[side:, side:] - sums[side:, :-side] - sums[:-side, side:] + sums[:-side, :-side]
    top, left = map(int, np.unravel_index(boxes.argmax(), boxes.shape))
    return slice(top, top + side), slice(left, left + side)


def close_ups(whole: np.ndarray, views: Mapping[str, np.ndarray], caption: str, side: int) -> np.ndarray:
    """The picture with its busiest square marked, beside that square of each view, enlarged."""
    rows, columns = region = busiest(whole, side)
    zoom = max(1, round(_CLOSE_UP / (rows.stop - rows.start)))
    crops = [captioned(resize.repeat(view[region], zoom), name, lines=2) for name, view in views.items()]
    across = (len(crops) + 1) // 2 if len(crops) > 3 else len(crops)
    grid = join([join(crops[i : i + across], axis=1) for i in range(0, len(crops), across)], axis=0)

    ratio = min((len(grid) - 2 * _LINE - 4) / len(whole), 2 * len(grid) / whole.shape[1])
    page = Image.fromarray(
        resize.to_uint8(resize.bicubic(whole, *(max(1, round(n * ratio)) for n in whole.shape[:2])))
    )
    box = [edge * ratio for edge in (columns.start, rows.start, columns.stop, rows.stop)]
    ImageDraw.Draw(page).rectangle(box, outline="red", width=2)
    return join([captioned(np.asarray(page), caption), grid], axis=1)
