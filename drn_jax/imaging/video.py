"""Reads video as RGB frames, for `upscale` and `adapt` alike."""

import contextlib
import dataclasses
import itertools
import os
import pathlib
from collections.abc import Generator, Iterator
from fractions import Fraction
from types import ModuleType
from typing import Any

import numpy as np

from drn_jax import errors
from drn_jax.errors import UserError

WRITABLE = (".mp4", ".mkv", ".mov", ".webm")
SUFFIXES = (
    *WRITABLE,
    ".m4v",
    ".avi",
    ".mpg",
    ".mpeg",
    ".ts",
    ".mts",
    ".m2ts",
    ".flv",
    ".wmv",
    ".3gp",
    ".ogv",
    ".vob",
    ".dv",
    ".y4m",
)
# FFmpeg's numbers for colour matrices, and PyAV's names for them.
_MATRICES = {1: "itu709", 4: "fcc", 5: "itu601", 6: "itu601", 7: "smpte240m", 9: "bt2020"}
_UNSPECIFIED, _LIMITED, _FULL = 2, 1, 2


def pyav() -> ModuleType:
    return errors.import_extra("av", "video", "Videos")


def is_video(path: pathlib.PurePath) -> bool:
    return path.suffix.lower() in SUFFIXES


def open_container(path: pathlib.Path) -> Any:
    """Only ever a local file, whatever its name looks like and whatever it refers to."""
    options = {"protocol_whitelist": "file"}
    return pyav().open(os.path.abspath(path), options=options)


def interpolation(name: str = "BILINEAR") -> int:
    """Flags for exact conversion between YUV and RGB; FFmpeg's quick one is off by a grey level or two.

    Chroma is enlarged bilinearly, as JPEG and WebP decoders do: the estimator was trained on those.
    """
    flags = pyav().video.reformatter.Interpolation
    return flags[name] | flags.ACCURATE_RND | flags.FULL_CHR_H_INT | flags.FULL_CHR_H_INP


@dataclasses.dataclass(frozen=True)
class Colours:
    """In FFmpeg's numbers."""

    matrix: int
    range: int
    primaries: int
    transfer: int
    deep: bool  # More than 8 bits.

    @classmethod
    def of(cls, frame: Any) -> "Colours":
        """Players guess an untagged matrix from the size, so the guess must be made before enlarging."""
        guess = 1 if frame.height > 576 or frame.width >= 1280 else 6
        return cls(
            frame.colorspace if frame.colorspace in _MATRICES else guess,
            _FULL if frame.color_range == _FULL and not frame.format.is_rgb else _LIMITED,
            frame.color_primaries or _UNSPECIFIED,
            frame.color_trc or _UNSPECIFIED,
            frame.format.components[0].bits > 8,
        )

    @property
    def matrix_name(self) -> str:
        return _MATRICES[self.matrix]

    @property
    def rgb_format(self) -> str:
        # Planar, because FFmpeg's bilinear path to packed 16-bit RGB loses the green.
        return "gbrp16le" if self.deep else "rgb24"


@dataclasses.dataclass(frozen=True)
class Frame:
    time: Fraction  # Seconds from the start of the file.
    duration: Fraction
    decoded: Any


class Reader:
    """The main video stream of a file. Frames are as stored: `display` says how to turn them."""

    def __init__(self, path: pathlib.Path) -> None:
        self.path = path
        with self._explained(), open_container(path) as container:
            stream = container.streams.best("video")
            first = next(container.decode(stream), None) if stream else None
            if first is None:
                raise UserError(f"{path} holds no video frames. Name a video or a picture.")
            self.size = first.height, first.width
            self.colours = Colours.of(first)
            self.time_base: Fraction = stream.time_base
            self.rate: Fraction = stream.guessed_rate or stream.average_rate or Fraction(25)
            self.aspect: Fraction = stream.sample_aspect_ratio or Fraction(1)
            self.origin = Fraction(max(container.start_time or 0, 0), 10**6)
            self.duration = container.duration / 10**6 if container.duration else None
            self.rotation: int = first.rotation  # Degrees anticlockwise.
            matrix = first.side_data.get("DISPLAYMATRIX")
            self.display = None if matrix is None else np.frombuffer(bytes(matrix), np.int32).tolist()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except pyav().FFmpegError as error:
            raise UserError(
                f"{self.path} cannot be read as video ({error.strerror}). Copy or encode it again."
            ) from None

    def count(self) -> int:
        """How many frames there are, without decoding them."""
        with self._explained(), open_container(self.path) as container:
            return sum(packet.size > 0 for packet in container.demux(container.streams.best("video")))

    def rgb(self, frame: Frame) -> np.ndarray:
        """uint8 or uint16 [H, W, 3], at the first frame's size."""
        return frame.decoded.to_ndarray(
            height=self.size[0],
            width=self.size[1],
            format=self.colours.rgb_format,
            src_colorspace=self.colours.matrix_name,
            src_color_range=self.colours.range,
            dst_color_range=_FULL,
            interpolation=interpolation(),
        )

    def frames(self, start: float = 0, stop: float = float("inf")) -> Generator[Frame]:
        """Those shown from `start` up to `stop` seconds, deinterlaced where they are flagged."""
        with self._explained(), open_container(self.path) as container:
            if start > 10:  # Some containers seek only roughly, so aim early.
                container.seek(int((self.origin + start - 10) * 10**6))
            previous = None
            for decoded in _deinterlaced(self._decoded(container)):
                time = decoded.pts * decoded.time_base - self.origin
                if previous is not None and time <= previous:  # A broken clock.
                    time = previous + max(1 / self.rate, self.time_base)
                previous = time
                if float(time) >= stop:
                    return
                if float(time) >= start:
                    yield Frame(time, decoded.duration * decoded.time_base or 1 / self.rate, decoded)

    def _decoded(self, container: Any) -> Iterator[Any]:
        stream, end, following = container.streams.best("video"), 0.0, 0
        for packet in container.demux():
            if packet.pts is not None:
                end = max(end, (packet.pts + (packet.duration or 0)) * packet.time_base)
            if packet.stream.index == stream.index:
                for frame in packet.decode():
                    # AVI stores the order of decoding, which is not that of showing.
                    stamp = frame.dts if container.format.name == "avi" else frame.pts
                    frame.pts, frame.time_base = (following if stamp is None else stamp, self.time_base)
                    following = frame.pts + round(1 / self.rate / self.time_base)
                    yield frame
        exact = container.format.name.startswith(("mov", "matroska"))  # Others estimate their length.
        if exact and self.duration and end < self.duration - max(0.5, 2 / self.rate):
            raise UserError(
                f"{self.path} is cut short: it ends after {float(end):.1f} of {self.duration:.1f} seconds. "
                "Copy it again, or take the part that is there with --duration."
            )


def _deinterlaced(frames: Iterator[Any]) -> Iterator[Any]:
    """One frame for each frame. The filter starts with the first that needs it."""
    av = pyav()
    for first in frames:
        if first.interlaced_frame:
            break
        yield first
    else:
        return
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(None, first.width, first.height, first.format, time_base=first.time_base),
        graph.add("bwdif", "mode=send_frame:deint=interlaced"),
        graph.add("buffersink"),
    ).configure()
    for frame in itertools.chain([first], frames, [None]):
        graph.vpush(frame)
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.vpull()
