"""Writes new frames in the place of a video's own, and carries its sound and subtitles over."""

import contextlib
import logging
import os
import pathlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from drn_jax import storage
from drn_jax.errors import UserError
from drn_jax.imaging import video

# What players expect to find in each container, by prefix. Matroska takes all that FFmpeg can put in it.
_FITS = {
    ".mp4": ("aac", "mp3", "ac3", "eac3", "alac", "opus", "flac", "mov_text"),
    ".mov": ("aac", "mp3", "ac3", "eac3", "alac", "pcm_s16", "pcm_s24", "mov_text"),
    ".webm": ("opus", "vorbis", "webvtt"),
    ".mkv": ("",),
}


class _Tracks:
    """The source's other streams, read through a second handle in step with the video."""

    def __init__(self, source: Any, target: Any, suffix: str, start: Fraction, stop: float) -> None:
        self._target, self._start, self._stop = target, start, stop
        self._streams: dict[int, tuple[Any, bool]] = {}  # By source index: the new one, and whether a copy.
        for stream in (*source.streams.audio, *source.streams.subtitles):
            codec = stream.codec_context and stream.codec_context.codec
            copy = (
                codec
                and codec.canonical_name.startswith(_FITS[suffix])
                and codec.name in target.supported_codecs
            )
            if copy:
                new = target.add_stream_from_template(stream, opaque=True)
            elif codec and stream.type == "audio":
                channels = stream.codec_context.channels
                layout = stream.codec_context.layout if channels > 2 else ("mono", "stereo")[channels - 1]
                new = target.add_stream("libopus" if suffix == ".webm" else "aac", 48000, layout=layout)
                new.codec_context.bit_rate = 96_000 * channels
            else:
                logging.getLogger(__name__).warning(
                    "A %s file cannot hold %s stream %d.", suffix, stream.type, stream.index
                )
                continue
            new.metadata.update({k: v for k, v in stream.metadata.items() if k in ("language", "title")})
            new.disposition = int(stream.disposition.value)
            self._streams[stream.index] = new, copy
        self._reached = Fraction(0)
        if start > 10:
            source.seek(int((start - 10) * 10**6))
        self._packets = (
            packet for packet in source.demux() if packet.dts is not None and packet.pts is not None
        )

    def write_until(self, time: float) -> None:
        while (
            self._reached <= min(time, self._stop + 1) and (packet := next(self._packets, None)) is not None
        ):
            at = packet.pts * packet.time_base - self._start
            self._reached = max(self._reached, at)
            if packet.stream.index in self._streams and at < self._stop and (at >= 0 or not self._start):
                self._write(packet)

    def _write(self, packet: Any) -> None:
        stream, copy = self._streams[packet.stream.index]
        shift = round(self._start / packet.time_base)
        packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
        if copy:
            packet.stream = stream
            self._target.mux(packet)
        else:
            for frame in packet.decode():
                self._target.mux(stream.encode(frame))

    def finish(self) -> None:
        self.write_until(float("inf"))
        for stream, copy in self._streams.values():
            if not copy:
                self._target.mux(stream.encode(None))


class _Pictures:
    """The new video stream."""

    def __init__(
        self, container: Any, reader: video.Reader, suffix: str, size: tuple[int, int], crf: int
    ) -> None:
        self._container, self._colours = container, reader.colours
        (height, width), aspect, webm = size, reader.aspect, suffix == ".webm"
        if webm:  # Here PyAV can set a pixel's aspect only inside H.264, so make the pixels square.
            width, aspect = round(width * aspect / 2) * 2, Fraction(1)
        options = {"crf": str(crf)} | ({"b": "0", "cpu-used": "4", "row-mt": "1"} if webm else {})
        stream = self._stream = container.add_stream(
            "libvpx-vp9" if webm else "libx264", reader.rate, options
        )
        codec = stream.codec_context
        codec.height, codec.width = height, width
        codec.pix_fmt = ("yuv444p" if height % 2 or width % 2 else "yuv420p") + "10le" * reader.colours.deep
        stream.time_base = codec.time_base = reader.time_base
        codec.sample_aspect_ratio, codec.thread_type = aspect, "AUTO"
        codec.colorspace, codec.color_range = reader.colours.matrix, reader.colours.range
        codec.color_primaries, codec.color_trc = reader.colours.primaries, reader.colours.transfer
        stream.set_display_matrix(reader.display)
        self._durations: dict[int, int] = {}  # By time stamp, while the encoder holds the frame.

    def write(
        self, rgb: np.ndarray | None, time: Fraction = Fraction(0), duration: Fraction = Fraction(0)
    ) -> None:
        """One frame, resized to the stream's size if need be. None flushes the encoder."""
        codec, frame = self._stream.codec_context, None
        if rgb is not None:
            frame = video.pyav().VideoFrame.from_ndarray(rgb, self._colours.rgb_format)
            frame = frame.reformat(
                codec.width,
                codec.height,
                codec.pix_fmt,
                dst_colorspace=self._colours.matrix_name,
                dst_color_range=self._colours.range,
                interpolation=video.interpolation("LANCZOS"),
            )
            frame.pts, frame.time_base = round(time / codec.time_base), codec.time_base
            self._durations[frame.pts] = round(duration / codec.time_base)
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._container.mux(packet)


@contextlib.contextmanager
def writing(
    path: pathlib.Path, reader: video.Reader, size: tuple[int, int], crf: int, start: Fraction, length: float
) -> Iterator[Callable[[np.ndarray, video.Frame], None]]:
    """Yields `write(rgb, frame)` for the part of `reader` that begins at `start` seconds."""
    av, suffix = video.pyav(), path.suffix.lower()
    try:
        with (
            storage.replacing(path) as partial,
            video.open_container(reader.path) as source,
            av.open(os.path.abspath(partial), "w") as container,
        ):
            writer = _Pictures(container, reader, suffix, size, crf)
            tracks = _Tracks(source, container, suffix, reader.origin + start, length)

            def write(rgb: np.ndarray, frame: video.Frame) -> None:
                writer.write(rgb, frame.time - start, frame.duration)
                tracks.write_until(float(frame.time - start))

            yield write
            writer.write(None)
            tracks.finish()
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise
        raise UserError(
            f"{path} cannot be encoded ({error.strerror}). Try a .mkv output, or a smaller --height."
        ) from None
