"""Writes and reads small video files."""

import pathlib
import types
from fractions import Fraction

import av
import numpy as np


def write(
    path, pictures, times=None, rate=Fraction(24000, 1001), sound=None, options=None, rotation=0, **codec
):
    """`times` are in frames. `codec` sets the encoder's colour tags, pixel format or pixel aspect."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, {"crf": "8", **(options or {})})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.pix_fmt = "yuv420p"
        for name, value in codec.items():
            setattr(stream.codec_context, name, value)
        if rotation:
            stream.set_display_rotation(rotation)
        times = times or range(len(pictures))
        if sound:
            audio = container.add_stream(sound, 44100, layout="mono")
            wave = np.sin(np.arange(int(44100 * (times[-1] + 1) / rate)) / 10) * 10_000
            frame = av.AudioFrame.from_ndarray(wave[None].astype(np.int16), "s16", "mono")
            frame.sample_rate, frame.pts, frame.time_base = 44100, 0, Fraction(1, 44100)
            frames = av.AudioResampler("s16", "mono", 44100, frame_size=1024).resample(frame)
            container.mux([packet for part in [*frames, None] for packet in audio.encode(part)])
        for time, picture in zip(times, pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24").reformat(
                format=stream.codec_context.pix_fmt,
                dst_colorspace="itu709" if codec.get("colorspace") == 1 else "itu601",
                dst_color_range=codec.get("color_range", 1),
            )
            frame.pts, frame.time_base = time, 1 / rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return pathlib.Path(path)


def read(path):
    with av.open(str(path)) as container:
        decoded = list(container.decode(*container.streams.video, *container.streams.audio))
        sound = [frame for frame in decoded if isinstance(frame, av.AudioFrame)]
        frames = [frame for frame in decoded if isinstance(frame, av.VideoFrame)]
        return types.SimpleNamespace(
            frames=frames,
            times=[frame.time for frame in frames],
            aspect=container.streams.video[0].sample_aspect_ratio,
            sound_seconds=sum(frame.samples / frame.sample_rate for frame in sound),
            sound_codecs=[stream.codec_context.name for stream in container.streams.audio],
        )
