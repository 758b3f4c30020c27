"""Benchmark sets: their names, their range, and each picture's LR and HR."""

import collections
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from drn_jax import storage
from drn_jax.data import benchmarks, copies, entries, layouts, pairs, sources
from drn_jax.data.entries import Entry
from drn_jax.errors import UserError
from drn_jax.imaging import catalogue, depth, resize, scores
from drn_jax.imaging.io import files

_log = logging.getLogger(__name__)


class Example(NamedTuple):
    set_name: str
    name: str  # The file's, without its suffix unless two files need it to differ.
    lr: np.ndarray
    hr: np.ndarray
    white: float = 255
    peak: float = 255
    bands: int = 3  # Its set's. Those of a grey picture among RGB ones are 3.

    @property
    def pair(self) -> pairs.Pair:
        return pairs.Pair(self.lr, self.hr, self.white, self.peak)


def _is_set(path: epath.Path) -> bool:
    return path.is_dir() and any(layouts.is_hr(child) and child.is_dir() for child in path.iterdir())


def _within(source: str) -> list[str]:
    """A folder of sets that each have an HR folder stands for all of them."""
    if not sources.is_folder(source):
        return [source]
    root = epath.Path(source).expanduser()
    if not root.is_dir():
        raise UserError(
            f"{source} is not a folder. Name a folder of HR pictures, or one of {', '.join(benchmarks.SETS)}."
        )
    root = root if storage.is_remote(root) else epath.Path(os.path.abspath(root))
    inner = sorted(path for path in root.iterdir() if not path.name.startswith(".") and _is_set(path))
    if _is_set(root) or not inner:
        return [os.fspath(root)]
    if others := files.find(root, choose=lambda children: [path for path in children if path not in inner]):
        names = ", ".join(dict.fromkeys(path.relative_to(root).parts[0] for path in others))
        _log.warning("Not scored, since they have no HR folder: %s. Name them to score them.", names)
    return list(map(os.fspath, inner))


def find(named: Sequence[str]) -> dict[str, str]:
    """Each set's source, by the set's name."""
    found: dict[str, str] = {}
    for source in (source for name in named for source in _within(name)):
        if (name := sources.label(source)) in found:
            raise UserError(f"{found[name]} and {source} are both called {name}. Rename one.")
        found[name] = source
    return found


def pictures(source: epath.PathLike, scale: int, degradation: str | None) -> dict[str, Entry]:
    """A set's pictures by name. With no `degradation`, they have LR files if the set has pairs of its own."""
    use: sources.Use = "own" if degradation is None else "all" if degradation == "files" else "none"
    found = sources.one(os.fspath(source), scale, use=use)
    stems = [os.path.splitext(entry.name)[0] for entry in found]
    counts, names = collections.Counter(stems), collections.Counter(entry.name for entry in found)
    if (twice := names.most_common(1)[0])[1] > 1:
        raise UserError(f"{source} has several HR folders with a {twice[0]}. Name one of them.")
    return {e.name if counts[stem] > 1 else stem: e for stem, e in zip(stems, found, strict=True)}


def pair(
    entry: Entry, scale: int, degradation: str, whites: Mapping[np.dtype, float] | None = None
) -> pairs.Pair:
    """`whites` are its set's, by type."""
    hr, given = pairs.read(entry, scale, check=False)
    white, peak = (
        whites[hr.dtype] if whites else depth.white(hr, entry.white),
        depth.peak(hr.dtype, entry.white),
    )
    hr = resize.crop_to_multiple(hr, scale)
    if not hr.size:
        raise UserError(f"{entry.place} is smaller than {scale}×{scale}. Leave it out.")
    if degradation == "files":
        return pairs.Pair(given[scale], hr, white, peak)
    return pairs.Pair.degraded(hr, lambda x: catalogue.benchmark(degradation)(x, scale), white, peak)


def needs_tiff(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind == "f" or pixels.shape[2] not in (1, 3)


@dataclasses.dataclass(frozen=True)
class Checked:
    """A set that can be scored at one scale."""

    name: str
    scale: int
    degradation: str
    pictures: dict[str, Entry]
    blank: list[str]  # Those of them that are not scored.
    whites: dict[np.dtype, float]
    stated: float | None
    bands: int

    def example(self, name: str) -> Example:
        found = pair(self.pictures[name], self.scale, self.degradation, self.whites)
        return Example(self.name, name, *found, self.bands)


class _Seen(NamedTuple):
    dtype: np.dtype
    white: float
    bands: int
    blank: bool


def _look(entry: Entry, scale: int, degradation: str) -> _Seen:
    if min(entry.size) // scale * scale < 2 * scale + scores.SSIM_WINDOW:
        raise UserError(f"{entry.place} is too small to score at ×{scale}. Leave it out.")
    if degradation == "files" and scale not in entry.shrunk:
        raise UserError(
            f"{entry.place} has no LR_bicubic/X{scale} file or other LR. Name a folder with one HR and one "
            "LR folder in it, or give --degradation=bicubic to have LR made."
        )
    hr, given = pairs.read(entry, scale)
    if degradation != "files":
        catalogue.benchmark(degradation).check(hr.shape[2])
    white = max(depth.white(x, entry.white) for x in (hr, *given.values()))
    return _Seen(
        hr.dtype, white, hr.shape[2], pairs.is_blank(resize.crop_to_multiple(hr, scale), scale, white)
    )


def checked(name: str, source: str, scale: int, degradation: str | None, white: float | None) -> Checked:
    """Reads every picture once, so that all faults are named before any time goes into scoring."""
    found = {key: entry.stating(white) for key, entry in pictures(source, scale, degradation).items()}
    if sources.is_folder(source):
        copies.check(list(found.values()), source)
    kind = degradation or ("files" if any(entry.own_lr for entry in found.values()) else "bicubic")
    seen = entries.each(lambda entry: _look(entry, scale, kind), list(found.values()), "Checking")

    if len(bands := {one.bands for one in seen}) > 1 and bands != {1, 3}:
        counts = " and ".join(map(str, sorted(bands)))
        raise UserError(f"{source} has pictures of {counts} bands, whose scores differ in kind. Split it.")
    blank = [key for key, one in zip(found, seen, strict=True) if one.blank]
    if len(blank) == len(found):
        raise UserError(f"All pictures of {source} are blank. Name others, or check {depth.FLAG}.")
    if blank:
        _log.warning("Left out of %s's scores, since they are blank: %s.", name, ", ".join(blank))
    whites = depth.of_set((one.dtype, one.white) for one in seen)
    for dtype, level in whites.items():
        if level != (peak := depth.peak(dtype, white)):
            _log.warning("%s's %s pictures: %s", name, dtype, depth.doubt(level, peak))
    return Checked(name, scale, kind, found, blank, whites, white, max(bands))
