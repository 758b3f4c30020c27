"""Status 0 means that every output is the one asked for, and one file's failure spoils no other."""

import os

import clips
import numpy as np
import pytest
from helpers import FIXTURES, photo
from PIL import Image
from stand_in import Repeater

from drn_jax import runtime, storage
from drn_jax.adaptation import footage
from drn_jax.errors import UserError
from drn_jax.imaging.io import files
from drn_jax.weights import lookup

pytestmark = pytest.mark.usefixtures("repeater")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for i, name in enumerate("abc"):
        files.write(tmp_path / "in" / f"{name}.png", photo(8 + i, 12))
    return tmp_path / "in"


def _fail_on(monkeypatch, shown, height, error):
    def before(lr):
        if len(lr) == height:
            raise error
        shown.append(lr)

    monkeypatch.setattr(Repeater, "before", staticmethod(before))


@pytest.mark.parametrize("suffix", files.WRITABLE)
def test_an_output_is_kept_only_if_it_is_the_one_asked_for(cli, folder, repeater, suffix):
    command = ["upscale", "in/a.png", "--weights=x4", f"--output=out{suffix}"]
    cli(*command)
    made = (folder.parent / f"out{suffix}").read_bytes()
    assert "Kept" in cli(*command, "--crf=3").err and len(repeater) == 1
    for flag in ("--weights=x4-real", "--height=20", "--scale=3", "--self_ensemble"):
        assert "other weights or settings" in cli(*command, flag, status=1).err
    files.write("in/a.png", photo(8, 12, top=0))
    assert "another input" in cli(*command, status=1).err
    assert (folder.parent / f"out{suffix}").read_bytes() == made
    assert "Wrote" in cli(*command, "--overwrite").err and "Kept" in cli(*command).err


@pytest.mark.parametrize("format", ["mp4", "mkv", "mov", "webm"])
def test_a_preview_is_not_taken_for_the_whole(cli, tmp_path, format):
    source = clips.write(tmp_path / "a.mp4", [photo(16, 16)] * 4)
    command = ["upscale", source, f"--format={format}"]
    cli(*command, "--duration=0.1")
    assert "Kept" in cli(*command, "--duration=0.1").err
    assert "--overwrite" in cli(*command, status=1).err


def test_degrade_at_another_scale_is_no_success(cli, folder):
    cli("degrade", "in", "--scale=2", "--output=lr")
    assert "Kept" in cli("degrade", "in", "--scale=2", "--output=lr").err
    assert "3 of 3" in cli("degrade", "in", "--scale=4", "--output=lr", status=1).err


@pytest.mark.parametrize("suffix", [".safetensors", ".pt", ".onnx", ".stablehlo"])
def test_convert_keeps_only_the_same_weights(cli, tmp_path, suffix):
    pytest.importorskip({".pt": "torch", ".onnx": "onnx", ".stablehlo": "flatbuffers"}.get(suffix, "numpy"))
    small, other = (FIXTURES / "vectors" / name / "weights.safetensors" for name in ("x2_b2_f8", "x4_b2_f4"))
    output = f"--output={tmp_path / 'a'}{suffix}"
    cli("convert", small, output)
    assert "Kept" in cli("convert", small, output).err
    assert "--overwrite" in cli("convert", other, output, status=1).err


