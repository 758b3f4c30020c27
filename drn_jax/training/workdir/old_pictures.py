"""Restates how a run of format 1 chose and read its pictures.

Most need nothing but today's rules. Where those give other pixels or refuse, the record lists each file
with how it was read: 0.2 rounded all to 8 bits, and 0.3 gave each picture a white of its own.
"""

import contextlib
import copy
import hashlib
import logging
import math
import os
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax.data import cache, entries, layouts, manifest, selection, sources
from drn_jax.data.manifest import Row
from drn_jax.errors import UserError
from drn_jax.imaging import resize, scores
from drn_jax.training.workdir import old_layouts

_log = logging.getLogger(__name__)
_TRAINING, _UNPAIRED = "training pictures", "unpaired pictures"
_BANDS = {2: 1, 4: 3}  # The last was taken for alpha.


def _white(pixels: np.ndarray) -> float:
    if pixels.dtype.kind == "u":
        return 2 ** max(8, int(pixels.max()).bit_length()) - 1
    return 2.0 ** math.ceil(math.log2(float(np.abs(pixels).max()) or 1))


def _white_beside(pixels: np.ndarray, other: np.ndarray, white: float) -> float:
    """To the nearest bit, if they are as bright as `other` with its `white`."""
    ours, theirs = (float(np.abs(x).mean(dtype=np.float64)) for x in (pixels, other))
    if pixels.dtype == np.uint8 or not (ours and theirs):
        return _white(pixels)
    top = 2.0 ** round(math.log2(white * ours / theirs))
    return top - 1 if top >= 256 else top


