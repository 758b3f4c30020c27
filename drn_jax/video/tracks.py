"""Carries a video's sound and subtitles over: copied where that is safe, and else encoded or named."""

import collections
import dataclasses
import io
import itertools
import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from drn_jax import progress
from drn_jax.errors import UserError
from drn_jax.imaging.io import credits
from drn_jax.video import ffmpeg
from drn_jax.video.survey import LEAD, Survey, shift

_log = logging.getLogger(__name__)
# What players expect to find in each container, by prefix. Matroska takes all that FFmpeg can put in it.
_FITS = {
    ".mp4": ("aac", "mp3", "ac3", "eac3", "alac", "opus", "flac", "mov_text"),
    ".mov": ("aac", "mp3", "ac3", "eac3", "alac", "pcm_s16", "pcm_s24", "mov_text"),
    ".webm": ("opus", "vorbis", "webvtt"),
    ".mkv": ("",),
}
# Of subtitles, only kinds that can be searched for coordinates, and the pictures of discs and broadcasts.
_TEXTS, _BITMAPS = (
    ("subrip", "ass", "ssa", "webvtt", "mov_text", "text"),
    ("dvd_", "dvb_subtitle", "hdmv_pgs"),
)
_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
_RATE = 48_000
_SLIP = 0.015  # Seconds. A larger gap or overlap in the sound is filled or cut.
_LONGEST_CUT = 0.05  # Seconds of sound that a copy may lose where a span begins inside a packet.


@dataclasses.dataclass(frozen=True)
class Span:
    """In seconds on the repaired clock. `start` becomes 0."""

    start: Fraction
    stop: float
    cut: bool  # Otherwise what comes before `start` is the codec's own run-up, and is kept.


@dataclasses.dataclass(frozen=True)
class Way:
    """How a stream is carried: by this encoder, or without one as a copy."""

    encoder: str = ""
    layout: str = ""
    rate: int = _RATE


def _codec(stream: Any) -> str:
    return stream.codec_context.codec.canonical_name if stream.codec_context else "an unknown codec"


def describe(stream: Any) -> str:
    return f"{stream.type} stream {stream.index} ({_codec(stream)})"


class _Copy:
    def __init__(self, source: Any, container: Any, span: Span) -> None:
        self.stream = container.add_stream_from_template(source, opaque=True)
        codec = self.stream.codec_context
        if _codec(source) == "dvd_subtitle" and b"size:" not in (header := codec.extradata or b""):
            # Or players would place them on the new picture.
            old = ffmpeg.main_stream(source.container).codec_context  # type: ignore[union-attr]
            codec.extradata = b"size: %dx%d\n" % (old.width, old.height) + header
        self._cut, self._last = span.cut or source.type == "subtitle", -math.inf
        self._together = source.type == "subtitle" and container.format.name in ("matroska", "webm")

    def __call__(self, packet: Any | None) -> Iterator[Any]:
        if packet is None or packet.pts is None:
            return
        if self._cut and packet.pts < 0:
            if self.stream.type != "subtitle" or packet.pts + (packet.duration or 0) <= 0:
                return
            packet.pts, packet.duration = 0, packet.pts + packet.duration  # It is still on screen.
        packet.pts = packet.dts = self._last = max(packet.pts, self._last + (not self._together))
        packet.stream = self.stream
        yield packet


