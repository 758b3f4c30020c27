"""Decodes each picture once, into raw files on local disk that crops are read from.

A picture has a folder. Each size of it is a file named by its digest, and a record lists the files
of one pyramid, with the signatures that they and their sources had. It serves while all of those hold.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
import os
import pathlib
from collections.abc import Sequence
from typing import Any

import filelock
import numpy as np

from drn_jax import storage
from drn_jax.data import disk, entries, pairs
from drn_jax.data.entries import Entry
from drn_jax.errors import UserError
from drn_jax.imaging import depth, pyramid, resize

STRIP = 192  # Columns.


@dataclasses.dataclass(frozen=True)
class Level:
    """One size of one picture: its bare pixels, in upright strips one after another.

    A crop is then a few short reads, however wide the picture is. Reading costs less than the page
    faults of a mapping, and memory does not grow with the pictures seen.
    """

    path: pathlib.Path
    shape: tuple[int, ...]
    dtype: str = "uint8"
    white: float = (
        255  # As `depth` has it. The cache keeps the picture's own, and `pyramids` gives the set's.
    )
    own: bool = False  # It is the user's own LR picture.
    # The cache does not keep the rest.
    upright: bool = False  # As its entry says.
    peak: float = 255
    factor: int = 1  # How many times smaller than HR it is.

    @property
    def digest(self) -> str:
        return self.path.name

    @classmethod
    def write(cls, folder: pathlib.Path, pixels: np.ndarray, white: float = 255, own: bool = False) -> Level:
        """A file that is right already stays as it is, since other pyramids may share it."""
        data = b"".join(strip.tobytes() for strip in np.hsplit(pixels, range(STRIP, pixels.shape[1], STRIP)))
        path = folder / hashlib.sha256(data).hexdigest()[:24]
        if not (path.exists() and path.read_bytes() == data):
            storage.write(path, data)
        return cls(path, pixels.shape, pixels.dtype.name, white, own)

    def cut(self, top: int, left: int, bottom: int, right: int) -> np.ndarray:
        """`pixels()[top:bottom, left:right]`, for a box inside the picture."""
        (height, width, channels), strips = self.shape, []
        try:
            with open(self.path, "rb", buffering=0) as file:
                for start in range(left // STRIP * STRIP, right, STRIP):
                    strip = np.empty((bottom - top, min(STRIP, width - start), channels), self.dtype)
                    file.seek(strip.itemsize * channels * (start * height + top * strip.shape[1]))
                    if file.readinto(strip.data) != strip.nbytes:
                        raise EOFError
                    strips.append(strip[:, max(left - start, 0) : right - start])
        except EOFError, FileNotFoundError:
            raise UserError(
                f"{self.path} was cut short or removed during the run. Run the same command again."
            ) from None
        return np.concatenate(strips, axis=1)

    def pixels(self) -> np.ndarray:
        return self.cut(0, 0, *self.shape[:2])


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


def _read(record: pathlib.Path, entry: Entry) -> dict[str, Any] | None:
    """A record, if it is whole and is of this picture as it is now."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        found = json.loads(record.read_bytes())
        if found.pop("check") == digest(found) and found["version"] == entry.version:
            return found
    return None


