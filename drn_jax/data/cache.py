"""Decodes each picture once, into raw files on local disk that crops are read from."""

import concurrent.futures
import dataclasses
import functools
import hashlib
import math
import os
import pathlib
import shutil
from collections.abc import Sequence

import filelock
import numpy as np

from drn_jax import progress, storage
from drn_jax.data.sources import Entry
from drn_jax.errors import UserError
from drn_jax.imaging import resize

STRIP = 192  # Columns.


@dataclasses.dataclass(frozen=True)
class Level:
    """One size of one picture: bare uint8 RGB, in upright strips one after another.

    A crop is then a few short reads, however wide the picture is. Reading costs less than the page
    faults of a mapping, and memory does not grow with the pictures seen.
    """

    path: pathlib.Path
    shape: tuple[int, int, int]

    def is_ready(self) -> bool:
        return self.path.exists() and self.path.stat().st_size == math.prod(self.shape)

    def write(self, pixels: np.ndarray) -> None:
        strips = np.hsplit(pixels, range(STRIP, self.shape[1], STRIP))
        storage.write(self.path, b"".join(strip.tobytes() for strip in strips))

    def cut(self, top: int, left: int, bottom: int, right: int) -> np.ndarray:
        """`pixels()[top:bottom, left:right]`, for a box inside the picture."""
        (height, width, _), strips = self.shape, []
        with open(self.path, "rb", buffering=0) as file:
            for start in range(left // STRIP * STRIP, right, STRIP):
                strip = np.empty((bottom - top, min(STRIP, width - start), 3), np.uint8)
                file.seek(3 * (start * height + top * strip.shape[1]))
                if file.readinto(strip.data) != strip.size:
                    raise UserError(f"{self.path} was cut short during the run. Run the same command again.")
                strips.append(strip[:, max(left - start, 0) : right - start])
        return np.concatenate(strips, axis=1)

    def pixels(self) -> np.ndarray:
        return self.cut(0, 0, *self.shape[:2])


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def _version(entry: Entry) -> str:
    """Starts the names of files that are of this picture as it is now, and in today's layout."""
    return _digest(f"{entry.version} in strips of {STRIP}")


def _levels(entry: Entry, scale: int, root: pathlib.Path) -> list[Level]:
    """Coarsest first. The HR level keeps its full size, so that all scales share it."""
    folder, version = root / _digest(entry.place), _version(entry)
    height, width = entry.size
    levels = [Level(folder / f"{version}-hr", (height, width, 3))]
    for factor in (2**i for i in range(1, scale.bit_length())):
        lr = entry.shrunk.get(factor)
        origin = _digest(lr.place + lr.version) if lr else "bicubic"
        shape = (height // scale * scale // factor, width // scale * scale // factor, 3)
        levels.insert(0, Level(folder / f"{version}-{factor}of{scale}-{origin}", shape))
    return levels


def _fill(entry: Entry, levels: list[Level]) -> None:
    folder, scale = levels[0].path.parent, 2 ** (len(levels) - 1)
    folder.mkdir(exist_ok=True)
    with filelock.FileLock(folder / "lock"):  # Hosts that share the disk decode it once.
        version = _version(entry)
        for path in folder.iterdir():  # Older versions, and what a killed run left half written.
            if path.name != "lock" and not path.name.startswith(version):
                path.unlink()
        for i, level in enumerate(reversed(levels)):
            if level.is_ready():
                continue
            if i == 0:
                pixels = entry.read().rgb()
            elif lr := entry.shrunk.get(2**i):
                pixels = lr.read().rgb()[: level.shape[0], : level.shape[1]]
            else:
                pixels = resize.shrink(resize.crop_to_multiple(levels[-1].pixels(), scale), 2**i)
            level.write(pixels)


def pyramids(entries: Sequence[Entry], scale: int, folder: str = "") -> list[list[Level]]:
    """Each entry's pyramid, after making those that the cache lacks."""
    if storage.is_remote(folder):
        raise UserError(f"--config.data.cache must be on a local disk, not {folder}.")
    root = pathlib.Path(folder).expanduser() if folder else storage.cache_root() / "pictures"
    root.mkdir(parents=True, exist_ok=True)
    wanted = [_levels(entry, scale, root) for entry in entries]
    lacking = [sum(math.prod(x.shape) for x in levels if not x.is_ready()) for levels in wanted]
    if sum(lacking) > (free := shutil.disk_usage(root).free):
        raise UserError(
            f"The decoded pictures need {sum(lacking) / 1e9:.2f} GB in {root}, which has "
            f"{free / 1e9:.2f} GB free. Make room, or name another disk with --config.data.cache."
        )
    jobs = [functools.partial(_fill, e, w) for e, w, n in zip(entries, wanted, lacking, strict=True) if n]
    with concurrent.futures.ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        done = pool.map(lambda job: job(), jobs)
        for _ in progress.bar(done, "Decoding", "picture", total=len(jobs), delay=1):
            pass
    return wanted
