"""Enlarges all that a picture file holds: its colours, at their own depth, and its transparency."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from drn_jax.imaging.io.picture import Picture, to_vips
from drn_jax.inference.predictor import Predictor


def without_padding(picture: Picture) -> Picture:
    """Some programs fill RGB up to four channels with one that holds nothing."""
    if picture.starts_with_rgb and picture.colour.shape[2] == 4 and not np.ptp(picture.colour[..., 3]):
        return dataclasses.replace(picture, colour=picture.colour[..., :3], starts_with_rgb=False)
    return picture


def _bled(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Gives hidden pixels the nearest visible colour, so that theirs cannot seep into an edge."""
    hidden = alpha[..., 0] <= scipy.ndimage.maximum_filter(alpha[..., 0], 5) / 16
    if hidden.all() or not hidden.any():
        return colour
    return colour[*scipy.ndimage.distance_transform_edt(hidden, return_distances=False, return_indices=True)]


def _bands(predictor: Predictor, pixels: np.ndarray, how: Mapping[str, Any], rgb: bool = False) -> np.ndarray:
    """Bands that an RGB network has no place for go through it one by one, as grey, after any `rgb`."""
    bands, channels = pixels.shape[2], predictor.model.channels
    if bands == 1 and channels not in (1, 3):  # Alpha, beside the bands that the network is made for.
        return predictor.upscale(pixels.repeat(channels, 2), **how)[..., :1].copy()
    if channels != 3 or bands in (1, 3):
        return predictor.upscale(pixels, **how)
    parts = np.split(pixels, range(3 if rgb else 1, bands), axis=2)
    return np.dstack([predictor.upscale(part, **how) for part in parts])


def _alpha(predictor: Predictor, alpha: np.ndarray, how: Mapping[str, Any]) -> np.ndarray:
    """As sharp as the colours, but within its neighbours' range: opaque and clear stay exactly so."""
    (height, width), scale = alpha.shape[:2], predictor.scale
    if alpha.min() == alpha.max():
        return np.full((height * scale, width * scale, 1), alpha.min())
    low, high = (
        f(alpha, (3, 3, 1))[:, None] for f in (scipy.ndimage.minimum_filter, scipy.ndimage.maximum_filter)
    )
    opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    cells = _bands(predictor, alpha, {**how, "white": opaque}).reshape(height, scale, width, scale)
    return np.clip(cells, low, high, out=cells).reshape(height * scale, width * scale, 1)


def _resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if pixels.shape[:2] == size:
        return pixels
    image = to_vips(pixels).resize(size[1] / pixels.shape[1], vscale=size[0] / len(pixels))
    return image.numpy().reshape(*size, -1)


def enlarge(
    predictor: Predictor,
    picture: Picture,
    size: tuple[int, int],
    how: Mapping[str, Any],
    keep_hidden: bool = True,
) -> Picture:
    """Through the network, and then to `size` (height, width) if that is another. It prints as large.

    `how` has the keywords of `Predictor.upscale`.
    Edges are enlarged without the colours under alpha 0. With `keep_hidden`, those return where none shows.
    """

    def enlarged(colour: np.ndarray) -> np.ndarray:
        return _resized(_bands(predictor, colour, how, picture.starts_with_rgb), size)

    if (alpha := picture.alpha) is None:
        colour = enlarged(picture.colour)
    else:
        bled, hidden = _bled(picture.colour, alpha), picture.colour[alpha[..., 0] == 0]
        colour, alpha = enlarged(bled), _resized(_alpha(predictor, alpha, how), size)
        if keep_hidden and hidden.size and bled is not picture.colour:
            plain = (hidden == hidden[0]).all()
            np.copyto(colour, hidden[0] if plain else enlarged(picture.colour), where=alpha == 0)
    height, width = picture.colour.shape[:2]
    dpi = picture.dpi and (picture.dpi[0] * size[1] / width, picture.dpi[1] * size[0] / height)
    return dataclasses.replace(picture, colour=colour, alpha=alpha, dpi=dpi)
