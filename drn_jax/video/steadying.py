"""Calms faint noise in video. In one frame it passes for detail, which a network sharpens into flicker.

A frame is averaged with the one before only where they differ as noise would. Nothing older counts, so
a resumed run needs no state.
"""

import numpy as np
import scipy

from drn_jax.imaging import depth

_SIDE = 9  # Of the neighbourhood that is judged.
# Mean squared changes, in grey levels. The networks see noise above σ 8 for what it is.
_FAINTEST, _STRONGEST = 0.25, 2 * 8**2


def _around(image: np.ndarray) -> np.ndarray:
    return scipy.ndimage.uniform_filter(image, _SIDE, axes=(0, 1))


def _moving(change: np.ndarray, scene: np.ndarray) -> np.ndarray:
    """The share of a grey `change` that a small shift of the scene explains."""
    slopes = (scipy.ndimage.correlate1d(scene, [-1, 0, 1], axis) for axis in (0, 1))
    explained = sum(_around(change * slope) ** 2 / (_around(slope**2) + 0.01) for slope in slopes)
    return explained / (_around(change**2) + 0.01)


def steadied(frame: np.ndarray, before: np.ndarray | None) -> np.ndarray:
    """Takes and gives [H, W, C] of unsigned integers."""
    if before is None or (before.shape, before.dtype) != (frame.shape, frame.dtype):
        return frame
    white = np.iinfo(frame.dtype).max
    now, then = (depth.to_levels(image, white) for image in (frame, before))
    change = now - then
    squared = np.square(change).mean(axis=-1)
    power = _around(squared)
    # Noise is all over a frame, but for bars and blown highlights. Far more change than that is a cut.
    if not _FAINTEST < np.quantile(power, 0.6) < 3 * _STRONGEST:
        return frame
    noise = min(np.quantile(power[power > _FAINTEST], 0.25), _STRONGEST)
    quiet = np.clip(3 - power / noise, 0, 1) * (squared < 12 * noise)
    still = np.clip(2 - _moving(change.mean(axis=-1), (now + then).mean(axis=-1)) / 0.15, 0, 1)
    fine = change - _around(change)  # Fades and changes of light are left as they are.
    calm = now - (quiet * still / 2)[..., None] * fine
    return np.clip(np.round(calm * (white / 255)), 0, white).astype(frame.dtype)  # Ties go to even.
