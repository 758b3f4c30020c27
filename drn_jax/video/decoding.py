"""A video's frames in the order shown, each later than the last, whatever packets are damaged."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Generator, Iterable, Iterator
from fractions import Fraction
from typing import Any

from drn_jax.video import ffmpeg
from drn_jax.video.colours import Colours
from drn_jax.video.survey import Key, Look, Survey


@dataclasses.dataclass(frozen=True)
class Frame:
    time: Fraction  # Seconds from the start of the file.
    duration: Fraction
    decoded: Any
    look: Look


def in_order(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Moves a frame whose time does not fit between its neighbours'. No other is moved, and none is lost."""
    previous = None
    for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
        assert frame
        time, limit = frame.time, following.time if following else math.inf
        if previous and (time <= previous.time or previous.time < limit < time):
            step = previous.duration
            if previous.time + step >= limit:  # Half steps catch up with the clock.
                step = (Fraction(limit) - previous.time if limit > previous.time else frame.duration) / 2
            time = previous.time + step
        duration = frame.duration if time + frame.duration <= limit or limit <= time else limit - time
        previous = dataclasses.replace(frame, time=time, duration=Fraction(duration))
        yield previous


class Decoder:
    """Goes forward through the packets and decodes only those needed: seeking trusts a file's own clock."""

    def __init__(self, survey: Survey, damaged: set[float]) -> None:
        """The times of damaged packets are added to `damaged`."""
        self._survey, self._damaged, self._next = survey, damaged, math.inf
        self._container: Any = None
        keys = survey.keys
        # A stream may give its settings only where they change.
        self._changes = {new.number for old, new in itertools.pairwise(keys) if old.look != new.look}

    def close(self) -> None:
        if self._container:
            self._container.close()

    def _open(self) -> None:
        self.close()
        self._container = container = ffmpeg.open_input(self._survey.path)
        self._codec = container.streams[self._survey.index].codec_context
        self._codec.thread_count = 1  # With more, damage is concealed differently each time, or not at all.
        self._packets = (
            one for one in self._survey.packets(container) if one[1].stream_index == self._survey.index
        )

    def has_passed(self, key: Key) -> bool:
        """Whether starting there would mean going through the file again."""
        return self._container is not None and key.number < self._next

    def frames(self, start: float, lead: float = 0) -> Iterator[Frame]:
        """From a key frame at least `lead` seconds before `start`. A call ends the one before it."""
        keys = self._survey.keys
        place = bisect.bisect(keys, start - lead, key=lambda key: key.time)
        first = keys[place - 1].number if place and start > lead else 0
        if first < self._next:
            self._open()
        return in_order(self._timed(self._decoded(first), start))

    def _decoded(self, first: int) -> Generator[tuple[Any, bool]]:
        """Frames, and packets that are damaged, each with whether it is."""
        joined = (
            self._survey.clock.restarts or self._changes
        )  # A join is flagged as a loss, though it is none.
        for number, packet in self._packets:
            self._next = number + 1
            if number == first:
                self._codec.flush_buffers()
            if number >= first or number in self._changes:
                frames = ffmpeg.decode(self._codec, packet)
                if number >= first:
                    if frames is None or (packet.is_corrupt and not joined):
                        yield packet, True
                    yield from ((frame, frame.is_corrupt) for frame in frames or [])
        self._next = math.inf
        yield from ((frame, frame.is_corrupt) for frame in ffmpeg.decode(self._codec, None) or [])

    def _timed(self, items: Iterator[tuple[Any, bool]], start: float) -> Iterator[Frame]:
        survey, due = self._survey, Fraction(0)
        for item, damaged in items:
            ticks = item.pts if survey.stores_order and item.pts is not None else item.dts
            time = due if ticks is None else ticks * survey.time_base - survey.origin
            if damaged and (time >= start or not start):
                self._damaged.add(float(time))
            if isinstance(item, ffmpeg.pyav().VideoFrame):
                duration = max(item.duration, 0) * survey.time_base or 1 / survey.rate
                due = time + duration
                yield Frame(time, duration, item, self._look(item, float(time)))

    def _look(self, frame: Any, time: float) -> Look:
        keys, size = self._survey.keys, (frame.height, frame.width)
        place = bisect.bisect(keys, time + 1e-4, key=lambda key: key.time)
        near = [key.look for key in keys[max(0, place - 1) : place + 1]]
        if look := next((look for look in near if look.size == size), None):
            return look
        return Look(size, ffmpeg.fraction(self._codec.sample_aspect_ratio), Colours.of(frame))
