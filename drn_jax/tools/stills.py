"""Enlarges all that a picture file holds: its colours, at their own depth, and its transparency."""

import dataclasses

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


def _alpha(predictor: Predictor, alpha: np.ndarray, self_ensemble: bool) -> np.ndarray:
    """As sharp as the colours, but within its neighbours' range: opaque and clear stay exactly so."""
    (height, width), scale = alpha.shape[:2], predictor.scale
    if alpha.min() == alpha.max():
        return np.full((height * scale, width * scale, 1), alpha.min())
    low, high = (
        f(alpha, (3, 3, 1))[:, None] for f in (scipy.ndimage.minimum_filter, scipy.ndimage.maximum_filter)
    )
    cells = predictor.upscale(alpha, self_ensemble).reshape(height, scale, width, scale)
    return np.clip(cells, low, high, out=cells).reshape(height * scale, width * scale, 1)


def _resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if pixels.shape[:2] == size:
        return pixels
    image = to_vips(pixels).resize(size[1] / pixels.shape[1], vscale=size[0] / len(pixels))
    return image.numpy().reshape(*size, -1)


def enlarge(predictor: Predictor, picture: Picture, size: tuple[int, int], self_ensemble: bool) -> Picture:
    """Through the network, and then to `size` (height, width) if that is another. It prints as large."""
    colour, alpha = picture.colour, picture.alpha
    if alpha is not None:
        colour, alpha = (_bled(colour, alpha), _resized(_alpha(predictor, alpha, self_ensemble), size))
    colour = _resized(predictor.upscale(colour, self_ensemble), size)
    height, width = picture.colour.shape[:2]
    dpi = picture.dpi and (picture.dpi[0] * size[1] / width, picture.dpi[1] * size[0] / height)
    return dataclasses.replace(picture, colour=colour, alpha=alpha, dpi=dpi)