def _note_reading(row: Row, entry: entries.Entry, model: ConfigDict, of_0_2: bool) -> None:
    pictures = []
    for part, file in zip((row, *row["lr"].values()), (entry, *entry.shrunk.values()), strict=True):
        pixels = file.pixels()
        if bands := _BANDS.get(pixels.shape[2]):
            part["reading"]["bands"] = bands
        pictures.append(pixels := pixels[..., :bands])
        if of_0_2 and pixels.dtype != np.uint8:
            part["reading"] |= {"eight_bits": True, "white": _white(pixels) * (pixels.dtype.kind == "f")}
    hr, *shrunk = pictures
    if of_0_2 or all(x.dtype == np.uint8 for x in pictures):
        return
    whites = (_white(lr) if lr.dtype == hr.dtype else _white_beside(hr, lr, _white(lr)) for lr in shrunk)
    white = row["reading"]["white"] = max([_white(hr), *whites])
    hr = resize.with_channels(hr, model.channels)
    height, width = resize.crop_to_multiple(hr, model.scale).shape[:2]
    for factor, part, lr in zip(entry.shrunk, row["lr"].values(), shrunk, strict=True):
        part["reading"]["white"] = _white_beside(lr[: height // factor, : width // factor], hr, white)


def _relative(path: epath.Path, root: epath.Path) -> str:
    return posixpath.relpath(*(os.fspath(x).replace(os.sep, "/") for x in (path, root)))


def _rows(index: int, source: str, lr: str, config: ConfigDict, of_0_2: bool) -> list[Row]:
    scale, root, lr_root = config.model.scale, epath.Path(source).expanduser(), epath.Path(lr).expanduser()
    named_lr = layouts.at_factor(lr_root, scale) if lr else None
    if sources.is_folder(source):
        listed = [
            (_relative(x.path, root), *x[1:]) for x in old_layouts.listed(root, scale, named_lr, of_0_2)
        ]
    else:
        names = [entry.name for entry in sources.one(source, scale, config.data.tfds_dir)]
        found = [{scale: path} for path in old_layouts.partners(names, named_lr, scale)] if named_lr else []
        listed = [(name, found[i] if found else {}, bool(found)) for i, name in enumerate(names)]
    return [
        {
            "source": index,
            "path": path,
            "reading": {"own_lr": True} if own else {},
            "lr": {
                str(n): {"path": _relative(x, lr_root if lr else root), "named": bool(lr), "reading": {}}
                for n, x in shrunk.items()
            },
        }
        for path, shrunk, own in listed
    ]


def _listed(
    named: list[str], named_lr: list[str], side: int, config: ConfigDict, of_0_2: bool
) -> list[tuple[Row, entries.Entry]]:
    """The pictures of at least that side."""
    folders = enumerate(zip(named, named_lr + [""] * len(named), strict=False))
    rows = [row for i, (name, lr) in folders if name for row in _rows(i, name, lr, config, of_0_2)]
    pictures = manifest.pictures(rows, named, named_lr, config.model.scale, config.data.tfds_dir)
    large = [(row, x) for row, x in zip(rows, pictures, strict=True) if selection.fits(x, side)]
    entries.each(lambda one: _note_reading(*one, config.model, of_0_2), large, "Reading")
    return large


def _files(record: dict[str, Any], config: ConfigDict, adapting: bool) -> dict[str, Any]:
    data, count = config.data, record.get("held_out")
    of_0_2, smallest = count is None, 3 * config.model.scale + scores.SSIM_WINDOW
    listed = _listed(sources.split(data.train), sources.split(data.train_lr), config.crop, config, of_0_2)
    spare = [row for row, entry in listed if of_0_2 or selection.fits(entry, smallest)]
    if count is None:
        holding = adapting and record["data"]["eval"] == "auto" and not selection.own_validation(data.train)
        most = record["data"]["eval_pictures"] or 10
        count = min(most, max(1, len(spare) // 10)) if holding and len(spare) > 1 else 0
    held_out, rows = selection.spread(spare, count), [row for row, _ in listed]
    named = zip(sources.split(data.eval), sources.split(data.eval_lr) + [""] * len(data.eval), strict=False)
    validation = {
        name: [row for row, _ in _listed([name], [lr], smallest, config, of_0_2)]
        for name, lr in named
        if name != "auto"
        and name in sources.split(record["data"]["eval"])
        and epath.Path(name).expanduser().is_dir()
    }
    training = [row for row in rows if row not in held_out] or rows
    return {"training": training, "held_out": held_out, "validation": validation}


def _middle_row(picture: cache.Level | np.ndarray) -> tuple:
    """How 0.2 told pictures apart."""
    middle, width = picture.shape[0] // 2, picture.shape[1]
    row = picture.cut(middle, 0, middle + 1, width) if isinstance(picture, cache.Level) else picture[middle]
    return picture.shape, hashlib.sha256(row.tobytes()).hexdigest()


def _refuse(key: str, was: str, now: str) -> None:
    if was != now:
        raise UserError(
            f"The workdir holds a run that differs:\n  {key}: was {was}, now {now}\nUndo that to resume it, "
            "or name a new --workdir."
        )


def migrated(record: dict[str, Any], config: ConfigDict, unpaired: Sequence[np.ndarray]) -> dict[str, Any]:
    """The `pictures` and `inputs` of the record in today's format. Refuses other pictures than the run's."""
    config, old, of_0_2 = copy.deepcopy(config), record["inputs"], record.get("held_out") is None
    config.crop, config.data.white = record["crop"], 0.0
    config.model.scale, config.model.channels = record["model"]["scale"], record["model"].get("channels", 3)

    def read(pictures: dict[str, Any]) -> tuple[selection.Decoded, str]:
        decoded = selection.decode(selection.choose(config, pictures, bool(unpaired)), config, unpaired)
        rows = [_middle_row(levels[-1]) for levels in decoded.training] if of_0_2 else []
        return decoded, selection.summary(rows) if of_0_2 else decoded.inputs[_TRAINING]

    ordinary = False
    with contextlib.suppress(UserError):
        decoded, digest = read({"held_out": record.get("held_out") or 0})
        alike = all(x[0].dtype == "uint8" and not (of_0_2 and x[0].own) for x in decoded.training)
        ordinary = alike and digest == old[_TRAINING]
    if not ordinary:
        files = _files(record, config, bool(unpaired))
        decoded, digest = read({"held_out": len(files["held_out"]), "files": files})
        _refuse(_TRAINING, old[_TRAINING], digest)
        _log.info("Version 0.%d began this run, which goes on reading its pictures as that did.", 3 - of_0_2)

    if any(lr.dtype != np.uint8 for lr in unpaired):
        _log.warning(
            "This run read its unpaired pictures at 8 bits. It goes on with them at their own depth."
        )
    else:
        now = selection.summary(list(map(_middle_row, unpaired))) if of_0_2 else decoded.inputs[_UNPAIRED]
        _refuse(_UNPAIRED, old[_UNPAIRED], now)
    return {"pictures": decoded.kept, "inputs": old | decoded.inputs}
