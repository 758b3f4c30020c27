"""A run spoils no file of the user's, and gets over damage to its own."""

import asyncio
import errno
import gc
import json
import os
import shutil
import sys

import numpy as np
import orbax.checkpoint as ocp
import pytest
import tensorstore as ts
from etils import epath
from harm import DAMAGE
from helpers import photo, train_command

from drn_jax import main
from drn_jax.errors import UserError
from drn_jax.imaging.io import files
from drn_jax.kernels import winograd
from drn_jax.training.workdir import checkpoints, logs, revision
from drn_jax.weights import file, lookup


@pytest.fixture(scope="module")
def _trained(photos, tmp_path_factory):
    run = tmp_path_factory.mktemp("trained")
    assert main.main(train_command(run, photos, steps=4, checkpoint_every=2, data__eval=photos)) == 0
    return run


@pytest.fixture
def run(_trained, tmp_path):
    """With checkpoints of steps 2 and 4."""
    return shutil.copytree(_trained, tmp_path / "run")


def _contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_new_run_overwrites_no_file_that_it_would_write(cli, run, photos, tmp_path):
    written = [
        path.name for path in run.iterdir() if path.is_file() and not path.name.startswith((".", "events"))
    ]
    assert len(written) == 5
    for name in written:
        (folder := tmp_path / f"has {name}").mkdir()
        shutil.copy(run / name, folder)
        assert f"overwrite its {name}" in cli(*train_command(folder, photos, steps=1), status=1).err
        assert _contents(folder) == {folder / name: (run / name).read_bytes()}
    shutil.rmtree(run / "checkpoints")
    (run / "weights.safetensors").unlink()
    assert "best.safetensors" in cli(*train_command(run, photos, steps=1), status=1).err


