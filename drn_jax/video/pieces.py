"""Keeps a video's new frames on disk as they come, so that a run can be stopped at any moment.

Frames are encoded in pieces of a fixed length, each by a fresh encoder. Those of the unfinished piece
are also kept raw, and a resumed run encodes them again. So it repeats none of the network's work, and
its result is that of an unbroken run. The files are `.npz`, whose checksums show any that is torn.
"""

import heapq
import itertools
import math
import pathlib
import zipfile
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from drn_jax import storage
from drn_jax.video import ffmpeg
from drn_jax.video.decoding import Frame
from drn_jax.video.encoding import Encoding

# A piece is as long as x264 lets key frames be apart, but its raw frames take at most so much disk.
MOST_FRAMES, FEWEST_FRAMES, RAW_BYTES = 250, 8, 2**29


def _load(path: pathlib.Path) -> dict[str, np.ndarray] | None:
    try:
        with path.open("rb") as stream, np.load(stream) as arrays:
            return dict(arrays)
    except FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile:
        return None


def _planes(image: Any) -> list[np.ndarray]:
    """Views of a frame's bytes."""
    size = 2 if image.format.components[0].bits > 8 else 1
    return [
        np.frombuffer(one, np.uint8).reshape(one.height, -1)[:, : one.width * size] for one in image.planes
    ]


class Pieces:
    """Takes up the work that `folder` holds.

    Args:
      folder: for this source and these settings alone.
      encoding: of the frames.
      start: the source's time that becomes 0.
      damaged: the reader's record, which is kept with the pieces.

    Attributes:
      frames: how many are in finished pieces.
      reached: the source's time of the last of those.
    """

    def __init__(
        self, folder: pathlib.Path, encoding: Encoding, start: Fraction, damaged: set[float]
    ) -> None:
        self._folder, self._encoding, self._start, self._damaged = folder, encoding, start, damaged
        self._encoder = encoding.encoder()
        self._header = self._encoder.extradata or b""  # Another version of the encoder may write another.
        bits = ffmpeg.pyav().VideoFormat(encoding.pixel_format).padded_bits_per_pixel
        fit = RAW_BYTES * 8 // (math.prod(encoding.size) * bits)
        self._length = max(FEWEST_FRAMES, min(MOST_FRAMES, fit))
        self._packets: list[Any] = []
        self._durations: dict[int, int] = {}  # Of the unfinished piece's frames, by pts.
        self._count, self.frames, self._pts = 0, 0, -1
        self.reached: Fraction | None = None
        while (piece := _load(self._piece(self._count))) and piece["header"].tobytes() == self._header:
            self._count, self.frames = self._count + 1, self.frames + len(piece["packets"])
            self._pts, self.reached = int(piece["packets"][:, 0].max()), Fraction(piece["reached"].item())
            damaged.update(piece["damaged"].tolist())

    def _piece(self, number: int) -> pathlib.Path:
        return self._folder / f"piece-{number:06}.npz"

    def _raw(self, frame: Frame) -> pathlib.Path:
        return self._folder / f"frame-{frame.time.numerator}-{frame.time.denominator}.npz"

    def recall(self, frame: Frame) -> Any | None:
        """The image that an earlier run made of this frame."""
        if not (raw := _load(self._raw(frame))):
            return None
        image = ffmpeg.pyav().VideoFrame(*self._encoding.size[::-1], self._encoding.pixel_format)
        data = raw["data"]
        for plane in _planes(image):
            plane[:], data = data[: plane.size].reshape(plane.shape), data[plane.size :]
        return image

    def add(self, frame: Frame, new: Any) -> None:
        """Takes the next frame's new RGB pixels, or what `recall` gave."""
        image, time_base = new, self._encoding.time_base
        if isinstance(new, np.ndarray):
            image = self._encoding.image(new, frame.look.aspect)
            np.savez(self._raw(frame), data=np.concatenate(_planes(image), axis=None))
        self._pts = max(self._pts + 1, round((frame.time - self._start) / time_base))
        image.pts, image.time_base = self._pts, time_base
        self._durations[self._pts], self._time = max(1, round(frame.duration / time_base)), frame.time
        self._encoder = self._encoder or self._encoding.encoder()
        self._packets += self._encoder.encode(image)
        if len(self._durations) == self._length:
            self.finish()

    def finish(self) -> None:
        """Ends the piece."""
        if self._durations:
            packets = self._packets + self._encoder.encode(None)
            with storage.replacing(self._piece(self._count)) as partial:
                np.savez(
                    partial,
                    header=np.frombuffer(self._header, np.uint8),
                    data=np.frombuffer(b"".join(map(bytes, packets)), np.uint8),
                    packets=[(p.pts, self._durations[p.pts], p.is_keyframe, p.size) for p in packets],
                    reached=str(self._time),
                    damaged=sorted(self._damaged.copy()),
                )
            self._count, self.frames, self.reached = self._count + 1, self.frames + len(packets), self._time
        self._encoder, self._packets, self._durations = None, [], {}
        for path in self._folder.glob("frame-*"):
            path.unlink()

    def packets(self) -> Iterator[Any]:
        """Of all the pieces, as one stream: the times of decoding run on across the joins."""
        waiting: list[int] = []
        for piece in map(np.load, map(self._piece, range(self._count))):
            with piece:
                data, rows = piece["data"], piece["packets"].tolist()
            ends = itertools.accumulate(row[-1] for row in rows)
            for (pts, duration, is_key, size), end in zip(rows, ends, strict=True):
                waiting = waiting or [pts - ahead * duration for ahead in range(self._encoding.delay, 0, -1)]
                packet = ffmpeg.pyav().Packet(data[end - size : end].tobytes())
                packet.pts, packet.dts, packet.duration = pts, heapq.heappushpop(waiting, pts), duration
                packet.time_base, packet.is_keyframe = self._encoding.time_base, bool(is_key)
                yield packet
