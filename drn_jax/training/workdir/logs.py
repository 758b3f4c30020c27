"""`metrics.jsonl` and TensorBoard events, which hold each step once however often a run resumes."""

import contextlib
import json
import pathlib
import struct
import tempfile
import time
import uuid

import numpy as np
from etils import epath
from tensorboardX.proto import event_pb2, summary_pb2
from tensorboardX.record_writer import masked_crc32c

from drn_jax import storage
from drn_jax.imaging.io import files
from drn_jax.training.workdir.record import keep_damaged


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


def read_metrics(workdir: epath.PathLike) -> list[dict[str, float]]:
    """The sound lines of `metrics.jsonl`."""
    return [line for line in _lines(epath.Path(workdir) / "metrics.jsonl") if line]


class Logs:
    """Written in the caller's thread, so that a full disk is an error and not a hang.

    Objects in a bucket cannot grow, so for a remote workdir the files grow locally and `sync`
    uploads them.
    """

    def __init__(self, workdir: epath.Path, step: int) -> None:
        """Forgets what was logged after `step`, since those steps will run again."""
        self._stack = contextlib.ExitStack()
        self._remote = workdir if storage.is_remote(workdir) else None
        local = self._stack.enter_context(tempfile.TemporaryDirectory()) if self._remote else workdir
        self._metrics = pathlib.Path(local) / "metrics.jsonl"
        self._events = pathlib.Path(local) / f"events.out.tfevents.{time.time_ns()}.{uuid.uuid4().hex[:8]}"
        if None in (lines := _lines(workdir / "metrics.jsonl")):
            keep_damaged(workdir / "metrics.jsonl", "The log goes on from its sound lines.")
        kept = [record for record in lines if record and record["step"] <= step]
        storage.write(self._metrics, "".join(json.dumps(record) + "\n" for record in kept).encode())
        self._event(file_version="brain.Event:2")
        self._event(step=step + 1, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))

    def _event(self, **fields: object) -> None:
        data = event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
        with self._events.open("ab") as stream:  # A TFRecord: length and data, each with a checksum.
            for part in (struct.pack("<Q", len(data)), data):
                stream.write(part + struct.pack("<I", masked_crc32c(part)))

    def scalars(self, step: int, values: dict[str, float]) -> None:
        values = {name: value for name, value in values.items() if np.isfinite(value)}
        with self._metrics.open("a") as stream:
            stream.write(json.dumps({"step": step, **values}) + "\n")
        summary = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._event(step=step, summary=summary_pb2.Summary(value=summary))

    def picture(self, step: int, name: str, image: np.ndarray) -> None:
        png = files.encode(files.Picture(image))
        fields = {
            "height": image.shape[0],
            "width": image.shape[1],
            "colorspace": 3,
            "encoded_image_string": png,
        }
        self._event(step=step, summary=summary_pb2.Summary(value=[{"tag": name, "image": fields}]))

    def sync(self) -> None:
        if self._remote:
            for path in (self._metrics, self._events):
                storage.write(self._remote / path.name, path.read_bytes())

    def close(self) -> None:
        with self._stack:
            self.sync()
