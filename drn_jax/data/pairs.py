"""An HR picture with its LR one: matched by name, read at their own depth, and checked to be of one scene."""

import collections
import dataclasses
import logging
import math
import posixpath
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from drn_jax.data import entries, layouts
from drn_jax.data.entries import Entry
from drn_jax.errors import UserError
from drn_jax.imaging import depth, resize, scores
from drn_jax.imaging.io import files

_log = logging.getLogger(__name__)
_THUMBNAILS = (48, 24, 12, 6)  # Sides. The small ones see past noise, blur and a shift.
_NOISE = 24  # Grey levels of it in an LR pixel that are no sign of another scene.


class Pair(NamedTuple):
    """Of one type, uint8, uint16 or float32, and one number of channels."""

    lr: np.ndarray
    hr: np.ndarray
    white: float  # The value, in both, that a network sees as 255.

    @property
    def scale(self) -> int:
        return len(self.hr) // len(self.lr)

    def bicubic(self) -> np.ndarray:
        return made(lambda lr: resize.enlarge(lr, self.scale), self.lr, self.white)

    def scores(self, sr: np.ndarray) -> tuple[float, float]:
        """PSNR and SSIM."""
        return scores.psnr(sr, self.hr, self.scale, self.white), scores.ssim(
            sr, self.hr, self.scale, self.white
        )


def _keys(name: str, factor: int) -> tuple[str, ...]:
    """What a file may be known by, closest first. `a_HR.tif`, `a_LR4.png` and `ax4.png` all end as `a`."""
    stem = posixpath.splitext(name)[0]
    bare = re.sub(
        f"(?:{layouts.HR.pattern}|{layouts.LR.pattern})(?:{factor}$)?", "", stem, flags=re.IGNORECASE
    )
    return name, stem, re.sub("[ _-]", "", re.sub(rf"x{factor}[a-z]?[ _-]*$", "", bare.lower()))


def match(
    pictures: Sequence[Entry], names: Sequence[str], folder: epath.Path, factor: int, own: bool
) -> list[Entry]:
    """The pictures, each with the file below `folder` that has its name as its LR at `factor`."""
    found, known = files.find(folder), collections.defaultdict(list)
    for path in found:
        for rank, key in enumerate(_keys(path.relative_to(folder).as_posix(), factor)):
            known[rank, key].append(path)

    def partner(name: str) -> epath.Path:
        keys = _keys(name, factor)
        paths = next(filter(None, map(known.get, [(1, f"{keys[1]}x{factor}"), *enumerate(keys)])), [])
        if len(paths) != 1:
            remedy = "Give it one, of its own name" + ", or remove that folder to have LR made" * (not own)
            raise UserError(f"{name} has {len(paths) or 'no'} LR files in {folder}. {remedy}.")
        return paths[0]

    partners = entries.each(partner, names, "Pairing", threads=1)
    if spare := sorted(set(found) - set(partners)):
        _log.warning("%d file(s) of %s, such as %s, have no HR picture.", len(spare), folder, spare[0].name)
    shrunk = entries.each(lambda path: entries.from_file(path, path.name), partners, "Listing")
    return [
        dataclasses.replace(hr, shrunk={**hr.shrunk, factor: lr}, own_lr=own)
        for hr, lr in zip(pictures, shrunk, strict=True)
    ]


def _white_beside(pixels: np.ndarray, other: np.ndarray, white: float) -> float:
    """Where white lies in `pixels`, to the nearest bit, if they are as bright as `other` with its `white`."""
    ours, theirs = (float(np.abs(x).mean(dtype=np.float64)) for x in (pixels, other))
    if pixels.dtype == np.uint8 or not (ours and theirs):
        return depth.white(pixels)
    top = 2.0 ** round(math.log2(white * ours / theirs))
    return top - 1 if top >= 256 else top


def converted(pixels: np.ndarray, hr: np.ndarray, white: float) -> np.ndarray:
    """A picture of the same scene as `hr`, in its type."""
    if pixels.dtype == hr.dtype:
        return pixels
    return depth.from_levels(depth.to_levels(pixels, _white_beside(pixels, hr, white)), white, hr.dtype)


