"""`metrics.jsonl` and TensorBoard events, which hold each step once however often a run resumes."""

import contextlib
import json
import struct
import time
import uuid
from collections.abc import Callable

import numpy as np
from etils import epath
from tensorboardX.proto import event_pb2, summary_pb2
from tensorboardX.record_writer import masked_crc32c

from drn_jax import storage
from drn_jax.imaging.io import files
from drn_jax.training.workdir.record import keep_damaged

_METRICS, _PIECES = "metrics.jsonl", "metrics.pieces"


def _lines(path: epath.Path) -> list[dict[str, float] | None]:
    """None stands for a damaged line. The half line that a killed run may have left is not one."""

    def parsed(line: bytes) -> dict[str, float] | None:
        with contextlib.suppress(ValueError):
            match record := json.loads(line):
                case {"step": int()}:
                    return record
        return None

    *whole, rest = path.read_bytes().split(b"\n") if path.exists() else [b""]
    return [parsed(line) for line in whole] + [None] * (not b'{"step"'.startswith(rest[:7]))


def _pieces(workdir: epath.Path) -> list[epath.Path]:
    return sorted((workdir / _PIECES).iterdir()) if (workdir / _PIECES).exists() else []


def read_metrics(workdir: epath.PathLike) -> list[dict[str, float]]:
    """The sound lines of `metrics.jsonl`, and of any pieces that have yet to join it."""
    paths = epath.Path(workdir) / _METRICS, *_pieces(epath.Path(workdir))
    return list({line["step"]: line for path in paths for line in _lines(path) if line}.values())


def _event(**fields: object) -> bytes:
    """A TFRecord: length and data, each with a checksum."""
    data = event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
    return b"".join(
        part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(data)), data)
    )


def _line(record: dict[str, float]) -> bytes:
    return json.dumps(record).encode() + b"\n"


class Logs:
    """On a disk, lines are appended in the caller's thread, so that a full disk is an error and not a hang.

    Objects in a bucket cannot grow. There each upload is a new piece with the lines since the last, and
    the pieces of `metrics.jsonl` are joined when the run ends or resumes.
    """

    def __init__(self, workdir: epath.Path, step: int) -> None:
        """Forgets what was logged after `step`, since those steps will run again."""
        self._workdir, self._remote, self._uploads = workdir, storage.is_remote(workdir), 0
        self._events = f"events.out.tfevents.{time.time_ns()}.{uuid.uuid4().hex[:8]}"
        self._waiting = {_METRICS: bytearray(), self._events: bytearray()}
        if None in _lines(workdir / _METRICS):
            keep_damaged(workdir / _METRICS, "The log goes on from its sound lines.")
        self._all = bytearray(b"".join(_line(line) for line in read_metrics(workdir) if line["step"] <= step))
        self._join()
        restart = _event(step=step + 1, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))
        self._append(self._events, _event(file_version="brain.Event:2") + restart)

    def _join(self) -> None:
        storage.write(self._workdir / _METRICS, bytes(self._all))
        if (self._workdir / _PIECES).exists():
            (self._workdir / _PIECES).rmtree()

    def _append(self, name: str, data: bytes) -> None:
        if self._remote:
            self._waiting[name] += data
        else:
            with open(self._workdir / name, "ab") as stream:
                stream.write(data)

    def scalars(self, step: int, values: dict[str, float]) -> None:
        values = {name: value for name, value in values.items() if np.isfinite(value)}
        self._append(_METRICS, _line({"step": step, **values}))
        summary = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._append(self._events, _event(step=step, summary=summary_pb2.Summary(value=summary)))

    def picture(self, step: int, name: str, image: np.ndarray) -> None:
        png = files.encode(files.Picture(image))
        fields = {
            "height": image.shape[0],
            "width": image.shape[1],
            "colorspace": 3,
            "encoded_image_string": png,
        }
        summary = summary_pb2.Summary(value=[{"tag": name, "image": fields}])
        self._append(self._events, _event(step=step, summary=summary))

    def upload(self) -> Callable[[], None]:
        """Takes the lines that are waiting, and returns what writes them."""
        self._uploads += 1
        names = {
            _METRICS: f"{_PIECES}/{self._uploads:08}.jsonl",
            self._events: f"{self._events}.{self._uploads:08}",
        }
        pieces = {names[name]: bytes(data) for name, data in self._waiting.items() if data}
        self._all += self._waiting[_METRICS]
        self._waiting = {name: bytearray() for name in names}

        def write() -> None:
            for name, data in pieces.items():
                storage.write(self._workdir / name, data)

        return write

    def close(self) -> None:
        if self._remote:
            self.upload()()
            self._join()
