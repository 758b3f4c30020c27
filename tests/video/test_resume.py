"""A video that is stopped, however and whenever, ends as an unbroken run does."""

import errno
import os
import sys

import clips
import numpy as np
import pytest
from helpers import ROOT, finish, python
from stand_in import Repeater

from drn_jax import storage
from drn_jax.video import pieces

FRAMES = 60


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Interlaced and joined, with frames stored out of order, in pieces of 8."""
    monkeypatch.setattr(pieces, "MOST_FRAMES", 8)
    part = clips.make(tmp_path / "part.ts", "-c:v libx264 -g 7 -flags +ildct -c:a aac", FRAMES / 20)
    (path := tmp_path / "in" / "a.ts").parent.mkdir()
    path.write_bytes(2 * part.read_bytes())
    return path


def _stop_after(monkeypatch, shown, count, error):
    wanted = len(shown) + count

    def before(lr):
        if len(shown) == wanted:
            raise error
        shown.append(lr)

    monkeypatch.setattr(Repeater, "before", staticmethod(before))


def _assert_same(result, unbroken):
    for read in (clips.pictures, clips.sound):
        for ours, theirs in zip(read(result), read(unbroken), strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "flags", [["--format=mp4"], ["--format=webm", "--start=0.7", "--duration=3", "--deinterlace=fields"]]
)
def test_no_frame_is_enlarged_twice_and_none_differs(cli, source, repeater, monkeypatch, flags):
    command, suffix = ["upscale", source, "--weights=x4", "--scale=1.5", *flags], flags[0].partition("=")[2]
    cli(*command, f"--output={source.parent.parent}")
    repeater.clear()
    for count in np.random.default_rng(0).integers(1, 14, 5):
        full = OSError(errno.ENOSPC, "No space left on device")
        _stop_after(monkeypatch, repeater, count, full if count % 2 else KeyboardInterrupt)
        assert "same command" in cli(*command, status=1 if count % 2 else 130).err
    _stop_after(monkeypatch, repeater, FRAMES, AssertionError)
    assert "Resuming" in cli(*command).err
    assert len(repeater) == FRAMES
    _assert_same(source.with_name(f"a_x1.5.{suffix}"), source.parent.parent / f"a.{suffix}")
    assert sorted(os.listdir(source.parent)) == ["a.ts", f"a_x1.5.{suffix}"]


def test_torn_files_are_made_again(cli, source, repeater, monkeypatch):
    command = ["upscale", source, "--weights=x4", "--scale=2"]
    cli(*command, f"--output={source.parent.parent}")
    _stop_after(monkeypatch, repeater, 28, KeyboardInterrupt)
    cli(*command, status=130)
    (piece,), frames = source.parent.glob(".*/*/piece-000001.npz"), list(source.parent.glob(".*/*/frame-*"))
    piece.write_bytes(piece.read_bytes()[:500] + bytes(100) + piece.read_bytes()[600:])
    frames[0].write_bytes(b"")
    _stop_after(monkeypatch, repeater, FRAMES, AssertionError)
    cli(*command)
    _assert_same(source.with_name("a_x2.mp4"), source.parent.parent / "a.mp4")


@pytest.mark.parametrize("change", ["--crf=30", "--weights=x4-real", "source"])
def test_other_work_is_never_joined_in(cli, source, repeater, monkeypatch, change):
    command = ["upscale", source, "--weights=x4", "--scale=2"]
    _stop_after(monkeypatch, repeater, 20, KeyboardInterrupt)
    cli(*command, status=130)
    if change == "source":
        before = source.stat()
        source.write_bytes(source.read_bytes().replace(b"FFmpeg", b"FFMPEG"))
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    else:
        command.append(change)
    _stop_after(monkeypatch, repeater, FRAMES + 1, AssertionError)
    assert "again" in cli(*command).err
    assert len(repeater) == 20 + FRAMES and sorted(os.listdir(source.parent)) == ["a.ts", "a_x2.mp4"]


def test_long_work_is_not_discarded_unasked(cli, source, repeater, monkeypatch):
    command = ["upscale", source, "--weights=x4", "--scale=2"]
    _stop_after(monkeypatch, repeater, 20, KeyboardInterrupt)
    cli(*command, status=130)
    (first,) = source.parent.glob(".*/*/piece-000000.npz")
    os.utime(first, (0, first.stat().st_mtime - 3600))
    assert "partly made" in cli(*command, "--duration=1", status=1).err and first.exists()
    _stop_after(monkeypatch, repeater, FRAMES, AssertionError)
    cli(*command, "--duration=1", "--overwrite")
    assert sorted(os.listdir(source.parent)) == ["a.ts", "a_x2.mp4"]


def test_two_runs_do_not_share_an_output(cli, source, repeater):
    with storage.workspace(source.with_name("a_x4.mp4"), "another"):
        assert "Another run" in cli("upscale", source, status=1).err


# Forks before JAX has started, so that each of many runs need not import it again.
_KILLS = """
import os, random, signal, sys
from drn_jax import commands
from drn_jax import main
from drn_jax.video import pieces
from drn_jax.inference import predictor
from drn_jax.tools import upscale
from drn_jax.weights import lookup
import av, stand_in, types