def test_a_run_that_ended_before_its_first_checkpoint_starts_again(cli, photos, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    (tmp_path / "notes.txt").write_text("mine")
    with monkeypatch.context() as patch:
        patch.setattr(ocp.CheckpointManager, "save", interrupt)
        cli(*train_command(tmp_path, photos, steps=2, data__eval=photos), status=130)
    (unfinished := tmp_path / "checkpoints/2.orbax-checkpoint-tmp").mkdir()
    assert (tmp_path / "best.safetensors").exists()
    cli(*train_command(tmp_path, photos, steps=1))
    assert not (tmp_path / "best.safetensors").exists() and not unfinished.exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("_CHECKPOINT_METADATA", "noise"),
        ("default/_METADATA", "cut short"),
        ("default/manifest.ocdbt", "zeroed"),
        ("default/ocdbt.process_0/d/*", "emptied"),
        ("default/ocdbt.process_0/d/*", "one bit"),
        ("**/*", None),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(cli, run, photos, pattern, damage, monkeypatch):
    wanted, ignored = lookup.load(run).digest(), []
    monkeypatch.setattr(sys, "unraisablehook", ignored.append)  # Python's own prints a traceback.
    for path in [path for path in (run / "checkpoints/4").glob(pattern) if path.is_file()]:
        path.write_bytes(DAMAGE[damage](path.read_bytes())) if damage else path.unlink()
    said = cli(*train_command(run, photos, steps=4)).err
    assert "step 4 is damaged" in said and "from step 2." in said and "Traceback" not in said
    gc.collect()
    assert not ignored
    assert lookup.load(run).digest() == wanted and len(list(run.glob("damaged-4-*"))) == 1
    assert [line["step"] for line in logs.read_metrics(run)] == [1, 2, 3, 4]


def test_with_no_sound_checkpoint_nothing_is_touched(cli, run, photos):
    for path in run.glob("checkpoints/*/default/manifest.ocdbt"):
        path.write_bytes(b"")
    before = _contents(run)
    assert (
        f"--weights={run}"
        in cli(*train_command(run, photos, steps=4, checkpoint_every=2, data__eval=photos), status=1).err
    )
    assert _contents(run) == before


@pytest.mark.parametrize("data", [b"", b"\0" * 500, b"\xff\xfe\xfd\n", b"[1]\n", b'{"format_version": 1}\n'])
def test_damaged_settings_logs_and_best_weights(cli, run, photos, data):
    for name in ("config.json", "best.safetensors", "checkpoints/2/_CHECKPOINT_METADATA"):
        (run / name).write_bytes(data)
    lines = (run / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (run / "metrics.jsonl").write_bytes(lines[0] + data + b"\n" + b"".join(lines[2:]))
    said = cli(*train_command(run, photos, steps=5, data__eval=photos)).err
    assert all(f"{name} is damaged" in said for name in ("config.json", "metrics.jsonl", "best.safetensors"))
    assert [line["step"] for line in logs.read_metrics(run)] == [1, 3, 4, 5]
    assert (run / "config.json.damaged").read_bytes() == data
    assert json.loads((run / "config.json").read_text())["steps"] == 5


def test_settings_that_are_gone_for_good(cli, run, photos):
    for path in run.glob("*config.json"):
        path.write_text("{")
    assert "missing or damaged" in cli(*train_command(run, photos, steps=5), status=1).err


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_inside_orbax(cli, run, photos, monkeypatch, number):
    """As text from TensorStore, below an error that does not repeat it."""

    def full(*_, **__):
        raise RuntimeError("A task failed.") from ValueError(f"RESOURCE_EXHAUSTED: {os.strerror(number)}")

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "finalize", full)
    assert "Make room" in cli(*train_command(run, photos, steps=5), status=1).err
    monkeypatch.undo()
    assert "from step 4." in cli(*train_command(run, photos, steps=5)).err


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_kernel_library_is_never_loaded(tmp_path, monkeypatch, damage):
    """With a stand-in for the compiler, which takes many seconds."""
    (compiler := tmp_path / "c++").write_text('#!/bin/sh\nfor last; do :; done\necho "a library" > "$last"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("DRN_JAX_CACHE", str(tmp_path))
    (library := winograd._build()).write_bytes(DAMAGE[damage](library.read_bytes()))
    assert winograd._build().read_bytes() == b"a library\n"


def test_the_best_weights_are_of_the_present_validation_pictures(cli, run, photos, tmp_path):
    for path in photos.iterdir():  # Of the same shapes, and harder.
        noise = np.random.default_rng(0).integers(
            2, size=(*files.read(path).colour.shape[:2], 1), dtype=np.uint8
        )
        files.write(tmp_path / "hard" / path.name, 255 * noise.repeat(3, axis=2))
    easy = file.load(run / "best.safetensors").notes
    cli(*train_command(run, photos, steps=4, data__eval=tmp_path / "hard"))
    again = file.load(run / "best.safetensors").notes
    assert again["step"] == 4 and again["psnr"] < easy["psnr"] - 1
    cli(*train_command(run, photos, steps=5, data__eval=tmp_path / "hard"))
    best = file.load(run / "best.safetensors").notes
    assert best["psnr"] == max(again["psnr"], logs.read_metrics(run)[-1]["psnr"])


def test_a_resume_sees_one_changed_pixel(cli, run, photos, tmp_path):
    pixels = files.read(photos / "0.png").colour.copy()
    pixels[0, 0] ^= 1
    files.write(shutil.copytree(photos, tmp_path / "changed") / "0.png", pixels)
    assert "training pictures" in cli(*train_command(run, tmp_path / "changed", steps=5), status=1).err


def test_every_bad_picture_is_named_at_once(cli, photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "train")
    (folder / "junk.jpg").write_text("junk")
    (folder / "cut.png").write_bytes((folder / "0.png").read_bytes()[:2000])
    (folder / "link.png").symlink_to(tmp_path / "gone.png")
    files.write(tmp_path / "eval/sound.png", photo())
    (tmp_path / "eval/empty.png").touch()
    said = cli(*train_command(tmp_path / "run", folder, data__eval=tmp_path / "eval"), status=1).err
    assert "4 of 10" in said and all(x in said for x in ("junk.jpg", "cut.png", "link.png", "empty.png"))


def test_a_resume_under_other_code_says_so(cli, run, photos, tmp_path, monkeypatch):
    assert "code has changed" not in cli(*train_command(run, photos, steps=4)).err
    package = shutil.copytree(
        revision._PACKAGE, tmp_path / "drn_jax", ignore=shutil.ignore_patterns("shipped")
    )
    with (package / "training/losses.py").open("a") as source:
        source.write("# An edit.\n")
    monkeypatch.setattr(revision, "_PACKAGE", package)
    said = cli(*train_command(run, photos, steps=4)).err
    was, now = json.loads((run / "config.json").read_text())["revisions"]
    assert "code has changed" in said and was["sources"] in said and now["sources"] in said


@pytest.mark.parametrize("saving", [False, True])
def test_a_failed_array_leaves_no_other_in_flight(tmp_path, monkeypatch, saving):
    """TensorStore's threads would call back into a closed event loop."""
    state = {f"array{i}": np.full(3, i, np.float32) for i in range(8)}
    store = checkpoints.Checkpoints(epath.Path(tmp_path))
    store.saver(1, state)()
    open_array, begun, ended = ts.open, [], []

    async def first_fails_at_once(spec, **options):
        begun.append(spec)
        if len(begun) == 1:
            raise ValueError("the first array")
        await asyncio.sleep(0.2)
        ended.append(array := await open_array(spec, **options))
        return array

    monkeypatch.setattr(ts, "open", first_fails_at_once)
    with pytest.raises((ValueError, UserError), match="the first array"):
        store.saver(2, state)() if saving else store.restore(state)
    assert (len(begun), len(ended)) == (8, 7)
