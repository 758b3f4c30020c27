"""Writes and reads small video files, with PyAV and, as the reference, with the `ffmpeg` program."""

import json
import pathlib
import shutil
import subprocess
import types
from fractions import Fraction

import av
import numpy as np
import pytest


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


def _run(program, *words, data=None):
    if not shutil.which(program):
        pytest.skip(f"needs the {program} program")
    words = [
        part for word in words for part in (word.split() if isinstance(word, str) else [word])
    ]  # Paths and bytes stay whole.
    done = subprocess.run([program, "-v", "error", *words], input=data or b"", capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


def ffmpeg(*words, data=None):
    return _run("ffmpeg", "-y", *words, data=data)


def probe(path, *words):
    return json.loads(_run("ffprobe", "-of json -show_format -show_streams -show_chapters", *words, path))


def make(path, options="", seconds=2, rate=10, size="64x48", channels=1):
    """A test card with a white corner and a beep, together, from 0.4 to 0.6 of each second."""
    flash = "drawbox=0:0:16:16:black:fill,drawbox=0:0:16:16:white:fill:enable='between(mod(t,1),0.39,0.59)'"
    beep = "aevalsrc='0.5*sin(2*PI*500*t)*between(mod(t,1),0.4,0.6)':s=48000"
    sound = f"-f lavfi -i {beep}:d={seconds} -ac {channels}" if channels else ""
    ffmpeg(f"-f lavfi -i testsrc=s={size}:r={rate}:d={seconds},{flash},format=yuv420p", sound, options, path)
    return path


def pictures(path, format="gray"):
    """All the frames, at the first one's size, and their times."""
    found = probe(path, "-select_streams v:0 -show_entries frame=best_effort_timestamp_time,width,height")
    first = found["frames"][0]
    data = ffmpeg("-i", path, f"-map 0:v:0 -vsync passthrough -pix_fmt {format} -f rawvideo -")
    frames = np.frombuffer(data, np.uint8).reshape(len(found["frames"]), first["height"], first["width"], -1)
    return frames, np.array([float(one.get("best_effort_timestamp_time", "nan")) for one in found["frames"]])


def sound(path):
    """Mono at 8 kHz, end to end as a player that trusts the samples hears it, and its start in seconds."""
    found = probe(path, "-select_streams a:0 -show_entries frame=pts_time -read_intervals %+#8")
    samples = np.frombuffer(ffmpeg("-i", path, "-map 0:a:0 -ac 1 -ar 8000 -f f32le -"), np.float32)
    return samples, float(found["frames"][0]["pts_time"])


def onsets(path):
    """When each of `make`'s flashes begins, and each of its beeps."""
    (frames, times), (samples, start) = pictures(path), sound(path)
    lit = frames[:, 4:12, 4:12].mean(axis=(1, 2, 3)) > 128
    (loud,) = np.nonzero(np.abs(samples) > 0.1)
    return times[1:][lit[1:] & ~lit[:-1]], start + loud[np.diff(loud, prepend=-8000) > 2000] / 8000