predictor.Predictor, pieces.MOST_FRAMES = stand_in.Repeater, 8
weights = types.SimpleNamespace(model=types.SimpleNamespace(scale=4, channels=3, settings={}), digest=str)
lookup.load, rng = lambda name, **_: weights, random.Random(0)
for run in range(21):  # Each but the last dies just before it writes, renames or removes its nth file.
    left, how = rng.randrange(1, 10), rng.choice([signal.SIGKILL, signal.SIGTERM])
    def count(event, arguments):
        global left
        writes = event in ("os.rename", "os.remove") or (event == "open" and "w" in str(arguments[1]))
        if writes and ".drn-jax" in str(arguments[0]) and (left := left - 1) == 0 and run < 20:
            os.kill(os.getpid(), how)
    if not (child := os.fork()):
        sys.addaudithook(count)
        os._exit(main.main(sys.argv[1:]))
    print("status", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def test_twenty_kills(cli, source, repeater, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [ROOT, ROOT / "tests"])))
    command = ["upscale", source, "--weights=x4", "--scale=2"]
    cli(*command, f"--output={source.parent.parent}")
    (said,) = finish(python("-c", _KILLS, *command))
    assert said.count("status -") == 20 and said.endswith("status 0\n")
    _assert_same(source.with_name("a_x2.mp4"), source.parent.parent / "a.mp4")
    assert sorted(os.listdir(source.parent)) == ["a.ts", "a_x2.mp4"]


_PEAK = """
import sys, stand_in
from drn_jax import main
from drn_jax.inference import predictor

predictor.Predictor = stand_in.Repeater
assert main.main(sys.argv[1:]) == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_a_clip_ten_times_as_long(tmp_path, monkeypatch):
    """The extra frames are 130 MB as they are read, and their sound 35 MB."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [ROOT, ROOT / "tests"])))
    megabytes = []
    for seconds in (10, 100):
        source = clips.make(tmp_path / f"{seconds}.mkv", "-c:a pcm_f32le", seconds, 25, "160x120", channels=2)
        (said,) = finish(python("-c", _PEAK, "upscale", source, "--scale=1.25", "--format=mp4"))
        megabytes.append(int(said.split()[-1]) / 1024)
    assert megabytes[1] < megabytes[0] + 20


def test_film_goes_on_with_the_same_frames(cli, tmp_path, repeater, monkeypatch):
    monkeypatch.setattr(pieces, "MOST_FRAMES", 8)
    source = clips.make(tmp_path / "a.vob", "-vf telecine -g 7 -q:v 2 -c:a ac3", 3, "24000/1001")
    command = ["upscale", source, "--weights=x4", "--scale=2", "--deinterlace=film"]
    cli(*command, f"--output={tmp_path / 'unbroken.mp4'}")
    _stop_after(monkeypatch, repeater, 59, KeyboardInterrupt)
    cli(*command, status=130)
    _stop_after(monkeypatch, repeater, 14, AssertionError)
    assert "after 56 frames" in cli(*command).err
    _assert_same(tmp_path / "a_x2.mp4", tmp_path / "unbroken.mp4")


def test_what_fresh_memory_holds_changes_no_frame(source, tmp_path, monkeypatch):
    """glibc fills it with this byte."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for byte in ("1", "170"):
        monkeypatch.setenv("MALLOC_PERTURB_", byte)
        finish(python("tests/stand_in.py", "upscale", source, "--scale=2", f"--output={tmp_path / byte}.mp4"))
    _assert_same(tmp_path / "1.mp4", tmp_path / "170.mp4")
