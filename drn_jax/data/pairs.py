"""An HR picture with its LR one: read at their own depth, checked to belong together, and scored."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from drn_jax.data import likeness
from drn_jax.data.entries import Entry
from drn_jax.errors import UserError
from drn_jax.imaging import depth, resize, scores

# Of one picture's (sr, hr): whole float32 [H, W, C] arrays on the 0-255 scale.
Metrics = Mapping[str, Callable[[np.ndarray, np.ndarray], float]]
_OTHER_RANGE = 3  # Times as bright. Ranges differ by two bits or more.


class Pair(NamedTuple):
    """Of one type, uint8, uint16 or float32, and one number of channels. See `depth` for the range."""

    lr: np.ndarray
    hr: np.ndarray
    white: float = 255
    peak: float = 255

    @classmethod
    def degraded(
        cls, hr: np.ndarray, degrade: Callable[[np.ndarray], np.ndarray], white: float, peak: float
    ) -> Pair:
        """With the LR picture that `degrade` makes of `hr` on the 0-255 scale."""
        return cls(depth.held(depth.on_255(degrade, hr, white), hr, white), hr, white, peak)

    @property
    def scale(self) -> int:
        return len(self.hr) // len(self.lr)

    def bicubic(self) -> np.ndarray:
        return depth.on_255(lambda lr: resize.enlarge(lr, self.scale), self.lr, self.white)

    def scores(self, sr: np.ndarray, metrics: Metrics | None = None) -> dict[str, float]:
        """By name: psnr, ssim and each of the `metrics`."""
        sr = depth.held(sr, self.hr, self.white)
        found = {f.__name__: f(sr, self.hr, self.scale, self.peak) for f in (scores.psnr, scores.ssim)}
        for name, metric in (metrics or {}).items():
            value = metric(*(depth.to_255(x, self.peak) for x in (sr, self.hr)))
            if np.size(value) != 1 or np.asarray(value).dtype == object:
                raise UserError(f"The metric {name} must give one number for a picture, not {value!r:.60}.")
            found[name] = float(np.asarray(value).item())
        return found


def is_blank(hr: np.ndarray, scale: int, white: float) -> bool:
    """What is scored of it varies by under half a grey level, so that any method scores 55 to 100 dB."""
    inner = depth.without_far(hr[scale:-scale, scale:-scale], white)
    return bool(scores.planes(inner, 0, white).std(axis=(0, 1)).max() < 0.5)


def converted(pixels: np.ndarray, stated: float | None, dtype: np.dtype, peak: float) -> np.ndarray:
    """In another type, whose `peak` takes the place of theirs."""
    if pixels.dtype == dtype:
        return pixels
    return depth.from_255(depth.to_255(pixels, depth.peak(pixels.dtype, stated)), peak, dtype)


def comparable(pixels: np.ndarray, stated: float | None) -> np.ndarray:
    """Grey, with its peak at 255, and without far values."""
    usual = depth.without_far(pixels, depth.white(pixels, stated))
    return likeness.grey(depth.to_255(usual, depth.peak(pixels.dtype, stated)))


def check_together(
    other: np.ndarray, hr: np.ndarray, stated: float | None, name: str, hr_name: str, scene: bool = True
) -> None:
    """Refuses a picture that is not on `hr`'s range or, if asked, not of its `scene` or in line with it."""
    ours, theirs = comparable(other, stated), comparable(hr, stated)
    gain = 1 if other.dtype == hr.dtype == np.uint8 else likeness.gain(ours, theirs)
    if not 1 / _OTHER_RANGE < gain < _OTHER_RANGE:
        remedy = f"State the deeper one's with {depth.FLAG}, or save" if other.dtype != hr.dtype else "Save"
        raise UserError(
            f"{name} is {max(gain, 1 / gain):.0f} times {'darker' if gain < 1 else 'brighter'} than "
            f"{hr_name}, so white lies elsewhere in it. {remedy} both with one range, "
            "as --white then states it."
        )
    if not scene:
        return
    seen = depth.peak(hr.dtype, stated) / depth.white(hr, stated)
    ours, theirs = ours * seen, theirs * seen
    if not likeness.same_scene(ours, theirs):
        raise UserError(
            f"{name} and {hr_name} show different pictures, or one is turned. Mend the pair, or remove both."
        )
    if len(other) < len(hr) and (shift := likeness.shift(ours, theirs)):
        raise UserError(
            f"{name} is out of line with {hr_name}, by about {shift[1]:g} HR pixels across and {shift[0]:g} "
            "down. Align the pair, or remove both."
        )


def _check_sizes(entry: Entry) -> None:
    for factor, lr in entry.shrunk.items():
        if any(abs(small * factor - big) >= factor for small, big in zip(lr.size, entry.size, strict=True)):
            raise UserError(
                f"{lr.place} is {lr.size[1]}×{lr.size[0]}, which is not 1/{factor} of {entry.place} "
                f"({entry.size[1]}×{entry.size[0]}). Check the scale, or make the LR file again."
            )


def read(
    entry: Entry, scale: int, channels: int | None = None, check: bool = True
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """The whole HR picture, and by factor its LR files, in its type and fit to its multiple of `scale`."""
    _check_sizes(entry)
    hr = entry.pixels()
    hr = resize.with_channels(hr, channels or hr.shape[2], entry.place)
    whole, given = resize.crop_to_multiple(hr, scale), {}
    for factor, file in entry.shrunk.items():
        lr = file.pixels()[: len(whole) // factor, : whole.shape[1] // factor]
        in_type = converted(lr, file.white, hr.dtype, depth.peak(hr.dtype, entry.white))
        given[factor] = resize.with_channels(in_type, hr.shape[2], file.place)
        if check and not entry.trusted:
            check_together(lr, whole, entry.white, file.place, entry.place)
    return hr, given
