"""`Entry`, the encoded picture that every source lists, and work on many of them at once."""

import concurrent.futures
import dataclasses
import functools
import hashlib
import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import IO

import numpy as np
from etils import epath

from drn_jax import progress, storage
from drn_jax.errors import UserError
from drn_jax.imaging import depth
from drn_jax.imaging.io import files

_THREADS = min(16, os.process_cpu_count() or 1)


@dataclasses.dataclass(frozen=True)
class Entry:
    """One encoded picture."""

    name: str  # Within its source, so the same wherever the source is kept.
    place: str  # For messages, and its identity in the cache.
    version: str  # Changes when its bytes do.
    open: Callable[[], IO[bytes]]
    shrunk: Mapping[int, Entry] = dataclasses.field(default_factory=dict)  # LR files, by factor.
    known_size: tuple[int, int] | None = None
    own_lr: bool = False  # Its LR file is the user's own, and no degradation stands in for it.
    upright: bool = False  # Its crops are neither turned nor mirrored.
    white: float = 0  # As the user states it, for 16 bits and floats.
    # What a run's record may say of a file; see `manifest`.
    bands: int | None = None  # Only the first so many are read.
    eight_bits: bool = False  # It is rounded to them.
    trusted: bool = False  # Neither its range nor its LR files are checked.

    @functools.cached_property
    def size(self) -> tuple[int, int]:
        if self.known_size:
            return self.known_size
        with self.open() as stream:
            return files.size(stream, self.place)

    def read(self) -> files.Picture:
        with self.open() as stream:
            return files.decode(stream, self.place)

    def pixels(self) -> np.ndarray:
        """[H, W, C] of the file's own type, without alpha."""
        pixels = self.read().colour[..., : self.bands]
        if not self.trusted:
            depth.check(pixels, self.white, self.place)
        if not self.eight_bits:
            return pixels
        levels = depth.to_255(pixels, depth.peak(pixels.dtype, self.white))
        return depth.from_255(levels, 255, np.dtype(np.uint8))

    def stating(self, white: float | None) -> Entry:
        """With that white, for its LR files too."""
        shrunk = {factor: lr.stating(white) for factor, lr in self.shrunk.items()}
        return dataclasses.replace(self, white=white, shrunk=shrunk) if white else self


def signature(path: epath.PathLike) -> str:
    """Changes when a file's bytes do, without reading them all. It is empty if there is no file to read.

    Copying tools keep a file's size and time, but cannot keep the time of its last change of
    status. Where a disk has none, or a bucket counts whole seconds, a sample of the bytes tells.
    """
    try:
        if storage.is_remote(path):
            remote = epath.Path(path).stat()
            size, times = remote.length, f"{remote.mtime}"
        else:
            local = os.stat(path)
            size, times = local.st_size, f"{local.st_mtime_ns}-{local.st_ctime_ns}"
        with epath.Path(path).open("rb") as stream:
            stream.seek(size // 2)
            return f"{size}-{times}-{hashlib.sha256(stream.read(4096)).hexdigest()[:16]}"  # type: ignore[arg-type]
    except FileNotFoundError, PermissionError, IsADirectoryError:
        return ""


def from_file(path: epath.Path, name: str) -> Entry:
    place = os.fspath(path if storage.is_remote(path) else pathlib.Path(path).resolve())
    return Entry(name, place, signature(path), lambda: path.open("rb"))  # type: ignore[arg-type, return-value]


def each[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], label: str, threads: int = _THREADS
) -> list[Result]:
    """`work` on every picture. One that fails hides no other: a single error names them all at the end."""

    def attempt(item: Item) -> tuple:
        try:
            return work(item), None
        except (UserError, OSError) as error:
            if storage.is_full(error):
                raise
            return None, str(error)

    pool = concurrent.futures.ThreadPoolExecutor(threads)
    try:
        attempts = pool.map(attempt, items) if threads > 1 else map(attempt, items)
        done = list(progress.bar(attempts, label, "picture", total=len(items), delay=1, leave=False))
    finally:
        pool.shutdown(cancel_futures=True)
    if problems := [problem for _, problem in done if problem]:
        listed = "\n  ".join(dict.fromkeys(problems))
        raise UserError(f"{len(problems)} of {len(items)} pictures cannot be used:\n  {listed}")
    return [result for result, _ in done]
