import importlib.util
import pathlib
import shutil
import signal
import subprocess
import sys
import time

import pytest
import tensorflow_datasets as tfds
from helpers import ROOT, free_port, photo, train_command

from benchmarks import stand_ins
from drn_jax.data import div2k, download, sources
from drn_jax.errors import UserError
from drn_jax.imaging.io import files
from drn_jax.training.workdir import logs


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Small stand-ins for DIV2K's two zips, served on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    monkeypatch.setattr(download, "TIMEOUT", 1)
    pngs = [_png(photo(140, 248, top=50 * i)) for i in range(3)]
    with stand_ins.Div2k(tmp_path / "server", {"train": pngs, "validation": [_png(photo(40, 48))]}) as served:
        monkeypatch.setattr(div2k, "ARCHIVES", dict(served.archives))
        yield served


def _png(pixels):
    return files.encode(files.Picture(pixels))


def _is_whole(tmp_path):
    entries = sources.resolve("tfds:div2k", 2, str(tmp_path / "tfds"))
    listed = [(entry.name, entry.size) for entry in entries] == [
        (f"000{i}.png", (140, 248)) for i in range(3)
    ]
    return listed and (entries[2].read().rgb() == photo(140, 248, top=100)).all()


def _large_files(tmp_path):
    return sorted(p.suffix[:13] for p in (tmp_path / "tfds").rglob("*") if p.stat().st_size > 10_000)


def test_div2k_is_fetched_once_and_trained_on(server, cli, tmp_path):
    settings = {"steps": 1, "data__eval": "auto", "data__tfds_dir": tmp_path / "tfds"}
    said = cli(*train_command(tmp_path / "run", "tfds:div2k", **settings)).err
    assert said.index("Cost:") < said.index("is a download of")
    assert "psnr" in logs.read_metrics(tmp_path / "run")[-1]
    assert "tensorflow" not in sys.modules
    assert _is_whole(tmp_path) and len(server.requests) == 2


@pytest.mark.parametrize(
    "harm", [lambda data: data[:-70_000], lambda data: data[:999] + bytes(99) + data[1098:]]
)
def test_a_damaged_prepared_set_is_named(server, tmp_path, harm):
    assert _is_whole(tmp_path)
    (path,) = (tmp_path / "tfds").rglob("*.array_record*")
    path.write_bytes(harm(path.read_bytes()))
    with pytest.raises(UserError, match="div2k_hr/train.*delete it"):
        sources.resolve("tfds:div2k", 2, str(tmp_path / "tfds"))[0].read()


@pytest.mark.parametrize(
    ("faults", "going_on"),
    [
        (["drop"], [True]),
        (["stall"], [True]),
        (["drop", "busy", "drop", "drop"], [True] * 4),
        (["drop", "no ranges"], [False]),
    ],
)
def test_a_download_goes_on_after_a_fault(server, tmp_path, faults, going_on):
    server.faults += faults
    assert _is_whole(tmp_path)
    assert [first > 0 for _, first in server.requests] == [False, *going_on]
    assert _large_files(tmp_path) == [".array_record", ".zip"]


def test_a_server_that_keeps_failing_is_given_up_and_nothing_is_lost(server, tmp_path):
    server.faults += ["drop", "busy", "busy"]
    with pytest.raises(UserError, match="503.*same command"):
        _is_whole(tmp_path)
    assert _is_whole(tmp_path) and server.requests[-1][1] > 0


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 75)])
def test_a_signal_ends_a_stalled_download_and_the_next_goes_on(server, tmp_path, number, status):
    server.faults += ["stall"]
    words = train_command(tmp_path / "run", "tfds:div2k", data__tfds_dir=tmp_path / "tfds")
    partial = tmp_path / "tfds/downloads/train.zip.part"
    with subprocess.Popen(server.command(*words), cwd=ROOT, stderr=subprocess.PIPE, text=True) as run:
        try:
            while run.poll() is None and not (partial.exists() and partial.stat().st_size):
                time.sleep(0.05)
            run.send_signal(number)
            assert "Traceback" not in run.communicate(timeout=60)[1] and run.returncode == status
        finally:
            run.kill()
    assert _large_files(tmp_path) == [".part"]
    assert _is_whole(tmp_path) and server.requests[-1][1] > 0


@pytest.mark.parametrize(
    "place", ["train.zip", "downloads/manual/train.zip", "downloads/div2k_hr/as_TFDS_names_it.zip"]
)
def test_a_zip_on_disk_needs_no_network(server, tmp_path, place):
    (path := tmp_path / "tfds" / place).parent.mkdir(parents=True)
    shutil.copy(tmp_path / "server/train.zip", path)
    assert _is_whole(tmp_path) and not server.requests and path.exists()


def test_another_file_of_the_zips_name_is_left_alone(server, tmp_path):
    (path := tmp_path / "tfds/downloads/train.zip").parent.mkdir(parents=True)
    path.write_bytes(mine := bytes(server.archives["train"].size))
    with pytest.raises(UserError, match="train.zip is damaged"):
        _is_whole(tmp_path)
    assert path.read_bytes() == mine


def test_a_set_is_published_whole_or_not_at_all(server, tmp_path, monkeypatch):
    def move(source, target):
        if "array_record" in pathlib.Path(target).name:
            raise KeyboardInterrupt
        return pathlib.Path(source).replace(target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", move)
        _is_whole(tmp_path)
    assert _large_files(tmp_path) == [".zip"]
    assert _is_whole(tmp_path) and len(server.requests) == 1


def test_what_would_fail_at_the_end_is_said_before_downloading(server, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="array_record.*data.train="):
        patch.setattr(importlib.util, "find_spec", lambda name: None)
        _is_whole(tmp_path)
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="Make room"):
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        _is_whole(tmp_path)
    assert not server.requests


@pytest.mark.parametrize("fault", ["url", "size", "sha256"])
def test_a_failed_download_says_what_to_do(server, monkeypatch, tmp_path, fault):
    wrong = {"url": f"http://127.0.0.1:{free_port()}/a.zip", "size": 1000, "sha256": "0" * 64}[fault]
    monkeypatch.setitem(div2k.ARCHIVES, "train", div2k.ARCHIVES["train"]._replace(**{fault: wrong}))
    with pytest.raises(UserError, match=r"data.train=FOLDER.*demo.py"):
        sources.resolve("tfds:div2k", 2, str(tmp_path / "tfds"))


class TwoPhotos(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = tfds.features.FeaturesDict({"image": tfds.features.Image()})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for i in range(2):
            yield i, {"image": files.encode(files.Picture(photo(20 + i, 30)))}


def test_other_data_sets(tmp_path):
    assert {entry.size for entry in sources.resolve("tfds:two_photos", 2, str(tmp_path))} == {
        (20, 30),
        (21, 30),
    }
    with pytest.raises(UserError, match="splits train"):
        sources.resolve("tfds:two_photos:test", 2, str(tmp_path))
    with pytest.raises(UserError, match="could not prepare no_such_set"):
        sources.resolve("tfds:no_such_set", 2, str(tmp_path))
