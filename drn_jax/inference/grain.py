"""Gives back what a network took from its input: all that the result lacks once it is shrunk again."""

import numpy as np

from drn_jax.imaging import depth, resize

_BAND, _MARGIN = 128, 4  # Input rows at a time, and those beyond that shrinking and enlarging reach.


def restore(lr: np.ndarray, sr: np.ndarray, share: float, white: float) -> None:
    """Adds share · bicubic(lr − shrink(sr)) to `sr`, in place. Both are [H, W, C], of one type."""
    scale, (height, width) = len(sr) // len(lr), lr.shape[:2]
    bands = [
        (top, max(top - _MARGIN, 0), min(top + _BAND + _MARGIN, height)) for top in range(0, height, _BAND)
    ]
    lacking = [
        (lr[start:stop] - resize.bicubic(sr[start * scale : stop * scale], stop - start, width)).astype(
            np.float32
        )
        for _, start, stop in bands
    ]
    for (top, start, stop), grain in zip(bands, lacking, strict=True):
        # Columns first, so that the larger pass is over whole rows.
        grain = resize.bicubic(share * grain.swapaxes(0, 1), width * scale, (stop - start) * scale).swapaxes(
            0, 1
        )
        out = sr[top * scale : (top + _BAND) * scale]
        levels = depth.to_255(out + grain[(top - start) * scale :][: len(out)], white)
        out[:] = depth.from_255(levels, white, sr.dtype)
