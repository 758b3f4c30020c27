"""Which pictures a run trains and validates on, and how a resumed run knows that they are the same."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from drn_jax.data import cache, entries, sources
from drn_jax.data.entries import Entry
from drn_jax.errors import UserError
from drn_jax.imaging import scores

_log = logging.getLogger(__name__)
_AUTO_VALIDATION = {"tfds:div2k": "tfds:div2k:validation", "samples:train": "samples:held_out"}


class Chosen(NamedTuple):
    training: list[Entry]
    validation: list[Entry]
    # How many of data.train's are kept out of training. None for a run that version 0.2 began.
    held_out: int | None


class Decoded(NamedTuple):
    training: list[list[cache.Level]]
    validation: dict[str, list[list[cache.Level]]]  # By set.
    inputs: dict[str, str]  # Digests, for a resumed run to compare.
    kept: dict[str, Any]  # What a resumed run gives `choose`.


def _fits(entry: Entry, side: int) -> bool:
    return min(cache.size(entry) or (side,)) >= side


def _large_enough(pictures: list[Entry], side: int, purpose: str) -> list[Entry]:
    fitting = entries.each(lambda entry: _fits(entry, side), pictures, "Measuring")
    small = [entry.place for entry, fits in zip(pictures, fitting, strict=True) if not fits]
    if not any(fitting):
        remedy = "Name larger pictures" + (", or lower --config.crop" if purpose == "training" else "")
        raise UserError(
            f"No {purpose} picture is {side}×{side} or larger ({', '.join(small[:3])}). {remedy}."
        )
    if small:
        _log.warning(
            "Leaving out %d of %d %s pictures, smaller than %d×%d:\n  %s",
            *(len(small), len(pictures), purpose, side, side, "\n  ".join(small)),
        )
    return [entry for entry, fits in zip(pictures, fitting, strict=True) if fits]


def _validation_source(data: ConfigDict) -> str:
    names = _AUTO_VALIDATION.get(data.train.split(",")[0], "") if data.eval == "auto" else data.eval
    if data.eval_lr and not names:
        raise UserError("--config.data.eval_lr needs its HR pictures. Name them with --config.data.eval.")
    return names


def choose(config: ConfigDict, earlier: dict[str, Any] | None, adapting: bool) -> Chosen:
    """Lists the pictures, and downloads any that need it. `earlier` is the record of a run to resume."""
    data, scale = config.data, config.model.scale
    if not data.train.strip(", "):
        raise UserError("--config.data.train is empty. Name a folder of pictures, or tfds:NAME.")
    if config.model.channels not in (1, 3) and data.degradation not in ("bicubic", "nearest", "bd"):
        raise UserError(
            f"The degradation {data.degradation} knows only RGB and grey, not {config.model.channels} bands. "
            "Set --config.data.degradation to bicubic, nearest or bd."
        )
    if old := earlier is not None and earlier.get("held_out") is None:
        _log.info(
            "Version 0.2 began this run, so it keeps its split, reads pictures at 8 bits, and takes LR "
            "files from the official layout alone."
        )
    names, smallest = _validation_source(data), 3 * scale + scores.SSIM_WINDOW

    def resolve(source: str, lr: str) -> list[Entry]:
        return sources.resolve(source, scale, data.tfds_dir, lr, "0.2" if old else "all")

    named = [] if "tfds:" in names else resolve(names, data.eval_lr)  # Mistakes before downloads.
    training = _large_enough(resolve(data.train, data.train_lr), config.crop, "training")
    named = named or resolve(names, data.eval_lr)

    spare = [entry for entry in training if old or _fits(entry, smallest)]
    if earlier and not old:
        count = earlier["held_out"]
    elif data.eval == "auto" and not names and len(training) > 1 and (adapting or not old):
        count = min(data.eval_pictures or 10, max(1, len(training) // 10), len(spare))
    else:
        count = 0
    held_out = spare[:: max(1, len(spare) // count)][:count] if count else []
    if held_out:
        _log.info("Kept out of training, for validation: %s.", ", ".join(entry.name for entry in held_out))
        training = [entry for entry in training if entry not in held_out] or training
    validation = (named or (held_out if data.eval == "auto" else []))[: data.eval_pictures or None]
    if not validation:
        _log.info("No validation: name pictures for it with --config.data.eval.")
    if data.degradation != "bicubic" and (own := sum(entry.own_lr for entry in training)):
        _log.warning("%d picture(s) keep their own LR, and data.degradation is not applied to them.", own)
    return Chosen(
        training, validation and _large_enough(validation, smallest, "validation"), None if old else count
    )


def _summary(items: Sequence[object]) -> str:
    return f"{len(items)} ({hashlib.sha256(ascii(list(items)).encode()).hexdigest()[:12]})"


def _middle_row(picture: cache.Level | np.ndarray) -> tuple:
    """How version 0.2 told pictures apart."""
    middle, width = picture.shape[0] // 2, picture.shape[1]
    row = picture.cut(middle, 0, middle + 1, width) if isinstance(picture, cache.Level) else picture[middle]
    return picture.shape, hashlib.sha256(row.tobytes()).hexdigest()


def decode(chosen: Chosen, config: ConfigDict, unpaired: Sequence[np.ndarray]) -> Decoded:
    """The digests are of pixels, so they hold wherever the files are kept and whatever they are called."""
    old, count, model = chosen.held_out is None, len(chosen.training), config.model
    pyramids = cache.pyramids(
        chosen.training + chosen.validation, model.scale, config.data.cache, model.channels, eight_bits=old
    )
    marks: list[tuple] = []
    for entry, levels in zip(chosen.training, pyramids, strict=False):
        if old and not entry.own_lr:
            marks.append(_middle_row(levels[-1]))
        else:
            marks.append(
                (levels[-1].shape, levels[-1].digest, model.scale in entry.shrunk and levels[0].digest)
            )
    lr = [_middle_row(x) if old else (x.shape, hashlib.sha256(x.tobytes()).hexdigest()) for x in unpaired]
    inputs = {"training pictures": _summary(marks), "unpaired pictures": _summary(lr)}
    validation = {"validation": pyramids[count:]} if chosen.validation else {}
    return Decoded(pyramids[:count], validation, inputs, {"held_out": chosen.held_out})
