import contextlib
import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from helpers import ROOT

from drn_jax.data import cache, sources, workers
from drn_jax.data.batches import Batches
from drn_jax.errors import UserError
from drn_jax.imaging import catalogue
from drn_jax.training import feeding, mesh

pytestmark = pytest.mark.skipif(os.name != "posix", reason="workers need POSIX")


@pytest.fixture
def pyramids(photos, tmp_path):
    return cache.pyramids(sources.folder(photos), 2, str(tmp_path))


def _equal(a, b):
    return all(map(np.array_equal, (*a.pyramid, a.paired), (*b.pyramid, b.paired), strict=True))


def _workers(parent=None):
    return [child for child in psutil.Process(parent).children() if workers.__name__ in child.cmdline()]


@pytest.mark.parametrize(("cores", "count"), [(1, 0), (2, 2)])
def test_the_feed_is_the_same_with_a_worker_for_each_core(pyramids, monkeypatch, cores, count):
    monkeypatch.setattr("os.process_cpu_count", lambda: cores)
    real = catalogue.DEGRADATIONS["mild"]
    batches = Batches(pyramids, 3, 4, 16, real, [pyramids[0][-1].pixels()], 1, candidates=2)
    wanted = [batches(step) for step in range(5, 25)]
    if count:
        monkeypatch.setattr(Batches, "_cut_paired", None)  # This process can cut nothing.
    with contextlib.closing(feeding.feed(batches, mesh.create((1, 1)), range(5, 10**6))) as feed:
        fed = [next(feed) for _ in wanted]
        assert len(_workers()) == count
        assert not any("jaxlib" in part.path for worker in _workers() for part in worker.memory_maps())
    assert all(map(_equal, fed, wanted, strict=True)) and not _workers()


def test_a_run_outlives_its_workers_and_sees_their_errors(pyramids):
    batches = Batches(pyramids, 0, 8, 16)
    with contextlib.closing(workers.Workers(batches, 1, 8)) as cut:
        assert _equal(cut(0, [2, 7]), batches(0, [2, 7]))
        _workers()[0].kill()
        assert _equal(cut(1, range(8)), batches(1))
    os.truncate(pyramids[0][-1].path, 0)
    with (
        contextlib.closing(workers.Workers(batches, 1, 8)) as cut,
        pytest.raises(UserError, match="cut short"),
    ):
        cut(0, range(8))


def test_a_degradation_that_cannot_be_sent_runs_here(pyramids):
    batches = Batches(pyramids, 0, 4, 16, lambda hr, scale, _: hr[::scale, ::scale])
    with contextlib.closing(workers.Workers(batches, 2, 4)) as cut:
        assert _equal(cut(0, range(4)), batches(0))


_UNGUARDED_SCRIPT = """
import signal, sys
from drn_jax.data import batches
from drn_jax.data import cache
from drn_jax.data import sources
from drn_jax.data import workers
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
print("started")
cut = workers.Workers(batches.Batches(cache.pyramids(sources.folder(sys.argv[1]), 2), 0, 4, 16), 1, 4)
batches.Batches._cut_paired = None
while True:
    print(len(cut(0, range(4)).paired), flush=True)
    input()
"""


def test_workers_run_no_script_ignore_signals_and_die_with_their_parent(photos, tmp_path):
    (script := tmp_path / "script.py").write_text(_UNGUARDED_SCRIPT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, script, photos], env=environment, process_group=0, **pipes) as run:
        try:
            assert [run.stdout.readline() for _ in range(2)] == ["started\n", "4\n"]
            (worker,) = _workers(run.pid)
            for number in (signal.SIGINT, signal.SIGTERM):
                os.killpg(run.pid, number)
                worker.send_signal(number)
            print(file=run.stdin, flush=True)
            assert run.stdout.readline() == "4\n"
        finally:
            run.kill()
        assert run.communicate(timeout=60)[0] == ""  # The worker holds this pipe too, until it ends.
