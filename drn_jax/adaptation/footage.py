"""The user's LR pictures, from a folder or a video: a bounded sample, without bars or blank frames."""

import contextlib
import functools
import itertools
import logging
import pathlib
from collections.abc import Iterator

import numpy as np
from etils import epath

from drn_jax import storage, video
from drn_jax.data import sources
from drn_jax.errors import UserError
from drn_jax.imaging.io import files

_log = logging.getLogger(__name__)
_LARGEST_SIDE = 512  # Of the part of a picture that is kept.
_BLACK, _FLAT = 24, 3  # A bar's highest mean and standard deviation, in grey levels.
_BAR_EDGE = 2  # Lines beside a bar, which its edge has blurred into.
_SKIP_AFTER = 20  # Seconds between samples, past which the frames between them are not decoded.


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
    gap, due = reader.duration / count, 0.0
    if gap > _SKIP_AFTER:
        frames = reader.frames_at((i + 0.5) * gap for i in range(count))
        yield from (files.Picture(reader.rgb(frame)).rgb() for frame in frames)
        return
    for frame in reader.frames():
        if frame.time >= due:
            due += gap
            yield files.Picture(reader.rgb(frame)).rgb()


def _is_same(folder: epath.PathLike, other: epath.PathLike | None) -> bool:
    return other is not None and storage.is_within(folder, other) and storage.is_within(other, folder)


def _is_workdir(folder: epath.Path) -> bool:
    with contextlib.suppress(OSError):
        return b'"format_version"' in (folder / "config.json").read_bytes()
    return False


def _pictures(folder: epath.Path, count: int, exclude: epath.PathLike | None) -> Iterator[np.ndarray]:
    @functools.cache
    def is_a_runs(place: epath.Path) -> bool:
        """Whether it lies in a workdir, short of one that holds the whole source."""
        if storage.is_within(folder, place) or place == place.parent:
            return False
        return _is_same(place, exclude) or _is_workdir(place) or is_a_runs(place.parent)

    if _is_same(folder, exclude):
        raise UserError(
            f"The run would write its figures among the pictures in {folder}. Name another --workdir."
        )
    entries = [entry for entry in sources.folder(folder) if not is_a_runs(epath.Path(entry.place).parent)]
    for index in np.linspace(0, len(entries) - 1, min(count, len(entries))).round():
        try:
            yield entries[int(index)].read().rgb()
        except UserError as error:
            _log.warning("Leaving out a picture: %s", error)


def read(source: str, count: int, smallest: int, exclude: epath.PathLike | None = None) -> list[np.ndarray]:
    """At most `count` uint8 RGB pictures, spread evenly over the source, with sides of `smallest` or more.

    Pictures in the folder `exclude`, and in any run's workdir, are not read: a run makes some of its own.
    """
    path = epath.Path(source).expanduser()
    if path.is_dir():
        found = _pictures(path, count, exclude)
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
