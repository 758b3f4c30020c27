"""Finds interlacing that a file does not flag, and removes it, or 3:2 pulldown, with FFmpeg's filters."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction

import numpy as np

from drn_jax.video import ffmpeg
from drn_jax.video.decoding import Decoder, Frame
from drn_jax.video.survey import Key, Look

ORDERS = ("tff", "bff")  # Top or bottom field first.
_PLACES, _FRAMES = 12, 180  # Of each section, that are sampled.
_TEETH = 11  # Steps up and down in a comb. Lines of small text zigzag too, but not for so long.
_FAINT = 0.02  # Grey levels of combs, over a whole frame.


def _combs(rows: np.ndarray) -> np.ndarray:
    """How deep a comb begins at each pixel."""
    steps = np.diff(rows, axis=0)
    steps[1::2] *= -1
    runs = [steps[i : len(steps) + 1 - _TEETH + i] for i in range(_TEETH)]
    return np.maximum(functools.reduce(np.minimum, runs), -functools.reduce(np.maximum, runs)).clip(1) - 1


def _vote(old: np.ndarray, new: np.ndarray) -> str | None:
    """What two frames show: a field order, a field that is repeated, neither, or too little to say.

    Interlaced frames are combed much as their two nearest fields are when woven, and the other two more.
    """
    change, is_odd = np.abs(new - old), np.arange(len(new))[:, None] % 2
    moved = functools.reduce(np.maximum, (change[i : len(new) - _TEETH + i] for i in range(_TEETH))) > 8
    weaves = np.where(is_odd, old, new), np.where(is_odd, new, old)
    before, own, tff, bff = ((_combs(rows) * moved).mean() for rows in (old, new, *weaves))
    (near, far), (least, most) = sorted([tff, bff]), sorted([change[::2].mean(), change[1::2].mean()])
    if far < _FAINT:
        return None
    if least < most / 3:
        return "film"
    combed = max(near, _FAINT) / 10 < (before + own) / 2 < far and near < 0.7 * far
    return ORDERS[int(bff < tff)] if combed else "progressive"


def verdicts(decoder: Decoder, keys: list[Key], start: float) -> dict[Look, str]:
    """For each section that seems combed: its field order, "film", or an order and "?" in doubt.

    A section is judged as a whole, since a verdict for each frame would make the picture flicker.
    """
    votes: dict[Look, collections.Counter] = collections.defaultdict(collections.Counter)
    flagged, frames = set(), iter(list[Frame]())
    for look, group in itertools.groupby(keys, lambda key: key.look):
        places, step = list(group), look.size[1] // 160 or 1
        places = places[:: math.ceil(len(places) / _PLACES)]
        for key in places if look.size[0] > _TEETH else []:
            if not decoder.has_passed(key):
                frames = decoder.frames(key.time + 1e-4)
            due = (frame for frame in frames if frame.time + 1e-4 >= max(key.time, start))
            lumas = []
            for frame in itertools.islice(due, _FRAMES // len(places)):
                if frame.look == look:
                    lumas.append(frame.decoded.to_ndarray(format="gray")[:, ::step].astype(np.int16))
                    flagged |= {look} if frame.decoded.interlaced_frame else set()
            votes[look].update(filter(None, map(_vote, lumas, lumas[1:], strict=False)))
    found = {}
    for look, count in votes.items():
        order, total = max(ORDERS, key=lambda name: count[name]), max(4, count.total())
        if 0.3 < count["film"] / total < 0.55:  # Two frames in five repeat a field.
            found[look] = "film"
        elif look not in flagged and count[order] > total / 4:
            found[look] = order if count[order] >= 0.75 * total else f"{order}?"
    return found


def deinterlaced(frames: Iterable[Frame], mode: str, found: Mapping[Look, str]) -> Iterator[Frame]:
    """One frame for each frame or field, or four for five. Filters start afresh where the picture changes."""
    for (look, _), group in itertools.groupby(frames, lambda frame: (frame.look, frame.decoded.format.name)):
        order = found.get(look, "").rstrip("" if mode == "auto" else "?")
        if mode == "off" or min(look.size) < 8:  # Too small for the filters.
            yield from group
        elif mode == "film":
            yield from _film(group)
        else:
            every = mode != "auto" or order in ORDERS
            yield from _filtered(group, every, mode == "fields", order if order in ORDERS else "auto")


def _film(frames: Iterator[Frame]) -> Iterator[Frame]:
    """`fps` repeats frames where a disc only flags their fields as repeated, so one in five is spare."""
    first, tick, chain = next(frames), Fraction(1, 120_000), None
    for frame in itertools.chain([first], frames, [None]):
        if frame:
            decoded, ticks = frame.decoded, (frame.time - first.time) / tick
            decoded.time_base, decoded.pts, decoded.duration = (
                tick,
                round(ticks),
                round(frame.duration / tick),
            )
        matching = "fieldmatch=mode=pcn_ub:combmatch=full", "bwdif=mode=send_frame:deint=interlaced"
        chain = chain or ffmpeg.Filters(first.decoded, "fps=30000/1001", *matching, "decimate")
        for whole in chain(frame and frame.decoded):
            time = first.time + whole.pts * ffmpeg.fraction(whole.time_base)
            yield dataclasses.replace(first, time=time, duration=Fraction(1001, 24000), decoded=whole)


def _filtered(frames: Iterator[Frame], every: bool, fields: bool, order: str) -> Iterator[Frame]:
    passed: list[Frame] = []  # The last that needed no filter, for the first that does to be compared with.
    for first in frames:
        if every or first.decoded.interlaced_frame:
            break
        passed = [first]
        yield first
    else:
        return
    settings = f"mode={'send_field' if fields else 'send_frame'}:deint={'all' if every else 'interlaced'}"
    bwdif = ffmpeg.Filters(first.decoded, f"bwdif={settings}:parity={order}")
    due: collections.deque[Frame] = collections.deque()
    for frame in itertools.chain(passed, [first], frames, [None]):
        if frame:
            duration = frame.duration / (1 + fields)
            due += (
                dataclasses.replace(frame, time=frame.time + i * duration, duration=duration)
                for i in range(1 + fields)
            )
        for decoded in bwdif(frame and frame.decoded):
            if (shown := due.popleft()).time >= first.time:
                yield dataclasses.replace(shown, decoded=decoded)
