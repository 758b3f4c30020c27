"""Turns the names that users give into lists of pictures, without decoding any."""

import importlib.util
import logging
from typing import Literal

from etils import epath

from drn_jax import storage
from drn_jax.data import drawn, entries, layouts, pairs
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
# Which of a folder's LR folders are read. "own" leaves out the official layout's bicubic files, and
# "0.2" reads the folder as that version did, for the runs that it began.
Use = Literal["all", "own", "none", "0.2"]
is_hr_folder = layouts.is_hr


def _matched(pictures: list[Entry], names: list[str], lr: epath.Path, factor: int, own: bool) -> list[Entry]:
    pictures = pairs.match(pictures, names, lr, factor, own)
    _log.info("Paired %d picture(s) with the ×%d LR files in %s.", len(pictures), factor, lr)
    return pictures


def _with_lr(pictures: list[Entry], part: layouts.Part, scale: int, use: Use, named: bool) -> list[Entry]:
    """Adds the LR files from beside their HR folder. If that was `named` itself, only the official ones."""
    names, used = [path.relative_to(part.home).as_posix() for path in part.pictures], []
    if (official := layouts.official_lr(part.home)) and official in part.lr:
        for factor in pyramid.reductions(scale)[-2::-1] if use in ("all", "0.2") else ():
            if (lr := official / f"X{factor}").is_dir() and files.find(lr):
                pictures, used = _matched(pictures, names, lr, factor, own=False), [official]
    elif part.lr and use != "none" and not named:
        lr = layouts.own_lr(part, scale)
        pictures, used = _matched(pictures, names, lr, scale, own=True), [lr, lr.parent]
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

    found = []
    for part in layouts.parts_as_in_0_2(root) if use == "0.2" else layouts.parts(root, pairing=scale > 1):
        found += _with_lr(entries.each(entry, part.pictures, "Listing"), part, scale, use, part.home == root)
    if not found:
        raise UserError(f"{name} holds no pictures. Name a folder of {', '.join(files.WRITABLE)} files.")
    return found


def _one(name: str, scale: int, tfds_dir: str, use: Use) -> list[Entry]:
    if name in SAMPLES:
        package = importlib.util.find_spec("skimage")
        assert package and package.origin
        return [entries.from_file(epath.Path(package.origin).parent / "data" / n, n) for n in SAMPLES[name]]
    if name.startswith("drawn:"):
        return drawn.pages(name.removeprefix("drawn:"))
    if name.startswith("tfds:"):
        from drn_jax.data import tfds  # Slow to import.

        return tfds.entries(name.removeprefix("tfds:"), tfds_dir or None)
    return folder(name, scale, use)


def _named_lr(name: str, scale: int) -> epath.Path:
    root = epath.Path(name).expanduser()
    if not (lr := root.is_dir() and layouts.at_factor(root, scale)):
        raise UserError(f"{name} is not a folder of LR pictures at ×{scale}. Check its name and the scale.")
    return lr


def split(names: str) -> list[str]:
    """At the commas, unless they are part of a folder's name."""
    whole = "," in names and not storage.is_remote(names) and epath.Path(names).is_dir()
    return [names] if whole else [name.strip() for name in names.split(",")]


def resolve(names: str, scale: int, tfds_dir: str = "", lr: str = "", use: Use = "all") -> list[Entry]:
    """The pictures of one source, or of several with commas between them.

    `lr` names a folder of LR pictures for each source in turn, or nothing where LR is to be made.
    """
    sources, partners = split(names), split(lr)
    if lr and len(partners) != len(sources):
        raise UserError(
            f"{lr} names {len(partners)} LR folder(s) for the {len(sources)} source(s) {names}. Give one for "
            "each in turn, with nothing between the commas for a source that has none."
        )
    # Folders first, so that a mistyped one is refused before any download.
    folders = {name: _named_lr(x, scale) for name, x in zip(sources, partners, strict=False) if x}
    found = {}
    for name in sorted(dict.fromkeys(filter(None, sources)), key=lambda name: name.startswith("tfds:")):
        pictures = _one(name, 1 if name in folders else scale, tfds_dir, use)
        if name in folders:
            pictures = [entry for entry in pictures if not storage.is_within(entry.place, folders[name])]
            if not pictures:
                raise UserError(
                    f"{name} has no pictures but the LR ones in {folders[name]}. Name the HR folder."
                )
            pictures = _matched(pictures, [entry.name for entry in pictures], folders[name], scale, own=True)
        found[name] = pictures
    return [entry for name in dict.fromkeys(filter(None, sources)) for entry in found[name]]
