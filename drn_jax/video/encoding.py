"""How the new frames are encoded."""

import io
from fractions import Fraction
from typing import Any

import numpy as np

from drn_jax.video import ffmpeg, hdr10
from drn_jax.video.reader import Reader

_SAME_SHAPE = 0.03  # A frame is stretched by up to so much, as from 704 columns to 720, and not given bars.


class Encoding:
    """H.264, or VP9 for WebM, of `size` (height, width)."""

    def __init__(self, reader: Reader, suffix: str, size: tuple[int, int], crf: int) -> None:
        self._look, self._rate = reader.look, reader.rate
        self.size, self._aspect, self._options = size, reader.look.aspect, {"crf": str(crf)}
        self._light = hdr10.Light.of(reader.first.decoded)
        if suffix == ".webm":  # Here PyAV can set a pixel's aspect only inside H.264, so make pixels square.
            self.size, self._aspect = (size[0], round(size[1] * self._aspect / 2) * 2 or 2), Fraction(1)
            self._codec, self.delay = "libvpx-vp9", 0
            self._options |= {"b": "0", "cpu-used": "4", "row-mt": "1"}
        else:
            self._codec, self.delay = "libx264", 2  # The frames by which decoding may run ahead of showing.
            # Without the second, its output changes with what its fresh memory happens to hold.
            repeatable = "stitchable=1", "cpu-independent=1"
            self._options["x264-params"] = ":".join([*repeatable, *self._light.for_x264()])
        odd = self.size[0] % 2 or self.size[1] % 2
        self.deep = reader.look.colours.deep and suffix != ".webm"  # PyAV's VP9 is built for 8 bits alone.
        self.pixel_format = ("yuv444p" if odd else "yuv420p") + "10le" * self.deep
        self.time_base = Fraction(1, reader.survey.time_base.denominator)
        while self.time_base > Fraction(1, 10_000):  # Leaves room for fields, and for frames that were moved.
            self.time_base /= 2

    def _configure(self, codec: Any) -> Any:
        tags = self._look.colours
        (codec.height, codec.width), codec.pix_fmt = self.size, self.pixel_format
        codec.time_base, codec.framerate, codec.sample_aspect_ratio = self.time_base, self._rate, self._aspect
        codec.colorspace, codec.color_range = tags.matrix, tags.range
        codec.color_primaries, codec.color_trc = tags.primaries, tags.transfer
        codec.options, codec.thread_type, codec.bit_rate = dict(self._options), "AUTO", 0
        return codec

    def encoder(self) -> Any:
        """One that belongs to no file. All have the same header, so their packets can follow each other."""
        av = ffmpeg.pyav()
        codec = self._configure(av.CodecContext.create(self._codec, "w"))
        codec.flags |= av.codec.context.Flags.global_header
        codec.open()
        return codec

    def black(self) -> Any:
        """One encoded frame."""
        image, encoder = (
            self.image(np.zeros((*self._look.size, 3), np.uint8), self._look.aspect),
            self.encoder(),
        )
        image.pts, image.time_base = 0, self.time_base
        return (encoder.encode(image) + encoder.encode(None))[0]

    def _new_stream(self, container: Any) -> Any:
        stream = container.add_stream(self._codec, self._rate)
        stream.time_base = self._configure(stream.codec_context).time_base
        return stream

    def add_stream(self, container: Any) -> Any:
        """A stream for the encoders' packets."""
        if not any(self._light):
            return self._new_stream(container)
        with ffmpeg.open_output(plain := io.BytesIO(), ".mp4") as trial:
            packet = self.black()
            packet.stream, packet.duration = self._new_stream(trial), round(1 / self._rate / self.time_base)
            trial.mux(packet)
        with ffmpeg.open_input(io.BytesIO(self._light.added_to(plain.getvalue()))) as template:
            stream = container.add_stream_from_template(template.streams[0], opaque=True)
        stream.time_base, stream.codec_context.framerate = self.time_base, self._rate
        stream.codec_context.extradata = self.encoder().extradata
        return stream

    def image(self, rgb: np.ndarray, aspect: Fraction) -> Any:
        """A frame for the encoder from pixels of that aspect, with black bars if its shape is another."""
        (height, width), look = rgb.shape[:2], self._look
        wider = (width * aspect / height) / (look.size[1] * look.aspect / look.size[0])
        if abs(wider - 1) > _SAME_SHAPE:
            down, across = round(height * max(wider - 1, 0) / 2), round(width * max(1 / wider - 1, 0) / 2)
            rgb = np.pad(rgb, ((down, down), (across, across), (0, 0)))
        return look.colours.from_rgb(rgb, self.size, self.pixel_format)
