"""Compares two pictures, of any sizes: whether they show one scene, on one range, and in line."""

import numpy as np
import scipy

from drn_jax.imaging import figures, resize

_THUMBNAILS = (48, 24, 12, 6)  # Sides. The small ones see past noise, blur and a shift.
_NOISE = 24  # Grey levels of it in an LR pixel that are no sign of another scene.
_CORE, _SEARCH = 48, 24  # LR pixels: the side of the part that is looked for, and how far.


def grey(levels: np.ndarray) -> np.ndarray:
    """The mean of the bands, as float32 [H, W, 1]."""
    return levels @ np.full((levels.shape[2], 1), 1 / levels.shape[2], np.float32)


def outline(image: np.ndarray, side: int) -> np.ndarray:
    """The edges of a grey picture's thumbnail, as a vector of length 1, or 0 if it has none.

    The product of two is their correlation, whatever the pictures' brightness.
    """
    small = resize.bicubic(image, side, side)
    edges = np.concatenate([(step := np.diff(small, axis=axis).ravel()) - step.mean() for axis in (0, 1)])
    length = np.linalg.norm(edges)
    return edges / length if length > 1e-5 * np.linalg.norm(small) else 0 * edges


def same_scene(lr: np.ndarray, hr: np.ndarray) -> bool:
    """Of grey pictures on the 0-255 scale: their thumbnails have the same edges, or are nearly equal."""
    size = [min(length, 4 * _THUMBNAILS[0]) for length in lr.shape[:2]]
    lr, hr = (resize.bicubic(x, *size) for x in (lr, hr))
    if any(outline(lr, side) @ outline(hr, side) >= 0.5 for side in _THUMBNAILS[:-1] if side <= min(size)):
        return True
    lr, hr = (resize.bicubic(x, _THUMBNAILS[-1], _THUMBNAILS[-1]) for x in (lr, hr))
    allowed = 0.4 * hr.std() + _NOISE * _THUMBNAILS[-1] / min(size)
    return min(size) < _THUMBNAILS[-2] or hr.std() < allowed or np.sqrt(np.mean((lr - hr) ** 2)) < allowed


def gain(lr: np.ndarray, hr: np.ndarray) -> float:
    """The factor by which both the brightness and the contrast of `lr` differ from `hr`'s, at least."""
    both = [resize.bicubic(x, _THUMBNAILS[-1], _THUMBNAILS[-1]) for x in (lr, hr)]
    if any(x.std() <= 1e-5 * np.abs(x).mean() for x in both):
        return 1.0
    return float(
        np.median([1, np.abs(both[0]).mean() / np.abs(both[1]).mean(), both[0].std() / both[1].std()])
    )


def _detail(image: np.ndarray, *sigmas: float) -> np.ndarray:
    fine, coarse = (scipy.ndimage.gaussian_filter(image[..., 0], s, output=float, truncate=3) for s in sigmas)
    return fine - coarse


def shift(lr: np.ndarray, hr: np.ndarray) -> tuple[float, float] | None:
    """How far down and across, in HR pixels, `hr` shows what `lr` does, if they are plainly out of line.

    Any way of shrinking takes an LR pixel from somewhere in its own cell of HR. So a pair is out of line
    when the busiest part of `lr` matches a place beyond that well, and clearly better.
    """
    scale, reach = len(hr) // len(lr), min(_SEARCH, min(lr.shape[:2]) // 4)
    if reach < 3:
        return None
    core = figures.busiest(lr[reach:-reach, reach:-reach], _CORE)
    around = [slice(part.start, part.stop + 2 * reach) for part in core]
    small = _detail(lr[*around], 0.7, 2)[reach:-reach, reach:-reach]
    large = hr[*(slice(part.start * scale, part.stop * scale) for part in around)]
    large = _detail(large, 0.75 * scale, 2 * scale)
    if min(small.std(), large.std()) < 1e-3:
        return None
    marks, pattern = np.zeros((2, *((length - 1) * scale + 1 for length in small.shape)))
    marks[::scale, ::scale], pattern[::scale, ::scale] = 1, small / np.linalg.norm(small)
    energy = scipy.signal.correlate(large**2, marks, "valid", "fft")
    match = scipy.signal.correlate(large, pattern, "valid", "fft") / np.sqrt(energy + 1e-6 * energy.max())
    cell = slice(reach * scale, (reach + 1) * scale)
    best, within = match.max(), match[cell, cell].max()
    if best < 0.8 or 1 - within < 2 * (1 - best) + 0.01:
        return None
    down, across = np.array(np.unravel_index(match.argmax(), match.shape)) - cell.start - (scale - 1) / 2
    return float(down), float(across)