@dataclasses.dataclass(frozen=True)
class _Cache:
    root: pathlib.Path
    scale: int
    channels: int

    def _record(self, entry: Entry) -> pathlib.Path:
        files = [(n, x.place, x.white, x.bands, x.eight_bits) for n, x in {1: entry, **entry.shrunk}.items()]
        kind = STRIP, self.scale, self.channels, files, entry.own_lr, entry.trusted
        return self.root / digest(entry.place) / f"{digest(kind)}.json"

    def find(self, entry: Entry) -> list[Level] | None:
        record = self._record(entry)
        if not (found := _read(record, entry)) or found["lr"] != [lr.version for lr in entry.shrunk.values()]:
            return None
        levels = [
            Level(record.with_name(name), tuple(shape), *rest) for name, shape, *rest in found["levels"]
        ]
        return levels if [entries.signature(level.path) for level in levels] == found["signatures"] else None

    def _decode(self, entry: Entry, folder: pathlib.Path) -> list[Level]:
        """Coarsest first. The HR level keeps its full size, so that all scales share it."""
        hr, given = pairs.read(entry, self.scale, self.channels)
        white = max(depth.white(x, entry.white) for x in (hr, *given.values()))
        whole, levels = resize.crop_to_multiple(hr, self.scale), [Level.write(folder, hr, white)]
        for factor in pyramid.reductions(self.scale)[-2::-1]:
            if factor not in given:
                given[factor] = depth.on_255(functools.partial(resize.shrink, factor=factor), whole, white)
            levels.insert(0, Level.write(folder, given[factor], white, entry.own_lr and factor == self.scale))
        return levels

    def fill(self, entry: Entry) -> list[Level]:
        record = self._record(entry)
        record.parent.mkdir(exist_ok=True)
        with filelock.FileLock(record.with_name("lock")):  # Hosts that share the disk decode it once.
            if levels := self.find(entry):
                return levels
            levels = self._decode(entry, record.parent)
            fields = {
                "version": entry.version,
                "lr": [lr.version for lr in entry.shrunk.values()],
                "levels": [[x.digest, list(x.shape), x.dtype, x.white, x.own] for x in levels],
                "signatures": [entries.signature(level.path) for level in levels],
            }
            storage.write(record, json.dumps(fields | {"check": digest(fields)}).encode())
            _tidy(record.parent, entry)
        return levels


def _tidy(folder: pathlib.Path, entry: Entry) -> None:
    """Removes older versions, and what a killed run left half written."""
    wanted = {"lock"}
    for record in folder.glob("*.json"):
        if found := _read(record, entry):
            wanted |= {record.name, *(level[0] for level in found["levels"])}
    for name in set(os.listdir(folder)) - wanted:
        (folder / name).unlink()


def size(entry: Entry) -> tuple[int, int] | None:
    """None for a file that cannot be read, which `pyramids` will name along with all others."""
    with contextlib.suppress(UserError, OSError):
        return entry.size
    return None


def root(folder: str = "") -> pathlib.Path:
    """What `data.cache` names."""
    if storage.is_remote(folder):
        raise UserError(f"--config.data.cache must be on a local disk, not {folder}.")
    return pathlib.Path(folder).expanduser() if folder else storage.cache_root() / "pictures"


def decoded(pictures: Sequence[Entry], scale: int, folder: str = "", channels: int = 3) -> list[list[Level]]:
    """Each entry's pyramid, after making those that the cache lacks. They are not yet `as_set`."""
    cache = _Cache(root(folder), scale, channels)
    cache.root.mkdir(parents=True, exist_ok=True)
    found = entries.each(cache.find, pictures, "Checking")
    # At least: pictures that are decoded again take their old room, and deep ones take more.
    new = [entry for entry in pictures if not (cache.root / digest(entry.place)).exists()]
    needed = sum(math.prod(size(entry) or (0,)) for entry in new) * channels * 4 / 3
    disk.check_room(cache.root, needed, "the decoded pictures", "--config.data.cache")
    return entries.each(lambda i: found[i] or cache.fill(pictures[i]), range(len(pictures)), "Decoding")


def as_set(
    pictures: Sequence[Entry], made: list[list[Level]], scale: int, part_of: Sequence[Sequence[Level]] = ()
) -> list[list[Level]]:
    """With one white, unless an entry states its own. The set also holds the pyramids `part_of`."""
    whites = depth.of_set((levels[0].dtype, levels[0].white) for levels in (*made, *part_of))

    def finished(level: Level, entry: Entry, factor: int) -> Level:
        peak = depth.peak(dtype := np.dtype(level.dtype), entry.white)
        white = peak if entry.white else whites[dtype]
        return dataclasses.replace(level, white=white, peak=peak, upright=entry.upright, factor=factor)

    return [
        [finished(level, entry, n) for level, n in zip(levels, pyramid.reductions(scale), strict=True)]
        for entry, levels in zip(pictures, made, strict=True)
    ]


def pyramids(pictures: Sequence[Entry], scale: int, folder: str = "", channels: int = 3) -> list[list[Level]]:
    return as_set(pictures, decoded(pictures, scale, folder, channels), scale)
