"""Cuts batches in other processes, since threads share one interpreter and gain nothing from more cores.

A worker is a fresh interpreter that runs this file, so it forks no thread of JAX's and runs no script
of the user's. It cuts into memory that it shares with its parent, and ends when its parent does.
"""

import contextlib
import logging
import mmap
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from multiprocessing import connection
from typing import IO

import numpy as np

from drn_jax.data.batches import Batch, Batches

_log = logging.getLogger(__name__)
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",  # Should a degradation import JAX, the accelerators are still the parent's.
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),  # With the next, glibc reuses memory and faults no fresh pages in.
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}


def _nameless_file() -> IO[bytes]:
    """In memory where that can be had, but not in /dev/shm, which a container keeps small."""
    return open(os.memfd_create("batch"), "rb+") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


class _Worker:
    def __init__(self, size: int) -> None:
        self._link, theirs = connection.Pipe()
        with theirs, _nameless_file() as nameless:
            nameless.truncate(size)
            self._memory = np.frombuffer(mmap.mmap(nameless.fileno(), size), np.uint8)
            handles = theirs.fileno(), nameless.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, handles)],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | _ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                pass_fds=handles,
                start_new_session=True,  # Signals to the run's group are for the parent to act on.
            )
        self._briefed = False

    def cut(self, pickled: bytes, step: int, places: Sequence[int], size: int) -> np.ndarray:
        if not self._briefed:
            self._link.send_bytes(pickled)
            self._briefed = True
        self._link.send((step, places))
        if problem := self._link.recv():
            raise ChildProcessError(problem)
        return self._memory[:size].copy()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._link.close()


class Workers:
    """Called as `batches` is, from up to `count` threads at once, for up to `most` examples.

    Whatever a worker cannot do is done in the caller's thread, where any error is the usual one.
    """

    def __init__(self, batches: Batches, count: int, most: int) -> None:
        self._batches, self._failed = batches, False
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._all = contextlib.ExitStack()
        try:
            self._pickled = pickle.dumps(batches)
            for _ in range(count):
                self._idle.put(
                    self._all.enter_context(contextlib.closing(_Worker(most * batches.example_bytes)))
                )
        except (pickle.PicklingError, AttributeError, TypeError, OSError) as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        if not self._failed:
            self._failed = True
            _log.warning("Cutting crops without worker processes, which is slower (%r).", error)

    def __call__(self, step: int, places: Sequence[int]) -> Batch:
        if not self._failed:
            worker = self._idle.get()
            try:
                memory = worker.cut(self._pickled, step, places, len(places) * self._batches.example_bytes)
                return self._batches.within(memory, places)
            except (OSError, EOFError) as error:
                self._give_up(error)
            finally:
                self._idle.put(worker)
        return self._batches(step, places)

    def close(self) -> None:
        self._all.close()


def _serve(link: connection.Connection, memory: np.ndarray) -> None:
    pickled, batches = link.recv_bytes(), None
    while True:
        step, places = link.recv()
        try:
            batches = batches or pickle.loads(pickled)
            batches(step, places, memory)
            problem = ""
        except Exception as error:
            problem = repr(error)
        link.send(problem)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):  # Slurm signals every process of a job.
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError):  # The parent has gone.
        _serve(
            connection.Connection(int(sys.argv[1])), np.frombuffer(mmap.mmap(int(sys.argv[2]), 0), np.uint8)
        )
