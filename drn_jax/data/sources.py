"""Turns the names that users give into lists of pictures, without decoding any."""

import dataclasses
import importlib.util
import logging
import os
from typing import Literal

from etils import epath

from drn_jax import storage
from drn_jax.data import benchmarks, drawn, entries, layouts, names
from drn_jax.data.entries import Entry
from drn_jax.errors import UserError
from drn_jax.imaging import pyramid
from drn_jax.imaging.io import files

_log = logging.getLogger(__name__)
# Photos that are installed with scikit-image, which credits each in `skimage.data`.
SAMPLES = {
    "samples:train": (
        *("astronaut.png", "coffee.png", "rocket.jpg", "ihc.png", "camera.png"),
        *("brick.png", "motorcycle_left.png"),
    ),
    "samples:held_out": ("chelsea.png",),
}
# Which of a folder's LR folders are read. "own" leaves out the official layout's bicubic files.
Use = Literal["all", "own", "none"]


def _matched(pictures: list[Entry], called: list[str], lr: epath.Path, factor: int, own: bool) -> list[Entry]:
    partners = names.lr_files(called, lr, factor, "" if own else ", or remove that folder to have LR made")
    shrunk = entries.each(lambda path: entries.from_file(path, path.name), partners, "Listing")
    _log.info("Paired %d picture(s) with the ×%d LR files in %s.", len(pictures), factor, lr)
    return [
        dataclasses.replace(hr, shrunk={**hr.shrunk, factor: file}, own_lr=own)
        for hr, file in zip(pictures, shrunk, strict=True)
    ]


def _with_lr(pictures: list[Entry], part: layouts.Part, scale: int, use: Use, named: bool) -> list[Entry]:
    """Adds the LR files from beside their HR folder. If that was `named` itself, only the official ones."""
    called, used = [path.relative_to(part.home).as_posix() for path in part.pictures], []
    if (official := layouts.official_lr(part.home)) and official in part.lr:
        for factor in pyramid.reductions(scale)[-2::-1] if use == "all" else ():
            if (lr := official / f"X{factor}").is_dir() and files.find(lr):
                pictures, used = _matched(pictures, called, lr, factor, own=False), [official]
    elif part.lr and use != "none" and not named:
        lr = layouts.own_lr(part, scale)
        pictures, used = _matched(pictures, called, lr, scale, own=True), [lr, lr.parent]
    if unused := [lr.name for lr in part.lr if lr not in used]:
        _log.info("Not using %s, beside %s.", " or ".join(unused), part.home)
    return pictures


def folder(name: epath.PathLike, scale: int = 1, use: Use = "all") -> list[Entry]:
    """The pictures below a folder. With a `scale`, each has the LR files that the folder holds for it."""
    root = epath.Path(name).expanduser()
    if not root.is_dir():
        raise UserError(f"{name} is not a folder. Name a folder of pictures.")
    if scale > 1 and layouts.is_lr(root):
        _log.warning("%s is named as a folder of LR pictures, but they are taken as HR.", root)

    def entry(path: epath.Path) -> Entry:
        first, *rest = path.relative_to(root).parts
        return entries.from_file(
            path, "/".join(rest if rest and layouts.is_hr(root / first) else [first, *rest])
        )

    found, parts = [], layouts.parts(root, pairing=scale > 1)
    layouts.check_one_split(root, [path for part in parts for path in part.pictures])
    for part in parts:
        found += _with_lr(entries.each(entry, part.pictures, "Listing"), part, scale, use, part.home == root)
    if not found:
        raise UserError(f"{name} holds no pictures. Name a folder of {', '.join(files.WRITABLE)} files.")
    return found


def is_folder(name: str) -> bool:
    """Whether a source is meant as one. A folder that has a benchmark set's name wins."""
    if name in benchmarks.SETS:
        return os.path.exists(name)
    return name not in SAMPLES and not name.startswith(("drawn:", "tfds:"))


def label(name: str) -> str:
    """What a source is called in tables and logs. `data/Set5/HR` is `Set5`."""
    if not is_folder(name):
        return name.replace(":", "_").replace("/", "_")
    path = epath.Path(name if storage.is_remote(name) else os.path.abspath(os.path.expanduser(name)))
    return path.parent.name if layouts.HR.fullmatch(path.name) else path.name


def one(name: str, scale: int, tfds_dir: str = "", use: Use = "all") -> list[Entry]:
    if is_folder(name):
        return folder(name, scale, use)
    if name in benchmarks.SETS:
        return benchmarks.pictures(name, scale)
    if name in SAMPLES:
        package = importlib.util.find_spec("skimage")
        assert package and package.origin
        return [entries.from_file(epath.Path(package.origin).parent / "data" / n, n) for n in SAMPLES[name]]
    if name.startswith("drawn:"):
        return drawn.pages(name.removeprefix("drawn:"))
    from drn_jax.data import tfds  # Slow to import.

    return tfds.entries(name.removeprefix("tfds:"), tfds_dir or None)


def _named_lr(name: str, scale: int) -> epath.Path:
    root = epath.Path(name).expanduser()
    if not (lr := root.is_dir() and layouts.at_factor(root, scale)):
        raise UserError(f"{name} is not a folder of LR pictures at ×{scale}. Check its name and the scale.")
    return lr


def split(text: str) -> list[str]:
    """At the commas, unless they are part of a folder's name."""
    whole = "," in text and not storage.is_remote(text) and epath.Path(text).is_dir()
    return [text] if whole else [name.strip() for name in text.split(",")]


def each(text: str, scale: int, tfds_dir: str = "", lr: str = "") -> dict[str, list[Entry]]:
    """By name, the pictures of one source, or of several with commas between them.

    `lr` names a folder of LR pictures for each source in turn, or nothing where LR is to be made.
    """
    sources, partners = split(text), split(lr)
    if lr and len(partners) != len(sources):
        raise UserError(
            f"{lr} names {len(partners)} LR folder(s) for the {len(sources)} source(s) {text}. Give one for "
            "each in turn, with nothing between the commas for a source that has none."
        )
    folders = {name: _named_lr(x, scale) for name, x in zip(sources, partners, strict=False) if x}
    found: dict[str, list[Entry]] = {name: [] for name in sources if name}
    for name in sorted(found, key=is_folder, reverse=True):  # A mistyped one is refused before any download.
        pictures = one(name, 1 if name in folders else scale, tfds_dir)
        if name in folders:
            pictures = [entry for entry in pictures if not storage.is_within(entry.place, folders[name])]
            if not pictures:
                raise UserError(
                    f"{name} has no pictures but the LR ones in {folders[name]}. Name the HR folder."
                )
            pictures = _matched(pictures, [entry.name for entry in pictures], folders[name], scale, own=True)
        found[name] = pictures
    return found


def resolve(text: str, scale: int, tfds_dir: str = "", lr: str = "") -> list[Entry]:
    """The pictures of `each` source, in one list."""
    return [entry for pictures in each(text, scale, tfds_dir, lr).values() for entry in pictures]
