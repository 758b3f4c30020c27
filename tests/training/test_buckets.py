"""`gs://` paths: with a store in memory behind `etils.epath`, and the whole main job on an emulator."""

import os

import pytest
from etils import epath
from fsspec.implementations.memory import MemoryFileSystem
from helpers import ROOT, TINY, flags, photo, train_command

from benchmarks import rehearsal
from drn_jax.imaging.io import files
from drn_jax.training import run
from drn_jax.training.workdir import checkpoints, logs
from drn_jax.weights import lookup


class Bucket(MemoryFileSystem):
    store, pseudo_dirs = {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs:/"))

    def _open(self, path, mode="rb", **options):
        assert "a" not in mode, "Objects cannot grow."
        return super()._open(path, mode, **options)


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    store = Bucket()
    monkeypatch.setattr(epath.backend.fsspec_backend, "_get_filesystem", lambda _: store)
    monkeypatch.setenv("EPATH_USE_TF", "false")

    class Local(checkpoints.Checkpoints):
        def __init__(self, folder):
            super().__init__(epath.Path(tmp_path / "checkpoints"))
            self._remote = folder

        def _save(self, step, arrays):
            super()._save(step, arrays)
            (self._remote / str(step) / "stand-in").write_text("")

    monkeypatch.setattr(run, "Checkpoints", Local)
    monkeypatch.chdir(tmp_path)
    return epath.Path("gs://bucket")


def test_pictures_and_a_workdir_in_a_bucket(cli, bucket, photos, tmp_path):
    for path in photos.iterdir():
        (bucket / "photos" / path.name).write_bytes(path.read_bytes())
    for steps in (2, 4):
        cli(*train_command(bucket / "run", bucket / "photos", steps=steps, data__eval=bucket / "photos"))
    assert [line["step"] for line in logs.read_metrics(bucket / "run")] == [1, 2, 3, 4]
    assert lookup.load("gs://bucket/run").notes["step"] == 4
    assert sum(path.name.startswith("events.") for path in (bucket / "run").iterdir()) == 2
    assert len((bucket / "run/metrics.jsonl").read_text().splitlines()) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoints"]


def test_the_main_job_from_download_to_resume_on_two_hosts(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    # The second start then compiles nothing, though the hosts have a cache each.
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", os.path.join(os.environ["DRN_JAX_CACHE"], "xla"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    files.write(
        tmp_path / "a.png", photo(512, 512, 0, 0)
    )  # ArrayRecord reads a file under 1 MiB in one piece.
    small = {name: value for name, value in TINY.items() if name.startswith("model.")}
    words = flags(small | {"optimizer.learning_rate": 3e-3})
    assert rehearsal.main([str(tmp_path), "--pictures=4", "--steps=40", *words]) == 0
