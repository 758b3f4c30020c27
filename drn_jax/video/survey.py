"""What one pass over a file's packets tells: its clock, its key frames and where its picture changes."""

import collections
import dataclasses
import math
import pathlib
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from drn_jax import progress
from drn_jax.errors import UserError
from drn_jax.video import ffmpeg
from drn_jax.video.clock import Clock
from drn_jax.video.colours import Colours

LEAD = 1  # Seconds that are decoded before the first frame wanted, for the filters to settle.
_KEY_SPACING = 25  # Packets between the key frames that are looked at, where every frame is one.


@dataclasses.dataclass(frozen=True)
class Look:
    """What stays the same through one section of a video."""

    size: tuple[int, int]
    aspect: Fraction  # Of a pixel.
    colours: Colours
    stretch: int = 0  # How many restarts of the clock come before.


class Key(NamedTuple):
    """A packet from which decoding can start."""

    number: int
    time: float
    look: Look


class Survey:
    """Looks at the frames from `start` to `stop` seconds, and at the times of all before them."""

    def __init__(self, path: pathlib.Path, start: float, stop: float) -> None:
        self.path, self.frames, self.unreadable = path, 0, 0
        self.missing = ""  # Says so if a part of the file is.
        self._end, self._position = 0.0, 0  # The furthest time and byte seen.
        with ffmpeg.open_input(path) as container:
            if not (stream := ffmpeg.main_stream(container)):
                raise UserError(f"{path} holds no video that can be read. Name a video or a picture.")
            self.index: int = stream.index
            self.time_base = ffmpeg.fraction(stream.time_base)
            average = ffmpeg.fraction(stream.average_rate, 25)
            guessed = ffmpeg.fraction(stream.guessed_rate, average)
            self.rate = average if guessed == 2 * average else guessed  # The guess may count fields.
            self.stated_duration = container.duration / 10**6 if container.duration else None
            self.stores_order = container.format.name != "avi"  # AVI has only the times of decoding.
            self._jumps = bool(container.format.flags & ffmpeg.pyav().format.Flags.ts_discont.value)
            stated_start = Fraction(container.start_time or 0, 10**6)
            latest = float(stated_start) + (self.stated_duration or math.inf)
            self.clock = Clock(self.index, self._jumps, latest)
            keys = self._scan(container, float(stated_start), start, stop)
        self.clock.settle(float(1 / self.rate))
        first = Fraction(self.clock.first_shown).limit_denominator(self.time_base.denominator)
        self.origin = max(stated_start, min(first, Fraction(0)))  # The time that counts as 0.
        if self._jumps and abs(first - self.origin) > 10:
            self.origin = first
        self.length = self.clock.end - self.origin
        self.keys = list(self._repaired(keys))

    def _repaired(self, keys: list[Key]) -> Iterator[Key]:
        """On the repaired clock, and without any whose time is out of line."""
        times = [key.time + self.clock.offset(self.index, key.number) - self.origin for key in keys]
        last = -math.inf
        for key, time, following in zip(keys, times, [*times[1:], math.inf], strict=False):
            if last < time and not last < following < time:
                look, last = dataclasses.replace(key.look, stretch=self.clock.stretch(key.number)), time
                yield Key(key.number, time, look)

    def _numbered(self, container: Any) -> Iterator[tuple[int, Any | None]]:
        """Each packet with its number in its stream. Those of a bare stream are given times."""
        counts = collections.Counter[int]()
        bare = container.format.flags & ffmpeg.pyav().format.Flags.no_timestamps.value
        frame = round(1 / self.rate / self.time_base) or 1
        due = -container.streams[self.index].codec_context.reorder_depth * frame
        for packet in ffmpeg.demux(container):
            if packet is None:
                yield 0, None
                continue
            if bare:
                packet.dts = due if packet.dts is None else packet.dts
                due = packet.dts + (packet.duration or frame)
            if self._jumps and None not in (packet.pts, packet.dts):
                wrong = abs(packet.pts - packet.dts) * float(packet.time_base) > 10 + 16 / self.rate
                packet.pts = None if wrong else packet.pts
            yield counts[packet.stream_index], packet
            counts[packet.stream_index] += 1

    def packets(self, container: Any) -> Iterator[tuple[int, Any]]:
        """From the start of the file, numbered within their streams and with their times repaired."""
        shown = 0
        for number, packet in self._numbered(container):
            if packet is None:
                continue
            if packet.stream_index == self.index and (shown := number) >= self.frames:
                return  # The survey stopped here.
            place = (self.index, shown) if packet.stream.type == "subtitle" else (packet.stream_index, number)
            if offset := self.clock.offset(*place):
                shift(packet, round(offset / float(packet.time_base)))
            yield number, packet

    def _note(self, number: int, packet: Any) -> None:
        tick, is_video = float(packet.time_base or 0), packet.stream_index == self.index
        duration = (packet.duration or 0) * tick or (float(1 / self.rate) if is_video else 0)
        pts = None if packet.pts is None else packet.pts * tick
        if packet.dts is not None and (is_video or packet.stream.type == "audio"):
            self.clock.note(packet.stream_index, number, packet.dts * tick, pts, duration)
        self._end = max(self._end, (pts or 0) + duration)
        self._position = max(self._position, (packet.pos or 0) + packet.size)

    def _scan(self, container: Any, origin: float, start: float, stop: float) -> list[Key]:
        stream, last_key = container.streams[self.index], -2
        keys: list[Key] = []
        usual_aspect = ffmpeg.fraction(stream.codec_context.sample_aspect_ratio)
        waiting: list[tuple[int, Any]] = []  # Of the key frames before the span, only the last matters.
        for number, packet in progress.bar(
            self._numbered(container), "Checking", "packet", delay=5, leave=False
        ):
            if packet is None:
                self.unreadable += 1
                continue
            self._note(number, packet)
            if packet.stream_index != self.index:
                continue
            self.frames, played = number + 1, self.clock.first_shown - origin + self.clock.played
            early = played + self.clock.skipped < start - 3 * LEAD
            if packet.is_keyframe:
                if number > last_key + 1 or number % _KEY_SPACING == 0:
                    waiting = [*([] if early else waiting), (number, packet)]
                last_key = number
            if not early:
                keys += filter(None, (_key(stream, *one, usual_aspect) for one in waiting))
                waiting = []
            if min(played, self.clock.played) > stop + 10:
                return keys
        self._check_end(container)
        return keys + list(filter(None, (_key(stream, *one, usual_aspect) for one in waiting)))

    def _check_end(self, container: Any) -> None:
        stated, size = self.stated_duration, self.path.stat().st_size
        exact = container.format.name.startswith(("mov", "matroska"))  # Others estimate their length.
        if exact and stated and self._end < stated - max(0.5, 2 / self.rate):
            self.missing = f"is cut short: it ends after {self._end:.1f} of {stated:.1f} seconds"
        elif self._jumps and size - self._position > max(2**20, size / 20):
            self.missing = f"has only damage or other streams in its last {1 - self._position / size:.0%}"


def shift(packet: Any, ticks: int) -> None:
    packet.pts, packet.dts = (None if time is None else time + ticks for time in (packet.pts, packet.dts))


def _key(stream: Any, number: int, packet: Any, usual_aspect: Fraction) -> Key | None:
    """None unless the packet gives a frame on its own."""
    codec, times = stream.codec_context, {packet.pts, packet.dts} - {None}
    frames = [frame for one in (packet, None) for frame in ffmpeg.decode(codec, one) or []]
    codec.flush_buffers()
    if not frames or frames[0].is_corrupt or not times:
        return None
    aspect = ffmpeg.fraction(codec.sample_aspect_ratio)
    if aspect == usual_aspect:  # Then the container has the last word.
        aspect = ffmpeg.fraction(stream.sample_aspect_ratio)
    look = Look((frames[0].height, frames[0].width), aspect, Colours.of(frames[0]))
    return Key(number, max(times) * float(packet.time_base), look)
