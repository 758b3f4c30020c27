"""The user's LR pictures, from a folder or a video: a bounded sample, without bars or blank frames."""

import contextlib
import itertools
import logging
import pathlib
from collections.abc import Iterator

import numpy as np
from etils import epath

from drn_jax.data import sources
from drn_jax.errors import UserError
from drn_jax.imaging import files, video

_log = logging.getLogger(__name__)
_LARGEST_SIDE = 512  # Of the part of a picture that is kept.
_BLACK, _FLAT = 24, 3  # A bar's highest mean and standard deviation, in grey levels.
_BAR_EDGE = 2  # Lines beside a bar, which its edge has blurred into.
_SEEK_AFTER = 20  # Seconds between samples, past which seeking beats decoding.


def without_bars(picture: np.ndarray) -> np.ndarray:
    for _ in range(2):
        lines = picture.reshape(len(picture), -1)
        (lit,) = np.nonzero((lines.mean(axis=1) > _BLACK) | (lines.std(axis=1) > _FLAT))
        if not len(lit):
            return picture[:0]
        start, stop = lit[0], lit[-1] + 1
        start, stop = start + _BAR_EDGE * (start > 1), stop - _BAR_EDGE * (stop < len(lines) - 1)
        if start >= stop:
            return picture[:0]
        picture = picture[start:stop].swapaxes(0, 1)
    return picture


def _frames(path: pathlib.Path, count: int) -> Iterator[np.ndarray]:
    reader = video.Reader(path)
    gap, due = (reader.duration or float(reader.count() / reader.rate)) / count, 0.0
    if gap > _SEEK_AFTER:
        for i in range(count):
            with contextlib.closing(reader.frames((i + 0.5) * gap)) as frames:
                yield from (files.Picture(reader.rgb(frame)).rgb() for frame in itertools.islice(frames, 1))
        return
    for frame in reader.frames():
        if frame.time >= due:
            due += gap
            yield files.Picture(reader.rgb(frame)).rgb()


def _pictures(folder: epath.Path, count: int) -> Iterator[np.ndarray]:
    entries = sources.folder(folder)
    for index in np.linspace(0, len(entries) - 1, min(count, len(entries))).round():
        try:
            yield entries[int(index)].read().rgb()
        except UserError as error:
            _log.warning("Leaving out a picture: %s", error)


def read(source: str, count: int, smallest: int) -> list[np.ndarray]:
    """At most `count` uint8 RGB pictures, spread evenly over the source, with sides of `smallest` or more."""
    path = epath.Path(source).expanduser()
    if path.is_dir():
        found = _pictures(path, count)
    elif not path.exists():
        raise UserError(f"There is no {source}. Name a folder of LR pictures, or a video.")
    elif path.suffix.lower() in files.SUFFIXES:
        found = iter([files.read(path).rgb()])
    else:
        found = _frames(pathlib.Path(path), count)

    kept, blank, small, rng = [], 0, 0, np.random.default_rng(0)
    for picture in map(without_bars, itertools.islice(found, count)):
        if not picture.size or picture.std(axis=(0, 1)).max() <= _FLAT:
            blank += 1
        elif min(picture.shape[:2]) < smallest:
            small += 1
        else:
            top, left = rng.integers(np.maximum(np.array(picture.shape[:2]) - _LARGEST_SIDE, 0) + 1)
            kept.append(picture[top : top + _LARGEST_SIDE, left : left + _LARGEST_SIDE].copy())
    left_out = f"{blank} blank and {small} smaller than {smallest}×{smallest}"
    if not kept:
        raise UserError(
            f"{source} has no usable picture ({left_out}). Name larger ones, or lower --config.crop."
        )
    _log.info(
        "Adapting to %d picture(s) of %s%s.",
        len(kept),
        source,
        f", leaving out {left_out}" * bool(blank + small),
    )
    return kept
