"""Matches the files of another folder to HR pictures by name: LR files, and other tools' enlargements."""

import collections
import logging
import posixpath
import re
from collections.abc import Sequence

from etils import epath

from drn_jax.data import entries, layouts
from drn_jax.errors import UserError
from drn_jax.imaging.io import files

_MARKS = f"(?:{layouts.HR.pattern}|{layouts.LR.pattern})"


def _listed(folder: epath.Path) -> dict[str, epath.Path]:
    return {path.relative_to(folder).as_posix(): path for path in files.find(folder)}


def _keys(name: str, factor: int) -> tuple[str, str, tuple[str, ...]]:
    """What a file may be known by, closest first. `a_HR.tif`, `a_LR4.png` and `ax4.png` all end as `a`."""
    stem = posixpath.splitext(name)[0]
    bare = re.sub(f"{_MARKS}(?:{factor}$)?", "", stem, flags=re.IGNORECASE).lower()
    return name, stem, tuple(re.findall(r"\d+|[^\d _-]+", re.sub(rf"x{factor}[a-z]?[ _-]*$", "", bare)))


def lr_files(names: Sequence[str], folder: epath.Path, factor: int, remedy: str = "") -> list[epath.Path]:
    """For each HR picture's name, its one file below `folder`."""
    found, known = _listed(folder), collections.defaultdict(list)
    for name, path in found.items():
        for rank, key in enumerate(_keys(name, factor)):
            known[rank, key].append(path)
    owners: dict[epath.Path, str] = {}

    def partner(name: str) -> epath.Path:
        keys = _keys(name, factor)
        paths = next(filter(None, map(known.get, [(1, f"{keys[1]}x{factor}"), *enumerate(keys)])), [])
        if len(paths) != 1:
            raise UserError(
                f"{name} has {len(paths) or 'no'} LR files in {folder}. Give it one, of its own name{remedy}."
            )
        if (owner := owners.setdefault(paths[0], name)) != name:
            raise UserError(f"{paths[0]} may be the LR file of {owner} or of {name}. Give each its own.")
        return paths[0]

    partners = entries.each(partner, names, "Pairing", threads=1)
    if spare := sorted(set(found.values()) - set(partners)):
        logging.getLogger(__name__).warning(
            "%d file(s) of %s, such as %s, have no HR picture.", len(spare), folder, spare[0].name
        )
    return partners


def enlargements(names: Sequence[str], folder: epath.Path, scale: int) -> dict[str, epath.Path]:
    """For each name, the file that is called so, or else the one like `NAMEx4.png` or `NAME_SR.png`.

    A file belongs to the longest name that it begins with.
    """
    wanted, known = set(names), collections.defaultdict(list)
    for name, path in _listed(folder).items():
        endings = reversed(list(re.finditer(rf"(?=(x{scale}|[_-])[^/]*$)", name)))
        starts = [name, posixpath.splitext(name)[0], *(name[: ending.start()] for ending in endings)]
        if owners := [(start, min(rank, 2)) for rank, start in enumerate(starts) if start in wanted]:
            known[owners[0]].append(path)

    def own(name: str) -> epath.Path:
        paths = next(filter(None, (known.get((name, rank)) for rank in range(3))), [])
        if len(paths) != 1:
            raise UserError(f"{folder} holds {len(paths)} pictures for {name}. Give it one, of that name.")
        return paths[0]

    return dict(zip(names, entries.each(own, names, "Matching", threads=1), strict=True))
