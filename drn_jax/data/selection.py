"""Which pictures a run trains and validates on, and how a resumed run knows that they are the same."""

import hashlib
import itertools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from drn_jax.data import cache, copies, entries, manifest, pairs, sources
from drn_jax.data.entries import Entry
from drn_jax.errors import UserError
from drn_jax.imaging import catalogue, depth, resize, scores

_log = logging.getLogger(__name__)
_AUTO_VALIDATION = {"tfds:div2k": "tfds:div2k:validation", "samples:train": "samples:held_out"}


class Chosen(NamedTuple):
    training: list[Entry]
    validation: dict[str, list[Entry]]  # By set.
    # "held_out": how many of data.train's pictures are kept out of training. With "files", the run lists
    # them as `manifest` has it: under "training", "held_out", and by source under "validation".
    kept: dict[str, Any]


class Decoded(NamedTuple):
    training: list[list[cache.Level]]
    validation: dict[str, list[list[cache.Level]]]  # By set.
    inputs: dict[str, str]  # Digests, for a resumed run to compare.
    kept: dict[str, Any]  # What a resumed run gives `choose`.


def fits(entry: Entry, side: int) -> bool:
    return min(cache.size(entry) or (side,)) >= side


def _large_enough(pictures: list[Entry], side: int, purpose: str) -> list[Entry]:
    fitting = entries.each(lambda entry: fits(entry, side), pictures, "Measuring")
    small = [entry.place for entry, large in zip(pictures, fitting, strict=True) if not large]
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
    return [entry for entry, large in zip(pictures, fitting, strict=True) if large]


def own_validation(train: str) -> str:
    """The source that goes with the first of these, if there is one."""
    return _AUTO_VALIDATION.get(train.split(",")[0], "")