def made(make: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray, white: float) -> np.ndarray:
    """For pixels of any depth, `make`, which takes and gives uint8 or float32 on the 0-255 scale."""
    if pixels.dtype == np.uint8:
        return make(pixels)
    return depth.from_levels(make(depth.to_levels(pixels, white)), white, pixels.dtype)


def through_rgb8(degrade: Callable[..., np.ndarray], hr: np.ndarray, *arguments: object) -> np.ndarray:
    """For grey and float32 pictures too, a degradation that knows only uint8 RGB, as codecs do."""
    if hr.shape[2] not in (1, 3):
        raise UserError(f"This degradation knows only RGB and grey, not {hr.shape[2]} bands. Use bicubic.")
    lr = degrade(resize.with_channels(hr if hr.dtype == np.uint8 else resize.to_uint8(hr), 3), *arguments)
    return resize.with_channels(lr.astype(hr.dtype, copy=False), hr.shape[2])


def _edges(image: np.ndarray) -> np.ndarray:
    return np.concatenate([(step := np.diff(image, axis=axis).ravel()) - step.mean() for axis in (0, 1)])


def alike(pair: Pair) -> bool:
    """Whether both show one scene: their thumbnails have the same edges, or are nearly equal."""
    size = [min(length, 4 * _THUMBNAILS[0]) for length in pair.lr.shape[:2]]
    both = [resize.bicubic(x, *size).mean(axis=2, keepdims=True) * 255 / pair.white for x in pair[:2]]
    for side in (side for side in _THUMBNAILS[:-1] if side <= min(size)):
        ours, theirs = (_edges(resize.bicubic(x, side, side)) for x in both)
        if np.mean(ours * theirs) >= 0.5 * ours.std() * theirs.std() > 0:
            return True
    lr, hr = (resize.bicubic(x, _THUMBNAILS[-1], _THUMBNAILS[-1]) for x in both)
    allowed = 0.4 * hr.std() + _NOISE * _THUMBNAILS[-1] / min(size)
    return min(size) < _THUMBNAILS[-2] or hr.std() < allowed or np.sqrt(np.mean((lr - hr) ** 2)) < allowed


def check_sizes(entry: Entry) -> None:
    for factor, lr in entry.shrunk.items():
        if any(abs(small * factor - big) >= factor for small, big in zip(lr.size, entry.size, strict=True)):
            raise UserError(
                f"{lr.place} is {lr.size[1]}×{lr.size[0]}, which is not 1/{factor} of {entry.place} "
                f"({entry.size[1]}×{entry.size[0]}). Check the scale, or make the LR file again."
            )


def read(
    entry: Entry, scale: int, channels: int | None = None, eight_bits: bool = False
) -> tuple[np.ndarray, dict[int, np.ndarray], float]:
    """The whole HR picture, its LR files by factor, and the white that they share.

    The LR pictures fit HR cut to a multiple of `scale`. `eight_bits` is how version 0.2 read them.
    """
    check_sizes(entry)
    hr, *shrunk = (x.read().rgb() if eight_bits else x.read().colour for x in (entry, *entry.shrunk.values()))
    given = dict(zip(entry.shrunk, shrunk, strict=True))
    whites = [
        depth.white(lr) if lr.dtype == hr.dtype else _white_beside(hr, lr, depth.white(lr))
        for lr in given.values()
    ]
    white, hr = (
        max([depth.white(hr), *whites]),
        resize.with_channels(hr, channels or hr.shape[2], entry.place),
    )
    whole = resize.crop_to_multiple(hr, scale)
    for factor, lr in given.items():
        lr = converted(lr[: len(whole) // factor, : whole.shape[1] // factor], hr, white)
        given[factor] = resize.with_channels(lr, hr.shape[2], entry.shrunk[factor].place)
        if not eight_bits and not alike(Pair(given[factor], whole, white)):
            raise UserError(
                f"{entry.shrunk[factor].place} and {entry.place} show different pictures, or one is turned. "
                "Mend the pair, or remove both."
            )
    return hr, given, white
