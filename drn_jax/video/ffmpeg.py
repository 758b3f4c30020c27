"""PyAV's containers and filters, with the same behaviour in each version of it."""

import contextlib
import io
import os
import pathlib
from collections.abc import Iterator
from fractions import Fraction
from types import ModuleType
from typing import Any

from drn_jax import errors

_MUXERS = {".mp4": "mp4", ".mkv": "matroska", ".mov": "mov", ".webm": "webm"}
WRITABLE = tuple(_MUXERS)
SUFFIXES = (
    *(*WRITABLE, ".m4v", ".f4v", ".qt", ".3gp", ".3g2", ".avi", ".divx", ".flv", ".wmv", ".asf", ".ogv"),
    *(".ogm", ".rm", ".rmvb", ".nut", ".mxf", ".dv", ".dif", ".wtv"),
    *(".mpg", ".mpeg", ".mpe", ".vob", ".vro", ".mod", ".ts", ".mts", ".m2ts", ".m2t", ".tod", ".trp"),
    *(".y4m", ".ivf", ".m1v", ".m2v", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
)
STAMP_TAG = "handler_name"  # Of the video stream: the one free text that all four containers have.
_NOT_VIDEO = ("tty", "image2", "concat", "hls", "dash")  # Text, single pictures and lists of other files.
_MOST_FAILURES = 100  # In a row, after which the rest of a file counts as unreadable.


def pyav() -> ModuleType:
    return errors.import_extra("av", "video", "Videos")


def is_video(path: pathlib.PurePath) -> bool:
    return path.suffix.lower() in SUFFIXES


def fraction(ratio: Any, default: Fraction | int = 1) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(default)


def open_input(file: pathlib.Path | io.BytesIO) -> Any:
    """Only ever a local file, whatever its name looks like and whatever it refers to."""
    av = pyav()
    name = file if isinstance(file, io.BytesIO) else os.path.abspath(file)
    container = av.open(name, "r", options={"protocol_whitelist": "file"})
    # Making up missing times reads ahead for a later one: where a clock restarts, for hours of video.
    container.flags &= ~av.container.Flags.gen_pts.value
    return container


def open_output(file: pathlib.Path | io.BytesIO, suffix: str) -> Any:
    name = file if isinstance(file, io.BytesIO) else os.path.abspath(file)
    options = {"write_crc32": "0"} if suffix == ".mkv" else {}  # The stamp is sealed afterwards.
    return pyav().open(name, "w", _MUXERS[suffix], container_options=options)


def notes(path: pathlib.Path) -> str:
    """Where a video of ours keeps its stamp."""
    with open_input(path) as container:
        tags = container.streams.video[0].metadata
        return tags.get(STAMP_TAG) or tags.get(STAMP_TAG.upper(), "")


def is_cover(stream: Any) -> bool:
    return bool(stream.disposition & pyav().stream.Disposition.attached_pic)


def main_stream(container: Any) -> Any | None:
    moving = [one for one in container.streams.video if one.codec_context and not is_cover(one)]
    if not moving or container.format.name in _NOT_VIDEO or container.format.name.endswith("_pipe"):
        return None
    best = container.streams.best("video")
    return best if best in moving else moving[0]


def holds_video(path: pathlib.Path) -> bool:
    """By its contents, for a file whose suffix says nothing."""
    with contextlib.suppress(pyav().FFmpegError), open_input(path) as container:
        return main_stream(container) is not None
    return False


def demux(container: Any) -> Iterator[Any | None]:
    """The packets that hold data, and None for each place that cannot be read."""
    failures = 0
    while failures < _MOST_FAILURES:
        try:
            for packet in container.demux():
                if packet.size:
                    failures = 0
                    yield packet
            return
        except IndexError:  # PyAV's, at the end of a file in which a new stream appeared.
            return
        except pyav().FFmpegError:
            if not failures:
                yield None
            failures += 1


def decode(codec: Any, packet: Any | None) -> list | None:
    """A packet's frames, or None if it is damaged. Without a packet, those that the decoder still holds."""
    try:
        return codec.decode(packet)
    except pyav().FFmpegError:
        return None


class Filters:
    """A chain of FFmpeg's filters, such as "bwdif=mode=send_field", for frames like the one given."""

    def __init__(self, like: Any, *filters: str) -> None:
        av, time_base = pyav(), fraction(like.time_base)
        graph = self._graph = av.filter.Graph()
        if isinstance(like, av.VideoFrame):
            source = graph.add_buffer(None, like.width, like.height, like.format, time_base=time_base)
            sink = graph.add("buffersink")
        else:
            source = graph.add_abuffer(None, like.sample_rate, like.format, like.layout, time_base=time_base)
            sink = graph.add("abuffersink")
        graph.link_nodes(source, *(graph.add(*text.split("=", 1)) for text in filters), sink).configure()

    def __call__(self, frame: Any | None) -> list:
        """The frames that are ready. None ends the input."""
        ready = []
        with contextlib.suppress(pyav().BlockingIOError, pyav().EOFError):
            self._graph.push(frame)
            while True:
                ready.append(self._graph.pull())
        return ready
