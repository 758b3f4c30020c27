"""Writes new frames in the place of a video's own, with all else that the source holds."""

import heapq
import io
import logging
import pathlib
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from drn_jax.errors import UserError
from drn_jax.video import extras, ffmpeg, tracks
from drn_jax.video.encoding import Encoding
from drn_jax.video.pieces import Pieces
from drn_jax.video.reader import Reader

_log = logging.getLogger(__name__)
_UNKEPT = {  # Kinds of a frame's side data.
    "A53_CC": "the closed captions",
    "DYNAMIC_HDR_PLUS": "the HDR10+ data",
    "DOVI_METADATA": "the Dolby Vision data",
    "SPHERICAL": "the 360° projection",
    "STEREO3D": "the 3D layout",
    "ICC_PROFILE": "the ICC profile",
}


class Writer:
    """Rehearses all but the frames, so that what cannot be written is known before any is enlarged.

    Frames then go to `pieces`, which are kept beside `path`, and `finish` writes the file.
    """

    def __init__(
        self, path: pathlib.Path, reader: Reader, size: tuple[int, int], crf: int, stamp: str
    ) -> None:
        self._path, self._suffix, self._reader, self._stamp = path, path.suffix.lower(), reader, stamp
        survey, start = reader.survey, reader.first.time if reader.start else Fraction(0)
        self._span = tracks.Span(survey.origin + start, survey.origin + reader.stop, reader.start > 0)
        self._encoding = Encoding(reader, self._suffix, size, crf)
        lost = self._rehearse()
        self._ways, lost_tracks, self._damaged_sound = tracks.plan(survey, self._suffix, self._span)
        if survey.missing:
            _log.warning("%s %s. The part before that is enlarged.", reader.path, survey.missing)
        if lost := lost_tracks + lost:
            advice = "" if self._suffix == ".mkv" else " A .mkv file holds more."
            _log.warning(
                "%s: a %s file cannot hold %s.%s", reader.path, self._suffix, ", ".join(lost), advice
            )
        self.pieces = Pieces(path.parent, self._encoding, start, reader.damaged)

    def _rehearse(self) -> list[str]:
        """Writes one black frame and the extras, and names what does not come back."""
        encoding, reader, trial = self._encoding, self._reader, io.BytesIO()
        try:
            packet = encoding.black()
            packet.duration = round(1 / reader.rate / encoding.time_base)
            self._write(trial, [packet], {})
        except ffmpeg.pyav().FFmpegError as error:
            raise UserError(
                f"{reader.path}: video stream {reader.survey.index} cannot be encoded at {encoding.size[1]}×"
                f"{encoding.size[0]} ({error.strerror}). Give a smaller --height, or a .mkv output."
            ) from None
        trial.seek(0)
        with ffmpeg.open_input(reader.path) as source, ffmpeg.open_input(trial) as result:
            lost = extras.lost(source, result, self._span)
            main = source.streams[reader.survey.index]
            others = [one for one in source.streams.video if one is not main and not ffmpeg.is_cover(one)]
            others += [
                one
                for one in source.streams.data
                if not (one.name == "bin_data" and source.chapters()) and one.name != "dvd_nav_packet"
            ]
            unkept = extras.withheld(source) + list(map(tracks.describe, others))
            beside = any(name.lower() == "alpha_mode" and on == "1" for name, on in main.metadata.items())
        first = reader.first.decoded
        unkept += [name for kind, name in _UNKEPT.items() if kind in {one.name for one in first.side_data}]
        unkept += ["the transparency"] * (beside or any(one.is_alpha for one in first.format.components))
        if unkept:
            _log.warning("%s: leaving out %s.", reader.path, ", ".join(unkept))
        return lost + ["more than 8 bits"] * (reader.look.colours.deep and not encoding.deep)

    def _write(
        self, file: pathlib.Path | io.BytesIO, frames: Iterable, ways: Mapping[int, tracks.Way]
    ) -> None:
        survey, display = self._reader.survey, self._reader.first.decoded.side_data.get("DISPLAYMATRIX")
        with (
            ffmpeg.open_input(survey.path) as source,
            ffmpeg.open_input(survey.path) as for_covers,
            ffmpeg.open_output(file, self._suffix) as container,
        ):
            video = self._encoding.add_stream(container)
            video.set_display_matrix(display and np.frombuffer(bytes(display), np.int32).tolist())
            others = tracks.Tracks(source, container, ways, self._span)
            for index, stream in {survey.index: video, **others.streams}.items():
                stream.metadata.update(extras.tags(source.streams[index].metadata, ("language", "title")))
            video.metadata[ffmpeg.STAMP_TAG] = self._stamp
            covers = extras.add(for_covers, container, self._span)
            container.start_encoding()
            container.mux(covers)

            def pictures() -> Iterator[Any]:
                for packet in frames:
                    packet.stream = video
                    yield packet

            rest = others.packets(packet for _, packet in survey.packets(source)) if ways else []
            container.mux(heapq.merge(pictures(), rest, key=lambda one: one.dts * float(one.time_base)))

    def finish(self) -> None:
        self.pieces.finish()
        self._write(self._path, self.pieces.packets(), self._ways)
        counts = {
            "of video": len(self._reader.damaged),
            "of sound": self._damaged_sound,
            "unreadable": self._reader.survey.unreadable,
        }
        if total := sum(counts.values()):
            parts = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
            _log.warning("%s: passed over %d damaged packet(s): %s.", self._reader.path, total, parts)