@pytest.mark.parametrize("error", [RuntimeError("odd"), MemoryError(), PermissionError(13, "Denied")])
def test_no_failure_stops_the_rest(cli, folder, repeater, monkeypatch, error):
    for name in ("1.txt", "2.TXT", "3.cr2", "README"):
        (folder / name).write_text("text")
    os.mkfifo(folder / "pipe.png")
    (folder / "dangling.png").symlink_to("nowhere")
    (folder / "circle").symlink_to(folder)
    (folder / "junk.mp4").write_text("junk")
    _fail_on(monkeypatch, repeater, 9, error)
    said = cli("upscale", "in", status=1).err
    assert "4 of 6" in said and "2 .txt, 1 .cr2, 1 with no suffix" in said and "Traceback" not in said
    assert sorted(os.listdir("in_x4")) == ["a.png", "c.png"]


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_an_interrupted_folder_goes_on(cli, folder, repeater, monkeypatch, flags):
    _fail_on(monkeypatch, repeater, 10, KeyboardInterrupt)
    cli("upscale", "in", *flags, status=130)
    for name in ("a.png", "c.png"):  # As a kill would leave them, just after and just before the end.
        (left := storage.workspaces(folder.with_name("in_x4") / name) / "key").mkdir(parents=True)
        (left / f"{storage.PARTIAL}result.png").write_text("half")
    _fail_on(monkeypatch, repeater, 0, None)
    cli("upscale", "in", *flags)
    assert [len(lr) for lr in repeater] == [8, 9, 10]
    assert sorted(os.listdir("in_x4")) == ["a.png", "b.png", "c.png"]
    cli("upscale", "in", *flags)
    assert len(repeater) == (6 if flags else 3)


def test_our_own_results_are_not_enlarged_again(cli, folder):
    for flags in ([], [], ["--overwrite"], ["--scale=8"]):
        cli("upscale", *sorted(folder.glob("*.png")), *flags)
    assert sorted(os.listdir(folder)) == [f"{n}{tag}.png" for n in "abc" for tag in ("", "_x4", "_x8")]
    cli("upscale", "in/a_x4.png")  # Unless they are asked for.
    assert (folder / "a_x4_x4.png").exists()


def test_any_scale_by_the_next_larger_network(cli, folder, monkeypatch):
    load, loaded = lookup.load, []
    monkeypatch.setattr(lookup, "load", lambda name: loaded.append(name) or load(name))
    for scale, size in (("1.5", (18, 12)), ("2.5", (30, 20)), ("4", (48, 32)), ("4.1", (49, 33))):
        cli("upscale", "in/a.png", f"--scale={scale}")
        assert Image.open(f"in/a_x{scale}.png").size == size
    assert loaded == ["x2-real", "x4-real", "x4-real", "x8-real"]
    assert "enlarges ×4" in cli("upscale", "in/a.png", "--scale=5", "--weights=x4", status=1).err


def test_format_and_quality(cli, folder):
    clips.write(folder / "d.mkv", [photo(16, 16)])
    for quality in (30, 95):
        cli("upscale", "in", "--format=JPG", f"--quality={quality}", f"--output={quality}")
        assert sorted(os.listdir(str(quality))) == ["a.jpg", "b.jpg", "c.jpg", "d.mkv"]
        Image.new("RGB", (8, 8)).save("pillow.jpg", quality=quality)
        assert Image.open(f"{quality}/a.jpg").quantization == Image.open("pillow.jpg").quantization


def test_a_result_too_large_for_memory_is_refused_from_the_header(cli, tmp_path, repeater, monkeypatch):
    Image.new("1", (11_000, 11_000)).save(path := tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:2000])  # Its pixels are never read.
    monkeypatch.setattr(runtime, "host_memory", lambda: 4 * 2**30)
    assert "GiB is at hand" in cli("upscale", path, status=1).err and not repeater


def test_footage_leaves_out_what_runs_wrote(folder):
    before = footage.read("in", 8, 4)
    for run in ("runs/mine", "runs/other"):
        files.write(folder / run / "deep" / "figure.png", photo(20, 20))
    (folder / "runs/other/config.json").write_text('{"format_version": 1}')
    (folder / "config.json").write_text('{"format_version": 1}')
    after = footage.read("in", 8, 4, exclude="in/runs/mine")
    assert all(np.array_equal(*pair) for pair in zip(before, after, strict=True))
    assert len(footage.read("in", 8, 4)) == 4
    with pytest.raises(UserError, match="another --workdir"):
        footage.read("in", 8, 4, exclude=folder)
