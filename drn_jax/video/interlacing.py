"""Finds interlacing that a file does not flag, and removes it."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from drn_jax.video import ffmpeg
from drn_jax.video.decoding import Decoder, Frame
from drn_jax.video.survey import Key, Look

_ORDERS = ("tff", "bff")  # Top or bottom field first.
_PLACES, _FRAMES = 12, 180  # Of each section, that are sampled.
_SMALLEST = 8  # Side that the filters take.


def _is_combed(before: Any, frame: Any) -> bool:
    """Whether, where it moves, a frame's rows zigzag much as they would if half came from the one before."""
    step = frame.width // 320 + 1
    old, new = (one.to_ndarray(format="gray")[:, ::step].astype(np.int16) for one in (before, frame))
    moved = np.abs(new - old) > 8
    moved = moved[:-2] | moved[1:-1] | moved[2:]

    def zigzag(rows: np.ndarray) -> int:
        above, below = rows[1:-1] - rows[:-2], rows[1:-1] - rows[2:]
        return np.minimum(np.abs(above), np.abs(below))[moved & ((above > 0) == (below > 0))].sum()

    is_odd = np.arange(len(new))[:, None] % 2
    return 4 * zigzag(new) >= min(zigzag(np.where(is_odd, old, new)), zigzag(np.where(is_odd, new, old)))


def _votes(frames: Iterable[Frame], look: Look) -> Iterator[str]:
    """What FFmpeg's `idet` makes of each frame of that section: tff, bff, progressive or undetermined."""
    idet, before = None, None
    for frame in itertools.takewhile(lambda frame: frame.look == look, frames):
        if frame.decoded.interlaced_frame:
            yield "flagged"
            continue
        idet = idet or ffmpeg.Filters(frame.decoded, "idet")
        for judged in idet(frame.decoded):
            if before:  # `idet` takes sharp edges that move up or down for fields, so look for the combs.
                vote = judged.metadata["lavfi.idet.single.current_frame"]
                yield "progressive" if vote in _ORDERS and not _is_combed(before, judged) else vote
            before = judged


def field_orders(decoder: Decoder, keys: list[Key], start: float, forced: bool) -> dict[Look, str]:
    """Gives "tff" or "bff" for each section that is interlaced though unflagged, or for each if `forced`.

    A section is judged as a whole, since a verdict for each frame would make the picture flicker.
    """
    votes: dict[Look, collections.Counter] = collections.defaultdict(collections.Counter)
    frames: Iterator[Frame] = iter(())
    for look, group in itertools.groupby(keys, lambda key: key.look):
        places = list(group)
        places = places[:: math.ceil(len(places) / _PLACES)]
        for key in places if min(look.size) >= _SMALLEST else []:
            if not decoder.has_passed(key):
                frames = decoder.frames(key.time + 1e-4)
            due = (frame for frame in frames if frame.time + 1e-4 >= max(key.time, start))
            votes[look].update(_votes(itertools.islice(due, _FRAMES // len(places)), look))
    orders = {}
    for look, count in votes.items():
        order, other = sorted(_ORDERS, key=lambda name: -count[name])
        # Noise and fine lines fool `idet` either way round. Real fields keep to one order.
        clear = count[order] >= max(3 + 4 * count[other], count["progressive"] / 2, count.total() / 10)
        if (clear or forced) and count[order] > count["flagged"]:
            orders[look] = order
    return orders


def deinterlaced(frames: Iterable[Frame], mode: str, orders: Mapping[Look, str]) -> Iterator[Frame]:
    """One frame for each frame, or for each field. The filter starts afresh wherever the picture changes."""
    for (look, _), group in itertools.groupby(frames, lambda frame: (frame.look, frame.decoded.format.name)):
        if mode == "off" or min(look.size) < _SMALLEST:
            yield from group
        else:
            every = mode != "auto" or look in orders
            yield from _filtered(group, every, mode == "fields", orders.get(look, "auto"))


def _filtered(frames: Iterator[Frame], every: bool, fields: bool, order: str) -> Iterator[Frame]:
    passed: list[
        Frame
    ] = []  # The last frame that needed no filter, which the first that does is compared with.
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
