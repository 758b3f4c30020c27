"""Whole runs on one device: resuming, refusing, and surviving bad steps and full disks."""

import errno
import json
import os
import shutil
import signal
import threading

import filelock
import numpy as np
import pytest
from helpers import FIXTURES, TINY, flags, photo, train_command

from drn_jax import config_files
from drn_jax.errors import UserError
from drn_jax.imaging.io import files
from drn_jax.training import feeding, mesh
from drn_jax.training.workdir import checkpoints, logs, record
from drn_jax.weights import lookup


def _losses(run):
    return [(line["step"], line.get("loss"), line["learning_rate"]) for line in logs.read_metrics(run)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_resume_is_exact(cli, photos, tmp_path, monkeypatch, number):
    cli(*train_command(tmp_path / "whole", photos, steps=20))
    command, scalars = train_command(tmp_path / "parts", photos, steps=20), logs.Logs.scalars

    def interrupting(self, step, values):
        scalars(self, step, values)
        if step == 9:
            os.kill(os.getpid(), number)

    monkeypatch.setattr(logs.Logs, "scalars", interrupting)
    assert "saved at step 10" in cli(*command, status=75).err
    with (tmp_path / "parts/metrics.jsonl").open("a") as stream:  # As a kill would leave it.
        stream.write('{"step": 11, "loss": 1}\n{"step": 1')
    cli(*command)
    assert lookup.load(tmp_path / "parts").digest() == lookup.load(tmp_path / "whole").digest()
    assert _losses(tmp_path / "parts") == _losses(tmp_path / "whole")
    assert [line[0] for line in _losses(tmp_path / "parts")] == list(range(1, 21))


def test_a_workdir_holds_what_is_promised(cli, photos, tmp_path):
    said = cli(*train_command(tmp_path, photos, steps=12, data__eval=photos, compute__profile_steps=1))
    assert "over bicubic" in said.out
    for pattern in (
        "config.json",
        "weights.safetensors",
        "best.safetensors",
        "comparison.png",
        "checkpoints/12",
        "**/*.xplane.pb",
    ):
        assert list(tmp_path.glob(pattern)), pattern
    (events,) = tmp_path.glob("events.out.tfevents.*")
    assert all(tag in events.read_bytes() for tag in (b"psnr", b"dual_loss", b"LR, output, HR", b"\x89PNG"))


def test_a_changed_run_is_named_and_more_steps_keep_the_schedule(cli, photos, tmp_path):
    run = tmp_path / "run"
    cli(*train_command(run, photos, steps=2))
    assert (
        "loss.dual_weight: was 0.1, now 1.0"
        in cli(*train_command(run, photos, loss__dual_weight=1), status=1).err
    )
    earlier = json.loads((run / "config.json").read_text())
    with pytest.raises(UserError, match="squared_weight: was 2, now None"):
        with_a_term = earlier | {"loss": earlier["loss"] | {"squared_weight": 2}}
        record.check_config(run, with_a_term, config_files.load_config("configs/x4.py", flags(TINY)))
    shutil.copytree(photos, moved := tmp_path / "moved")
    cli(*train_command(run, moved, steps=3, optimizer__schedule_steps=0))
    assert json.loads((run / "config.json").read_text())["optimizer"]["schedule_steps"] == 20
    files.write(moved / "0.png", photo(48, 56, top=300))
    assert "training pictures" in cli(*train_command(run, moved, steps=4), status=1).err


def test_a_run_from_shipped_weights_resumes_after_a_release_replaces_them(cli, photos, tmp_path):
    shutil.unpack_archive(FIXTURES / "format_1/adam.zip", run := tmp_path / "run")
    old = json.loads((run / "config.json").read_text())
    old["inputs"]["starting weights"] = "2b00d95d4356ce39"  # x4-real in 0.1.0.
    (run / "config.json").write_text(json.dumps(old))
    assert "starting weights" in cli(*train_command(run, photos, steps=3), "--weights=x4", status=1).err
    for steps, words in ((3, ["--weights=x4-real"]), (4, []), (5, ["--weights=x4-real"])):
        cli(*train_command(run, photos, steps=steps), *words)
    assert lookup.load(run).notes["step"] == 5 and lookup.load(run).model.settings["blocks"] == 1


def test_one_run_at_a_time(cli, photos, tmp_path):
    with filelock.FileLock(tmp_path / ".lock"):
        assert "Another run" in cli(*train_command(tmp_path, photos, steps=1), status=1).err


def _poison(monkeypatch, steps, value):
    load = feeding.load

    def poisoned(batches, devices, step):
        batch = load(batches, devices, step)
        return batch._replace(
            pyramid=tuple(x * np.float32(value if step in steps else 1) for x in batch.pyramid)
        )

    monkeypatch.setattr(feeding, "load", poisoned)


@pytest.mark.parametrize("value", [np.nan, 1e4])
def test_a_bad_batch_is_skipped_and_counted(cli, photos, tmp_path, monkeypatch, value):
    _poison(monkeypatch, [4], value)
    cli(*train_command(tmp_path, photos, steps=4))
    before = lookup.load(tmp_path).digest()
    cli(*train_command(tmp_path, photos, steps=5))
    assert lookup.load(tmp_path).digest() == before
    cli(*train_command(tmp_path, photos, steps=8))
    assert [line["skipped_steps"] for line in logs.read_metrics(tmp_path)] == [0] * 4 + [1] * 4
    assert lookup.load(tmp_path).digest() != before


def test_lasting_trouble_stops_and_keeps_the_good_weights(cli, photos, tmp_path, monkeypatch):
    _poison(monkeypatch, range(6, 99), np.nan)
    said = cli(*train_command(tmp_path, photos, steps=20, checkpoint_every=5, guard__patience=3), status=1)
    assert "diverged" in said.err and "step 5 are untouched" in said.err
    assert lookup.load(tmp_path).notes["step"] == 5


def test_a_learning_rate_of_one_ends_with_advice(cli, photos, tmp_path):
    said = cli(*train_command(tmp_path, photos, steps=20, optimizer__learning_rate=1.0), status=1)
    assert "lower --config.optimizer.learning_rate" in said.err
    assert not (tmp_path / "weights.safetensors").exists()


def test_a_full_disk_is_named_and_loses_nothing(cli, photos, tmp_path, monkeypatch):
    cli(*train_command(tmp_path, photos, steps=2))
    fsync = os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 20_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "Make room" in cli(*train_command(tmp_path, photos, steps=4), status=1).err
    assert lookup.load(tmp_path).notes["step"] == 2
    cli(*train_command(tmp_path, photos, steps=4))
    assert lookup.load(tmp_path).notes["step"] == 4


def test_small_pictures_are_named(cli, photos, tmp_path):
    files.write(tmp_path / "more/tiny.png", photo(8, 40))
    said = cli(*train_command(tmp_path / "run", f"{photos},{tmp_path / 'more'}", steps=1)).err
    assert "1 of 6" in said and "tiny.png" in said


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.data.train=nowhere", "nowhere is not a folder"),
        ("--config.data.train=configs", "holds no pictures"),
        ("--config.model.scale=3", "2, 4 or 8"),
        ("--config.model.scale=9", "from 2 to 8"),
        ("--config.batchsize=4", "Did you mean --config.batch_size"),
        ("--config.steps=many", "whole number"),
        ("--config.crop=400", "lower --config.crop"),
        ("--config.compute.accumulate=3", "must divide"),
        ("--config=configs/x4.py:XL", "It has: S, L"),
        ("--config=configs/x5.py", "no config file"),
        ("--weights=x4", "same shape"),
    ],
)
def test_mistakes_are_refused_before_compiling(cli, photos, tmp_path, monkeypatch, flag, message):
    monkeypatch.delattr(mesh, "jit_step")
    assert message in cli(*train_command(tmp_path, photos), flag, status=1).err