class _Encode:
    """Converts each kind of frame to one, and has `aresample` hold the samples to their times."""

    def __init__(self, source: Any, container: Any, span: Span, way: Way) -> None:
        self.stream, self._rate = container.add_stream(way.encoder, way.rate, layout=way.layout), way.rate
        codec = self.stream.codec_context
        codec.bit_rate, codec.time_base = 96_000 * codec.layout.nb_channels, Fraction(1, way.rate)
        codec.format = {"flac": "s32", "alac": "s32p"}.get(way.encoder, codec.format)
        self._decoder, self._layout = source.codec_context, codec.layout
        self._kind: tuple | None = None
        self._convert: Any = lambda frame: []
        end = [f"atrim=end={span.stop - span.start:f}"] if span.stop < math.inf else []
        drift = 100 if codec.codec.lossy else 1  # The samples a second that may be stretched. 1 is none.
        steady = f"aresample=async={drift}:min_hard_comp={_SLIP}:first_pts=0"
        self._steady, self._due = ffmpeg.Filters(self._silence(0), steady, *end), 0

    def _silence(self, pts: int) -> Any:
        samples = np.zeros((1, 16 * self._layout.nb_channels), np.float32)
        frame = ffmpeg.pyav().AudioFrame.from_ndarray(samples, "flt", self._layout)
        frame.sample_rate, frame.pts, frame.time_base = self._rate, pts, Fraction(1, self._rate)
        return frame

    def _converted(self, packet: Any | None) -> Iterator[Any]:
        for frame in ffmpeg.decode(self._decoder, packet) or []:
            if (kind := (frame.layout.name, frame.sample_rate, frame.format.name)) != self._kind:
                yield from self._convert(None)
                wanted = f"sample_fmts=flt:sample_rates={self._rate}:channel_layouts={self._layout.name}"
                self._kind, self._convert = kind, ffmpeg.Filters(frame, f"aformat={wanted}", "asettb=1/sr")
            yield from self._convert(frame)
        if packet is None:
            yield from self._convert(None)

    def __call__(self, packet: Any | None) -> Iterator[Any]:
        for frame in self._converted(packet):
            frame.pts = self._due if frame.pts is None else frame.pts
            # The filter would make all of a long gap's silence at once.
            marks = range(max(self._due, 0) + self._rate, frame.pts - self._rate, self._rate)
            self._due = frame.pts + frame.samples
            for one in itertools.chain(map(self._silence, marks), [frame]):
                yield from self._encoded(self._steady(one))
        if packet is None:
            yield from self._encoded([*self._steady(None), None])

    def _encoded(self, frames: list) -> Iterator[Any]:
        return (packet for frame in frames for packet in self.stream.encode(frame))


class Tracks:
    """Adds the source's streams to a container, each in its way."""

    def __init__(self, source: Any, container: Any, ways: Mapping[int, Way], span: Span) -> None:
        self._span = span
        self._tracks: dict[int, _Copy | _Encode] = {}
        for index, way in ways.items():
            old = source.streams[index]
            track = _Encode(old, container, span, way) if way.encoder else _Copy(old, container, span)
            track.stream.disposition = int(old.disposition.value)
            self._tracks[index] = track
        self.streams = {index: track.stream for index, track in self._tracks.items()}

    def packets(self, source: Iterable[Any]) -> Iterator[Any]:
        """The new streams' packets, from the source's."""
        span = self._span
        for packet in source:
            if (track := self._tracks.get(packet.stream_index)) and _within(packet, span):
                shift(packet, -round(span.start / ffmpeg.fraction(packet.time_base)))
                yield from track(packet)
        for track in self._tracks.values():
            yield from track(None)


def _within(packet: Any, span: Span) -> bool:
    if packet.pts is None:
        return not span.cut
    tick = float(packet.time_base)
    return packet.pts * tick < span.stop and (packet.pts + (packet.duration or 0)) * tick > span.start - LEAD


@dataclasses.dataclass
class _Sound:
    """What decoding a stream showed."""

    seconds: dict = dataclasses.field(default_factory=collections.Counter)  # By layout and rate.
    damaged: int = 0
    even: bool = True  # Whether each packet began where the last ended.
    due: float | None = None

    def listen(self, packet: Any, cut: bool) -> None:
        frames = ffmpeg.decode(packet.stream.codec_context, packet)
        self.damaged += frames is None or any(frame.is_corrupt for frame in frames)
        self.even &= packet.pts is not None
        for frame in frames or []:
            length = frame.samples / frame.sample_rate
            self.seconds[frame.layout.name, frame.sample_rate] += length
            time = frame.time or 0
            self.even &= self.due is None or abs(time - self.due) < _SLIP
            self.even &= not (cut and length > _LONGEST_CUT)
            self.due = time + length

    def layout(self) -> str:
        """A usual one with room for the most channels that are heard for more than a glitch."""
        least = min(0.25, max(self.seconds.values()))
        heard = [ffmpeg.pyav().AudioLayout(name) for (name, _), time in self.seconds.items() if time >= least]
        widest = max(heard, key=lambda layout: layout.nb_channels)
        has_bass = any(channel.name == "LFE" for channel in widest.channels)
        return _LAYOUTS.get(max(widest.nb_channels, 6 * has_bass), widest.name)


