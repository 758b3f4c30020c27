"""Which files versions 0.2 and 0.3 took from a folder, for `old_pictures`. Today's rules may differ.

What those versions refused is not looked for: the run began, and its digest tells if the files changed.
"""

import collections
import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from etils import epath

from drn_jax import storage
from drn_jax.data import layouts
from drn_jax.data.layouts import Part
from drn_jax.imaging import pyramid
from drn_jax.imaging.io import files


class Listed(NamedTuple):
    path: epath.Path
    lr: dict[int, epath.Path]  # By factor.
    own_lr: bool


def _parts_of_0_2(root: epath.Path) -> list[Part]:
    """It knew the official layout and no other."""

    def choose(children: list[epath.Path]) -> list[epath.Path]:
        official = any(layouts.is_official(path) and path.is_dir() for path in children)
        return [path for path in children if not (official and re.search(r"(^|_)LR(_|$)", path.name))]

    groups = itertools.groupby(files.find(root, choose=choose), lambda path: path.parent)
    return [
        Part(home, list(group), [lr] if (lr := layouts.official_lr(home)) and lr.is_dir() else [])
        for home, group in groups
    ]


def _keys(name: str, factor: int) -> tuple[str, ...]:
    stem, marks = posixpath.splitext(name)[0], f"(?:{layouts.HR.pattern}|{layouts.LR.pattern})"
    bare = re.sub(f"{marks}(?:{factor}$)?", "", stem, flags=re.IGNORECASE).lower()
    return name, stem, re.sub("[ _-]", "", re.sub(rf"x{factor}[a-z]?[ _-]*$", "", bare))


def partners(names: Sequence[str], folder: epath.Path, factor: int) -> list[epath.Path]:
    known = collections.defaultdict(list)
    for path in files.find(folder):
        for rank, key in enumerate(_keys(path.relative_to(folder).as_posix(), factor)):
            known[rank, key].append(path)

    def partner(name: str) -> epath.Path:
        keys = _keys(name, factor)
        found = filter(None, map(known.get, [(1, f"{keys[1]}x{factor}"), *enumerate(keys)]))
        return next(found, [folder / name])[0]

    return list(map(partner, names))


def listed(root: epath.Path, scale: int, named_lr: epath.Path | None, of_0_2: bool) -> Iterator[Listed]:
    for part in _parts_of_0_2(root) if of_0_2 else layouts.parts(root, pairing=not named_lr):
        paths, home, folders, own = part.pictures, part.home, {}, True
        if named_lr:
            paths = [path for path in paths if not storage.is_within(path, named_lr)]
            folders = {scale: named_lr}
            home = home if home.parent == root else root  # An HR folder's name is no part of a file's.
        elif (official := layouts.official_lr(home)) and official in part.lr:
            folders, own = {n: official / f"X{n}" for n in pyramid.reductions(scale)[-2::-1]}, False
            folders = {n: folder for n, folder in folders.items() if folder.is_dir() and files.find(folder)}
        elif part.lr and home != root:
            folders = {scale: layouts.own_lr(part, scale)}
        names = [path.relative_to(home).as_posix() for path in paths]
        found = {factor: partners(names, folder, factor) for factor, folder in folders.items()}
        for i, path in enumerate(paths):
            yield Listed(path, {factor: lr[i] for factor, lr in found.items()}, own and bool(found))
