"""Reads video as RGB frames, for `upscale` and `adapt` alike."""

import bisect
import contextlib
import dataclasses
import itertools
import logging
import math
import pathlib
from collections.abc import Generator, Iterable, Iterator
from fractions import Fraction

import numpy as np

from drn_jax.errors import UserError
from drn_jax.video import ffmpeg, interlacing
from drn_jax.video.decoding import Decoder, Frame
from drn_jax.video.survey import LEAD, Look, Survey

_log = logging.getLogger(__name__)
_ROUNDING = 1e-6  # FFmpeg gives a file's start in microseconds.
_STILL = 0.1  # Seconds that a frame must stay on screen past its time, or past the start, to count as held.
_ADVICE = {
    "film": "seems to be film with 3:2 pulldown. Give --deinterlace=film for its whole frames.",
    **dict.fromkeys(("tff", "bff"), "is interlaced, though not flagged so. If not, give --deinterlace=off."),
    **dict.fromkeys(("tff?", "bff?"), "may be interlaced. If combs show, give --deinterlace=frames."),
}


def _holding(looks: list[Look]) -> Look:
    """The smallest picture that holds each of these at its own shape, with no loss of detail."""
    main = max(looks, key=lambda look: (math.prod(look.size), -look.aspect))
    heights, widths = [], []
    for look in looks:
        wider = look.aspect / main.aspect
        heights.append(math.ceil(look.size[0] / min(wider, Fraction(1))))
        widths.append(math.ceil(look.size[1] * max(wider, Fraction(1))))
    colours = dataclasses.replace(main.colours, deep=any(look.colours.deep for look in looks))
    return Look((max(heights), max(widths)), main.aspect, colours)


class Reader:
    """The main video stream of a file, from `start` up to `stop` seconds. Frames are as stored, not turned.

    Attributes:
      look: of a picture that holds every frame.
      first: the first frame, for what it says about all.
      damaged: the times of the packets that could not be decoded, or not wholly, so far.
    """

    def __init__(
        self, path: pathlib.Path, start: float = 0, stop: float = math.inf, deinterlace: str = "auto"
    ) -> None:
        self.path, self.start, self.stop, self._mode = path, start, stop, deinterlace
        self.damaged: set[float] = set()
        try:
            survey = self.survey = Survey(path, start, stop)
        except ffmpeg.pyav().FFmpegError as error:
            raise UserError(
                f"{path} cannot be read as video ({error.strerror}). Copy or encode it again."
            ) from None
        before = max(0, bisect.bisect(survey.keys, start + _ROUNDING, key=lambda key: key.time) - 1)
        keys = [key for key in survey.keys[before:] if key.time + _ROUNDING < stop]
        if deinterlace == "film" and not 29.9 < survey.rate < 30.1:
            raise UserError(
                f"{path} has {float(survey.rate):.4g} frames a second, and 3:2 pulldown gives 29.97. "
                "Leave out --deinterlace=film."
            )
        self._verdicts: dict[Look, str] = {}
        if deinterlace not in ("off", "film"):
            with contextlib.closing(Decoder(survey, set())) as decoder:
                self._verdicts = interlacing.verdicts(decoder, keys, start)
        for advice in sorted({_ADVICE[one] for one in self._verdicts.values() if deinterlace == "auto"}):
            _log.warning("%s %s", path, advice)
        with contextlib.closing(self.frames()) as frames:
            first = next(frames, None)
        if not first:
            if start or stop < math.inf:
                raise UserError(f"{path} has no frames in that span. Check --start and --duration.")
            raise UserError(f"{path} holds no video frames that can be decoded. Copy or encode it again.")
        self.first = first
        self.look = _holding(list(dict.fromkeys([first.look, *(key.look for key in keys)])))
        self.rate = survey.rate * Fraction({"fields": "2", "film": "4/5"}.get(deinterlace, 1))

    @property
    def duration(self) -> float:
        """Of the whole file, in seconds."""
        survey = self.survey
        if survey.clock.restarts or survey.missing:
            return survey.length
        return survey.stated_duration or float(survey.frames / survey.rate)

    def rgb(self, frame: Frame) -> np.ndarray:
        """uint8 or uint16 [H, W, 3], at the frame's own size."""
        return frame.look.colours.to_rgb(frame.decoded)

    def _from(self, decoder: Decoder, start: float) -> Iterator[Frame]:
        """A frame that is held on screen across either end of the span is shown up to that end."""
        begin = Fraction(self.start).limit_denominator(10**6)
        frames = interlacing.deinterlaced(decoder.frames(start, LEAD), self._mode, self._verdicts)
        for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
            assert frame
            if frame.time + _ROUNDING >= self.stop:
                return
            time, end = frame.time, frame.time + frame.duration
            if following and following.time > end + _STILL:
                end = following.time
            elif not following and end <= begin:  # The sound may play on.
                end = max(end, Fraction(self.survey.length))
            if end > begin + _STILL and time + _ROUNDING < begin:
                time = begin
            parts = [(time, end)]
            if end > self.stop + _STILL or (not following and time > frame.time):
                # It comes again, since few players heed a last frame's duration.
                end = Fraction(min(float(end), self.stop)).limit_denominator(10**6)
                again = end - Fraction(1, 25)
                parts = [(time, again), (again, end)] if again > time + _STILL else [(time, end)]
            for time, end in parts:
                if time + _ROUNDING >= start:
                    yield dataclasses.replace(frame, time=time, duration=end - time)

    def frames(self, start: float | None = None) -> Generator[Frame]:
        """Those of the span. Any before `start` may be left out."""
        if start is None or self._mode == "film":  # Which frames are spare depends on where counting began.
            start = self.start
        with contextlib.closing(Decoder(self.survey, self.damaged)) as decoder:
            yield from self._from(decoder, start)

    def frames_at(self, times: Iterable[float]) -> Iterator[Frame]:
        """The first frame from each of these rising times on."""
        with contextlib.closing(Decoder(self.survey, self.damaged)) as decoder:
            for time in times:
                yield from itertools.islice(self._from(decoder, time), 1)
