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


def _canvas(looks: list[Look]) -> Look:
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
      canvas: a picture that holds every frame.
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
        self._orders: dict[Look, str] = {}
        if deinterlace != "off":
            with contextlib.closing(Decoder(survey, set())) as decoder:
                self._orders = interlacing.field_orders(decoder, keys, start, deinterlace != "auto")
        if self._orders and deinterlace == "auto":
            _log.info("%s is interlaced, though not flagged so. If it is not, give --deinterlace=off.", path)
        with contextlib.closing(self.frames()) as frames:
            first = next(frames, None)
        if not first:
            if start or stop < math.inf:
                raise UserError(f"{path} has no frames in that span. Check --start and --duration.")
            raise UserError(f"{path} holds no video frames that can be decoded. Copy or encode it again.")
        self.first = first
        self.canvas = _canvas(list(dict.fromkeys([first.look, *(key.look for key in keys)])))
        self.rate = survey.rate * (2 if deinterlace == "fields" else 1)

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
        frames = decoder.frames(start, LEAD)
        for frame in interlacing.deinterlaced(frames, self._mode, self._orders):
            if frame.time + _ROUNDING >= self.stop:
                return
            if frame.time + _ROUNDING >= start:
                yield frame

    def frames(self, start: float | None = None) -> Generator[Frame]:
        """Those of the span, or those of it from `start` on."""
        with contextlib.closing(Decoder(self.survey, self.damaged)) as decoder:
            yield from self._from(decoder, self.start if start is None else start)

    def frames_at(self, times: Iterable[float]) -> Iterator[Frame]:
        """The first frame from each of these rising times on."""
        with contextlib.closing(Decoder(self.survey, self.damaged)) as decoder:
            for time in times:
                yield from itertools.islice(self._from(decoder, time), 1)