def _fault(survey: Survey, suffix: str, index: int, way: Way) -> str | None:
    """Tries a stream's first packets: only the muxer and the encoder know what they take."""
    try:
        with ffmpeg.open_input(survey.path) as source, ffmpeg.open_output(io.BytesIO(), suffix) as container:
            tracks = Tracks(source, container, {index: way}, Span(survey.origin, survey.origin + 5.0, False))
            container.start_encoding()
            container.mux(
                tracks.packets(packet for _, packet in itertools.islice(survey.packets(source), 500))
            )
    except (ffmpeg.pyav().FFmpegError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)
    return None


def _ways(stream: Any, sound: _Sound | None, suffix: str, joined: bool) -> Iterator[Way]:
    """Best first. A copy keeps its faults, so only sound that has none is copied."""
    codec = stream.codec_context.codec
    whole = not sound or (sound.even and len(sound.seconds) == 1 and not sound.damaged and not joined)
    name = codec.canonical_name
    fits = name.startswith(_FITS[suffix]) and (sound or name in _TEXTS or name.startswith(_BITMAPS))
    if whole and fits:
        yield Way()
    if sound:
        layout, rate = sound.layout(), max(rate for _, rate in sound.seconds)
        exact = ("flac", "pcm_s24le") if suffix == ".mkv" else (name,) if fits and not codec.lossy else ()
        lossless = [Way(encoder, layout, rate) for encoder in exact]
        lossy = [Way("libopus", layout) if suffix == ".webm" else Way("aac", layout, max(rate, 44_100))]
        lossy += [Way("aac", layout)] * (suffix != ".webm")  # For a rate that AAC lacks.
        yield from lossy + lossless if codec.lossy else lossless + lossy


def plan(survey: Survey, suffix: str, span: Span) -> tuple[dict[int, Way], list[str], int]:
    """The way for each stream that can be carried, the names of the others, and the damaged packets."""
    with ffmpeg.open_input(survey.path) as source:
        sounds = {stream.index: _Sound() for stream in source.streams.audio if stream.codec_context}
        texts = {one.index for one in source.streams.subtitles if _codec(one) in _TEXTS}
        packets, placed = survey.packets(source) if sounds or texts else [], set()
        for _, packet in progress.bar(packets, "Checking the sound", "packet", delay=5, leave=False):
            if (sound := sounds.get(packet.stream_index)) and _within(packet, span):
                sound.listen(packet, span.cut)
            elif packet.stream_index in texts:
                words = re.sub(r"\{\\.*?\}", "", credits.decoded(bytes(packet)))  # Without ASS's positions.
                placed |= {packet.stream_index} if credits.has_coordinates(words) else set()
        ways, lost = {}, []
        for stream in (*source.streams.audio, *source.streams.subtitles):
            sound, fault = sounds.get(stream.index), None
            if stream.index in placed:
                _log.warning("%s: leaving out %s, which has coordinates.", survey.path, describe(stream))
                continue
            if sound and not sound.seconds:
                _log.warning("%s has no sound that can be decoded in %s.", survey.path, describe(stream))
                continue
            for way in (
                _ways(stream, sound, suffix, survey.clock.restarts > 0) if stream.codec_context else []
            ):
                if not (fault := _fault(survey, suffix, stream.index, way)):
                    ways[stream.index] = way
                    break
            else:
                if sound:
                    raise UserError(
                        f"{survey.path}: a {suffix} file cannot hold {describe(stream)}, {sound.layout()} "
                        f"({fault}). Give --format=mkv or a .mkv output."
                    )
                lost.append(describe(stream))
    return ways, lost, sum(sound.damaged for sound in sounds.values())