def spread[Item](items: list[Item], count: int) -> list[Item]:
    return items[:: max(1, len(items) // count)][:count] if count else []


def _listed(text: str, lr: str, config: ConfigDict) -> dict[str, list[Entry]]:
    data = config.data
    found = sources.each(text, config.model.scale, data.tfds_dir, lr)
    found = {name: [entry.stating(data.white) for entry in pictures] for name, pictures in found.items()}
    for name in filter(sources.is_folder, found):
        copies.check(found[name], name, data.cache)
    return found


def _named_sets(text: str, config: ConfigDict, files: dict[str, list]) -> dict[str, list[Entry]]:
    """By what they are called in the logs."""
    data, named = config.data, sources.split(text)
    lr = sources.split(data.eval_lr) if data.eval_lr else [""] * len(named)
    if files and len(lr) == len(named):
        found = {}
        for name, folder in zip(named, lr, strict=True):
            if name in files:
                found[name] = manifest.pictures(files[name], [name], [folder], config.model.scale, "")
            else:
                found |= _listed(name, folder, config)
    else:
        found = _listed(text, data.eval_lr, config)
    labels = list(map(sources.label, found))
    return dict(zip(labels, found.values(), strict=True)) if len(set(labels)) == len(labels) else found


def _split(config: ConfigDict, kept: dict[str, Any] | None, smallest: int) -> tuple[list[Entry], list[Entry]]:
    """The pictures of `data.train`: those to train on, and those that are held out."""
    data = config.data
    if files := (kept or {}).get("files"):
        where = sources.split(data.train), sources.split(data.train_lr), config.model.scale, data.tfds_dir
        return manifest.pictures(files["training"], *where), manifest.pictures(files["held_out"], *where)
    listed = [entry for pictures in _listed(data.train, data.train_lr, config).values() for entry in pictures]
    training = _large_enough(listed, config.crop, "training")
    spare, count = [entry for entry in training if fits(entry, smallest)], kept["held_out"] if kept else 0
    if not kept and data.eval == "auto" and not own_validation(data.train) and len(training) > 1:
        count = min(data.eval_pictures or 10, max(1, len(training) // 10))
    held_out = spread(spare, count)
    return [entry for entry in training if entry not in held_out] or training, held_out


def choose(config: ConfigDict, earlier: dict[str, Any] | None, adapting: bool) -> Chosen:
    """Lists the pictures, and downloads any that need it. `earlier` is what a run to resume has `kept`."""
    data, auto = config.data, config.data.eval == "auto"
    if not data.train.strip(", "):
        raise UserError("--config.data.train is empty. Name a folder of pictures, or tfds:NAME.")
    # An estimate, the one that is not in the table, is of RGB as `mild` is.
    catalogue.DEGRADATIONS.get(data.degradation, catalogue.DEGRADATIONS["mild"]).check(config.model.channels)
    text, smallest = (
        own_validation(data.train) if auto else data.eval,
        3 * config.model.scale + scores.SSIM_WINDOW,
    )
    if data.eval_lr and not text:
        raise UserError("--config.data.eval_lr needs its HR pictures. Name them with --config.data.eval.")
    files = (earlier or {}).get("files", {}).get("validation", {})

    local = all(map(sources.is_folder, sources.split(text)))
    named = _named_sets(text, config, files) if local else {}  # Mistakes before downloads.
    training, held_out = _split(config, earlier, smallest)
    named = named or _named_sets(text, config, files)
    if held_out:
        _log.info("Kept out of training, for validation: %s.", ", ".join(entry.name for entry in held_out))
    if auto:
        named = named or ({"held_out": held_out} if held_out else {})
        named = {name: pictures[: data.eval_pictures or None] for name, pictures in named.items()}
    if not named:
        _log.info("No validation: name pictures for it with --config.data.eval.")
    if data.degradation != "bicubic" and (own := sum(entry.own_lr for entry in training)):
        _log.warning("%d picture(s) keep their own LR, and data.degradation is not applied to them.", own)
    validation = {name: _large_enough(pictures, smallest, "validation") for name, pictures in named.items()}
    return Chosen(training, validation, earlier or {"held_out": len(held_out)})


def summary(items: Sequence[object]) -> str:
    return f"{len(items)} ({hashlib.sha256(ascii(list(items)).encode()).hexdigest()[:12]})"


def _not_blank(pictures: list[Entry], pyramids: list[list[cache.Level]]) -> list[list[cache.Level]]:
    def is_blank(levels: list[cache.Level]) -> bool:
        scale = levels[0].factor
        return pairs.is_blank(resize.crop_to_multiple(levels[-1].pixels(), scale), scale, levels[0].white)

    blank = entries.each(is_blank, pyramids, "Checking")
    if names := [entry.place for entry, flat in zip(pictures, blank, strict=True) if flat]:
        _log.warning("Left out of validation, since they are blank: %s.", ", ".join(names))
    return [levels for levels, flat in zip(pyramids, blank, strict=True) if not flat]


def decode(chosen: Chosen, config: ConfigDict, unpaired: Sequence[np.ndarray]) -> Decoded:
    """The digests are of pixels, so they hold wherever the files are kept and whatever they are called."""
    scale, every = config.model.scale, sum(chosen.validation.values(), chosen.training)
    made = iter(cache.decoded(every, scale, config.data.cache, config.model.channels))  # Names all bad ones.

    def next_set(pictures: list[Entry], part_of: Sequence[list[cache.Level]] = ()) -> list[list[cache.Level]]:
        return cache.as_set(pictures, list(itertools.islice(made, len(pictures))), scale, part_of)

    training = next_set(chosen.training)
    for dtype, white, peak in dict.fromkeys((x.dtype, x.white, x.peak) for x, *_ in training):
        if white != peak:
            _log.warning("The training set's %s pictures: %s", dtype, depth.doubt(white, peak))
    validation = {
        name: pyramids
        for name, pictures in chosen.validation.items()
        if (pyramids := _not_blank(pictures, next_set(pictures, training)))
    }
    marks = [
        (levels[-1].shape, levels[-1].digest, scale in entry.shrunk and levels[0].digest)
        for entry, levels in zip(chosen.training, training, strict=True)
    ]
    lr = [(x.shape, hashlib.sha256(x.tobytes()).hexdigest()) for x in unpaired]
    inputs = {"training pictures": summary(marks), "unpaired pictures": summary(lr)}
    return Decoded(training, validation, inputs, chosen.kept)
