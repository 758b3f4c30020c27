"""Turns the names that users give into lists of pictures, without decoding any."""

import dataclasses
import functools
import importlib.util
import os
import pathlib
import re
from collections.abc import Callable, Mapping
from typing import IO

from etils import epath

from drn_jax import storage
from drn_jax.data import drawn
from drn_jax.errors import UserError
from drn_jax.imaging import files

# Photos that are installed with scikit-image, which credits each in `skimage.data`.
SAMPLES = {
    "samples:train": (
        *("astronaut.png", "coffee.png", "rocket.jpg", "ihc.png", "camera.png"),
        *("brick.png", "motorcycle_left.png"),
    ),
    "samples:held_out": ("chelsea.png",),
}


@dataclasses.dataclass(frozen=True)
class Entry:
    """One encoded picture."""

    name: str  # Within its source, so the same wherever the source is kept.
    place: str  # For messages, and its identity in the cache.
    version: str  # Changes when its bytes do.
    open: Callable[[], IO[bytes]]
    shrunk: Mapping[int, "Entry"] = dataclasses.field(default_factory=dict)  # LR files, by factor.
    known_size: tuple[int, int] | None = None

    @functools.cached_property
    def size(self) -> tuple[int, int]:
        if self.known_size:
            return self.known_size
        with self.open() as stream:
            return files.size(stream, self.place)

    def read(self) -> files.Picture:
        with self.open() as stream:
            return files.decode(stream, self.place)


def from_file(path: epath.Path, name: str) -> Entry:
    if storage.is_remote(path):
        remote = path.stat()
        place, version = os.fspath(path), f"{remote.length}-{remote.mtime}"
    else:  # epath rounds times to seconds, which would miss a quick edit.
        local = pathlib.Path(path).resolve()
        stat = local.stat()
        place, version = os.fspath(local), f"{stat.st_size}-{stat.st_mtime_ns}"
    return Entry(name, place, version, lambda: path.open("rb"))  # type: ignore[arg-type, return-value]


def is_hr_folder(path: pathlib.PurePath) -> bool:
    return re.fullmatch(r"(.+_)?HR", path.name) is not None


def _hr_only(entries: list[epath.Path]) -> list[epath.Path]:
    """In the official layout, what lies beside the HR folder is not HR."""
    hr = [path for path in entries if is_hr_folder(path) and path.is_dir()]
    if not hr:
        return entries
    if len(hr) > 1 and any(re.search("valid|test", path.name) for path in hr):
        raise UserError(f"{hr[0].parent} holds {' and '.join(p.name for p in hr)}. Name one of them.")
    return [path for path in entries if not re.search(r"(^|_)LR(_|$)", path.name)]


def _with_lr_files(entry: Entry, path: epath.Path, listings: dict, scale: int) -> Entry:
    """Adds the official layout's LR files: `X_LR_bicubic/X4/ax4.png` for `X_HR/a.png`."""
    shrunk = {}
    for factor in (factor for factor in (2, 4, 8) if factor <= scale):
        folder = path.parent.parent / f"{path.parent.name[:-2]}LR_bicubic" / f"X{factor}"
        if folder not in listings:
            listings[folder] = {p.stem: p for p in files.find(folder)} if folder.is_dir() else {}
        if listing := listings[folder]:
            if not (lr := listing.get(f"{path.stem}x{factor}") or listing.get(path.stem)):
                raise UserError(
                    f"{path} has no {path.stem}x{factor}.png in {folder}. Add it, or remove that "
                    "folder to have LR pictures made."
                )
            shrunk[factor] = from_file(lr, lr.name)
    return dataclasses.replace(entry, shrunk=shrunk)


def folder(name: epath.PathLike, scale: int = 1) -> list[Entry]:
    """The pictures below a folder, with any LR files that it has up to `scale`."""
    root = epath.Path(name).expanduser()
    if not root.is_dir():
        raise UserError(f"{name} is not a folder. Name a folder of pictures.")
    entries = []
    listings: dict = {}
    for path in files.find(root, choose=_hr_only):
        parts = path.relative_to(root).parts
        entry = from_file(path, "/".join(parts[1:] if is_hr_folder(root / parts[0]) else parts))
        entries.append(_with_lr_files(entry, path, listings, scale) if is_hr_folder(path.parent) else entry)
    if not entries:
        raise UserError(f"{name} holds no pictures. Name a folder of {', '.join(files.WRITABLE)} files.")
    return entries


def _one(name: str, scale: int, tfds_dir: str) -> list[Entry]:
    if name in SAMPLES:
        package = importlib.util.find_spec("skimage")
        assert package and package.origin
        return [from_file(epath.Path(package.origin).parent / "data" / n, n) for n in SAMPLES[name]]
    if name.startswith("drawn:"):
        return [Entry(*page) for page in drawn.pages(name.removeprefix("drawn:"))]
    if name.startswith("tfds:"):
        from drn_jax.data import tfds  # Slow to import.

        return tfds.entries(name.removeprefix("tfds:"), tfds_dir or None)
    return folder(name, scale)


def resolve(names: str, scale: int, tfds_dir: str = "") -> list[Entry]:
    """The pictures of one source, or of several with commas between them."""
    whole = "," in names and not storage.is_remote(names) and epath.Path(names).is_dir()
    parts = [names] if whole else [name.strip() for name in names.split(",") if name.strip()]
    # Folders first, so that a mistyped one is refused before any download.
    found = {n: _one(n, scale, tfds_dir) for n in sorted(parts, key=lambda n: n.startswith("tfds:"))}
    return [entry for name in dict.fromkeys(parts) for entry in found[name]]


def check_pairs(entry: Entry) -> None:
    for factor, lr in entry.shrunk.items():
        if any(abs(small * factor - big) >= factor for small, big in zip(lr.size, entry.size, strict=True)):
            raise UserError(
                f"{lr.place} is {lr.size[1]}×{lr.size[0]}, which is not 1/{factor} of {entry.place} "
                f"({entry.size[1]}×{entry.size[0]}). Make it again with `drn-jax degrade`, or remove "
                "its folder to have LR pictures made."
            )
