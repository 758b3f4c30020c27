"""Finds LR files among a source's HR pictures, whatever they are called: they are smaller copies."""

import collections
import contextlib
import logging
import pathlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

from drn_jax import storage
from drn_jax.data import cache, entries, likeness, pairs
from drn_jax.data.entries import Entry
from drn_jax.errors import UserError
from drn_jax.imaging import resize

_SIDE = 48  # Of the thumbnails that are kept.
# The side at which they are compared, and the correlation of a copy: first with all, then with the likeliest.
_ROUGH, _CLOSE = (8, 0.6), (24, 0.8)
_STRAYS = 50  # A large collection may have one such copy in so many pictures by chance.


def _thumbnail(entry: Entry, folder: pathlib.Path) -> np.ndarray:
    """Blank for a file that cannot be read, which is named when it is decoded."""
    path = folder / cache.digest((entry.place, entry.version, _SIDE))
    with contextlib.suppress(OSError, ValueError):
        return np.frombuffer(path.read_bytes(), np.float32).reshape(_SIDE, _SIDE, 1)
    try:
        thumbnail = resize.bicubic(pairs.comparable(entry.pixels(), None), _SIDE, _SIDE).astype(np.float32)
    except UserError, OSError:
        return np.zeros((_SIDE, _SIDE, 1), np.float32)
    with contextlib.suppress(OSError):
        storage.write(path, thumbnail.tobytes())
    return thumbnail


def _outline(thumbnail: np.ndarray, side: int) -> np.ndarray:
    """Without what whole rows or columns share: a horizon or lines of text are alike in many pictures."""
    shared = thumbnail.mean(axis=0, dtype=float) + thumbnail.mean(axis=1, keepdims=True, dtype=float)
    return likeness.outline(thumbnail - shared, side)


def _likeness(small: Entry, large: Entry, folder: pathlib.Path) -> float:
    """To the whole, or to what is left when it is cut to a multiple of the scale."""
    side, factor = min(_CLOSE[0], *small.size), round(large.size[0] / small.size[0])
    ours, views = _outline(_thumbnail(small, folder), side), [_thumbnail(large, folder)]
    if factor > 1:
        height, width = np.minimum(np.divide(small.size, large.size) * factor, 1) * _SIDE
        part = Image.fromarray(views[0][..., 0]).resize((_SIDE, _SIDE), box=(0, 0, width, height))
        views.append(np.asarray(part)[..., None])
    return max(ours @ _outline(view, side) for view in views)


def find(pictures: Sequence[Entry], folder: str = "") -> list[tuple[Entry, Entry]]:
    """Each smaller copy with its original. Only pictures that have the shape of one of another size are read.

    `folder` is the cache's.
    """
    sizes = np.array([size or (0, 0) for size in entries.each(cache.size, pictures, "Measuring")])
    by_size = collections.defaultdict(list)
    for index, size in enumerate(sizes.tolist()):
        by_size[tuple(size)].append(index)

    def larger(height: int, width: int) -> np.ndarray:
        same_shape = np.abs(sizes @ [width, -height]) <= 1.5 * sizes.sum(axis=1)  # But for cut edges.
        return np.flatnonzero(same_shape & (sizes[:, 0] >= 1.2 * height) & (height > 0))

    read = np.zeros(len(pictures), bool)
    for size, group in by_size.items():
        if len(others := larger(*size)):
            read[group] = read[others] = True
    home, side = cache.root(folder) / "thumbnails", _ROUGH[0]
    outlines = np.zeros((len(pictures), 2 * side * (side - 1)), np.float32)

    def note(index: int) -> None:
        outlines[index] = likeness.outline(_thumbnail(pictures[index], home), side)

    entries.each(note, np.flatnonzero(read).tolist(), "Comparing")
    found = []
    for size, group in by_size.items():
        theirs = outlines[others := larger(*size)]
        for index in group if len(others) else ():
            alike, small = theirs @ outlines[index], pictures[index]
            likeliest = (pictures[others[i]] for i in np.argsort(-alike)[:3] if alike[i] >= _ROUGH[1])
            if large := next((one for one in likeliest if _likeness(small, one, home) >= _CLOSE[1]), None):
                found.append((small, large))
    return found


def check(pictures: Sequence[Entry], source: object, folder: str = "") -> None:
    if not (found := find(pictures, folder)):
        return
    listed = "".join(f"\n  {small.place} is {large.place}, smaller" for small, large in found[:10])
    if len(found) * _STRAYS >= len(pictures):
        raise UserError(
            f"{source} holds {len(found)} picture(s) at two sizes, so LR files would be taken for HR:"
            f"{listed}\nName a folder of the HR pictures alone. For pairs, put them in folders called "
            "HR and LR, or name the LR folder with --config.data.train_lr or eval_lr."
        )
    logging.getLogger(__name__).warning(
        "%s holds %d picture(s) at two sizes, and both are taken for HR:%s", source, len(found), listed
    )
