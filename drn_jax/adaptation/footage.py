"""The user's LR pictures, from a folder or a video: a bounded sample, without bars or blank frames."""

import contextlib
import functools
import itertools
import logging
import pathlib
from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath

from drn_jax import storage, video
from drn_jax.data import layouts
from drn_jax.errors import UserError
from drn_jax.imaging import depth, resize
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


def _levels(pixels: np.ndarray, white: float) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else depth.to_255(depth.without_far(pixels, white), white)


def _frames(path: pathlib.Path, count: int) -> Iterator[np.ndarray]:
    reader = video.Reader(path)
    gap, due = reader.duration / count, 0.0
    seeking = gap > _SKIP_AFTER
    for frame in reader.frames_at((i + 0.5) * gap for i in range(count)) if seeking else reader.frames():
        if seeking or frame.time >= due:
            due += gap
            pixels = reader.rgb(frame)
            yield _levels(pixels, depth.peak(pixels.dtype))


def _is_same(folder: epath.PathLike, other: epath.PathLike | None) -> bool:
    return other is not None and storage.is_within(folder, other) and storage.is_within(other, folder)


def _sample(folder: epath.Path, count: int, exclude: epath.PathLike | None) -> list[epath.Path]:
    @functools.cache
    def is_a_runs(place: epath.Path) -> bool:
        """Whether it lies in a workdir, short of one that holds the whole source."""
        if storage.is_within(folder, place) or place == place.parent:
            return False
        return _is_same(place, exclude) or layouts.is_workdir(place) or is_a_runs(place.parent)

    if _is_same(folder, exclude):
        raise UserError(
            f"The run would write its figures among the pictures in {folder}. Name another --workdir."
        )
    paths = [path for part in layouts.parts(folder, pairing=False, skip=is_a_runs) for path in part.pictures]
    if not paths:
        raise UserError(f"{folder} holds no pictures. Name a folder of {', '.join(files.WRITABLE)} files.")
    return [paths[int(index)] for index in np.linspace(0, len(paths) - 1, min(count, len(paths))).round()]


def _pictures(paths: Sequence[epath.Path], stated: float | None) -> Iterator[np.ndarray]:
    @functools.cache
    def whites() -> dict[np.dtype, float]:
        found = []
        for path in paths:
            with contextlib.suppress(UserError):
                found.append(((pixels := files.read(path).colour).dtype, depth.white(pixels)))
        return depth.of_set(found)

    for path in paths:
        try:
            pixels = files.read(path).colour
        except UserError as error:
            if len(paths) == 1:
                raise
            _log.warning("Leaving out a picture: %s", error)
            continue
        depth.check(pixels, stated, path)
        known = stated or pixels.dtype == np.uint8
        yield _levels(pixels, depth.peak(pixels.dtype, stated) if known else whites()[pixels.dtype])


def read(
    source: str,
    count: int,
    smallest: int,
    exclude: epath.PathLike | None = None,
    *,
    white: float | None = None,
    channels: int = 3,
) -> list[np.ndarray]:
    """At most `count` pictures, spread evenly over the source, with sides of `smallest` or more.

    They are on the 0-255 scale: uint8, or float32 if they are deeper, with one `white` for all. They have
    the network's `channels`, but are RGB for a grey network too, as the estimator reads them.
    Pictures in the folder `exclude`, and in any run's workdir, are not read: a run makes some of its own.
    """
    path = epath.Path(source).expanduser()
    if path.is_dir():
        found = _pictures(_sample(path, count, exclude), white)
    elif not path.exists():
        raise UserError(f"There is no {source}. Name a folder of LR pictures, or a video.")
    elif path.suffix.lower() in files.SUFFIXES:
        found = _pictures([path], white)
    else:
        found = _frames(pathlib.Path(path), count)
    found = (
        resize.with_channels(x, 3 if channels == 1 else channels, f"A picture of {source}") for x in found
    )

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