def test_a_dry_run_touches_no_data(cli, tmp_path):
    said = cli(*train_command(tmp_path / "run", "nowhere"), "--dry_run").out
    assert all(word in said for word in ("parameters", "TFLOP", "Mesh", "as compiled"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("version", "optimizer"), [(1, "adam"), (1, "muon"), (2, "adamw")])
def test_a_workdir_of_each_format_resumes(cli, photos, tmp_path, version, optimizer):
    """The fixtures were written after two steps, and hold the losses of the two that followed."""
    shutil.unpack_archive(FIXTURES / f"format_{version}/{optimizer}.zip", run := tmp_path / "run")
    assert lookup.load(run).notes["step"] == 2
    wanted = logs.read_metrics(run)[-1]
    cli(*train_command(run, photos, steps=4, optimizer__name=optimizer))
    assert [line["step"] for line in logs.read_metrics(run)] == [1, 2, 3, 4]
    assert logs.read_metrics(run)[-1]["loss"] == pytest.approx(wanted["loss"], rel=1e-5)


def test_a_run_that_diverges_keeps_its_best_weights(cli, photos, tmp_path, monkeypatch):
    _poison(monkeypatch, range(6, 99), np.nan)
    cli(
        *train_command(tmp_path, photos, steps=20, eval_every=2, data__eval=photos, guard__patience=3),
        status=1,
    )
    scores = [line["psnr"] for line in logs.read_metrics(tmp_path) if "psnr" in line]
    assert lookup.load(tmp_path / "best.safetensors").notes["psnr"] == max(scores)


def test_slow_saves_hold_up_no_step_and_the_last_is_made(cli, photos, tmp_path, monkeypatch):
    save, saved, logged_last = checkpoints.Checkpoints._save, [], threading.Event()

    def slow(self, step, arrays):
        assert logged_last.wait(120)
        saved.append(step)
        save(self, step, arrays)

    monkeypatch.setattr(checkpoints.Checkpoints, "_save", slow)
    monkeypatch.setattr(logs.Logs, "scalars", lambda _, step, __: step == 12 and logged_last.set())
    cli(*train_command(tmp_path, photos, steps=12, checkpoint_every=2, overhead=0.025))
    assert saved == [2, 12] and lookup.load(tmp_path).notes["step"] == 12


def test_settings_that_an_old_run_never_applied_stay_unapplied(cli, photos, tmp_path):
    shutil.unpack_archive(FIXTURES / "format_1/adam.zip", run := tmp_path / "run")
    old, wanted = json.loads((run / "config.json").read_text()), logs.read_metrics(run)[-1]
    old["optimizer"]["weight_decay"], old["loss"]["dual_wieght"] = 0.5, 1.0
    (run / "config.json").write_text(json.dumps(old))
    for steps in (3, 4):
        cli(*train_command(run, photos, steps=steps, optimizer__weight_decay=0.5, adapt__drawn_share=0.25))
    record = json.loads((run / "config.json").read_text())
    assert record["format_version"] == 2 and "dual_wieght" not in record["loss"]
    assert record["optimizer"]["weight_decay"] == record["adapt"]["drawn_share"] == 0
    assert logs.read_metrics(run)[-1]["loss"] == pytest.approx(wanted["loss"], rel=1e-5)
