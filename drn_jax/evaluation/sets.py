"""Benchmark sets: their names, and each picture's LR and HR."""

import collections
import dataclasses
import functools
import os
from collections.abc import Sequence

import numpy as np
from etils import epath

from drn_jax import storage
from drn_jax.data import layouts, pairs, sources
from drn_jax.data.entries import Entry
from drn_jax.errors import UserError
from drn_jax.imaging import degradations, resize, scores


@dataclasses.dataclass(frozen=True)
class Example:
    set_name: str
    name: str  # The file's, without its suffix unless two files need it to differ.
    lr: np.ndarray
    hr: np.ndarray
    white: float = 255

    @property
    def pair(self) -> pairs.Pair:
        return pairs.Pair(self.lr, self.hr, self.white)


def _is_set(path: epath.Path) -> bool:
    return path.is_dir() and any(layouts.is_hr(child) and child.is_dir() for child in path.iterdir())


def find(folders: Sequence[str]) -> dict[str, epath.Path]:
    """Each set by name. `Set5/HR` is `Set5`, and a folder of such sets stands for all of them."""
    found: dict[str, epath.Path] = {}
    for folder in folders:
        root = epath.Path(folder).expanduser()
        if not root.is_dir():
            raise UserError(f"{folder} is not a folder. Name a folder of HR pictures.")
        root = root if storage.is_remote(root) else epath.Path(os.path.abspath(root))
        inner = sorted(path for path in root.iterdir() if not path.name.startswith(".") and _is_set(path))
        for path in [root] if _is_set(root) else inner or [root]:
            name = path.parent.name if layouts.HR.fullmatch(path.name) else path.name
            if name in found:
                raise UserError(f"{found[name]} and {path} are both called {name}. Rename one.")
            found[name] = path
    return found


def pictures(folder: epath.Path, scale: int, degradation: str | None) -> dict[str, Entry]:
    """A set's pictures by name. With no `degradation`, they have LR files if the set has pairs of its own."""
    found = sources.folder(
        folder, scale, "own" if degradation is None else "all" if degradation == "files" else "none"
    )
    stems = [os.path.splitext(entry.name)[0] for entry in found]
    counts, names = collections.Counter(stems), collections.Counter(entry.name for entry in found)
    if (twice := names.most_common(1)[0])[1] > 1:
        raise UserError(f"{folder} has several HR folders with a {twice[0]}. Name one of them.")
    return {e.name if counts[stem] > 1 else stem: e for stem, e in zip(stems, found, strict=True)}


def degraded(hr: np.ndarray, white: float, scale: int, degradation: str) -> np.ndarray:
    """The LR picture of a benchmark, in HR's type. JPEG holds only 8 bits."""
    make = degradations.BENCHMARK[degradation]
    make = functools.partial(pairs.through_rgb8, make) if degradation == "jpeg" else make
    return pairs.made(lambda levels: make(levels, scale), hr, white)


def check(entry: Entry, scale: int, degradation: str) -> None:
    if min(entry.size) // scale * scale < 2 * scale + scores.SSIM_WINDOW:
        raise UserError(f"{entry.place} is too small to score at ×{scale}. Leave it out.")
    if degradation == "files" and scale not in entry.shrunk:
        raise UserError(
            f"{entry.place} has no LR_bicubic/X{scale} file or other LR. Name a folder with one HR and one "
            "LR folder in it, or give --degradation=bicubic to have LR made."
        )
    pairs.read(entry, scale)


def pair(entry: Entry, scale: int, degradation: str) -> pairs.Pair:
    hr, given, white = pairs.read(entry, scale)
    hr = resize.crop_to_multiple(hr, scale)
    return pairs.Pair(
        given[scale] if degradation == "files" else degraded(hr, white, scale, degradation), hr, white
    )
