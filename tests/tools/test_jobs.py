"""Status 0 means that every output is the one asked for, and one file's failure spoils no other."""

import os
import re
import threading
import time
from fractions import Fraction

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
from drn_jax.tools import upscale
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
    for flag in (
        "--weights=x4-real",
        "--height=20",
        "--width=20",
        "--white=200",
        "--scale=3",
        "--self_ensemble",
    ):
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
    monkeypatch.setattr(lookup, "load", lambda name, **_: loaded.append(name) or load(name))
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


def _animation(path):
    first, second = (Image.fromarray(photo(16, 16, top=top)) for top in (0, 100))
    first.save(path, save_all=True, append_images=[second])
    return path


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif", ".gif", ".mp4", ".mkv", ".mov", ".webm"])
def test_an_output_that_was_cut_or_changed_is_not_kept(cli, folder, suffix):
    source = _animation(folder / "a.gif") if suffix == ".gif" else folder / "a.png"
    if suffix not in (".gif", *files.WRITABLE):
        source = clips.write(folder / "a.mp4", [photo(16, 16, left=9 * i) for i in range(9)])
    command = ["upscale", source, "--weights=x4", f"--output={(path := folder / f'out{suffix}')}"]
    cli(*command)
    whole = path.read_bytes()
    at = len(whole) * 2 // 3
    for harmed in (
        whole[: len(whole) // 3],
        whole[:-1],
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :],
    ):
        path.write_bytes(harmed)
        assert "--overwrite" in cli(*command, status=1).err and path.read_bytes() == harmed
    path.write_bytes(whole)
    assert "Kept" in cli(*command).err
    if suffix == ".png":
        Image.open(path).verify()  # Each chunk's CRC.


@pytest.mark.parametrize("second", ["another picture", "an edited result", "other settings"])
def test_an_input_that_has_an_outputs_name_is_never_overwritten(cli, folder, second):
    cli("upscale", "in/a.png", "--scale=2", *["--height=9"] * (second == "other settings"))
    path = folder / "a_x2.png"
    if second == "another picture":
        files.write(path, photo(9, 9))
    elif second == "an edited result":
        path.write_bytes(path.read_bytes() + b"more")
    before = path.read_bytes()
    for inputs in (["in/a.png", path], [path, "in/a.png"]):
        assert "is an input" in cli("upscale", *inputs, "--scale=2", "--overwrite", status=1).err
        assert path.read_bytes() == before


def test_reading_and_writing_go_on_beside_the_network(cli, folder, monkeypatch):
    """Each side waits for the other, so this ends only if they overlap."""
    computing_b, wrote_a, read_c = (threading.Event() for _ in range(3))
    encode, read = files.encode, files.read

    def slow_encode(*arguments):
        assert computing_b.wait(10)
        wrote_a.set()
        return encode(*arguments)

    def before(lr):
        if len(lr) == 9:
            computing_b.set()
            assert wrote_a.wait(10) and read_c.wait(10)

    monkeypatch.setattr(files, "encode", slow_encode)
    monkeypatch.setattr(files, "read", lambda path: (path.name == "c.png" and read_c.set()) or read(path))
    monkeypatch.setattr(Repeater, "before", staticmethod(before))
    cli("upscale", "in")
    assert [len(read(f"in_x4/{name}.png").colour) for name in "abc"] == [32, 36, 40]


def test_failures_are_named_in_order_whichever_part_fails(cli, folder, repeater, monkeypatch):
    def late(*arguments):
        time.sleep(0.2)
        raise PermissionError(13, "Denied")

    (folder / "c.png").write_text("junk")
    monkeypatch.setattr(files, "encode", late)
    _fail_on(monkeypatch, repeater, 9, RuntimeError("odd"))
    assert re.findall(r"in/(\w)\.png", cli("upscale", "in", status=1).err) == list("abcabc")
    assert not os.listdir("in_x4")


def test_a_picture_that_needs_much_of_the_memory_is_held_alone(cli, folder, monkeypatch):
    done = []
    monkeypatch.setattr(upscale, "_memory_at_hand", lambda: 30_000)
    monkeypatch.setattr(files, "read", lambda path, read=files.read: done.append("read") or read(path))
    monkeypatch.setattr(storage, "publish", lambda *paths: time.sleep(0.05) or done.append("written"))
    cli("upscale", "in")
    assert done == ["read", "written"] * 3


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        (["--scale=1"], (24, 16)),
        (["--width=60"], (60, 40)),
        (["--width=60", "--height=100"], (60, 40)),
        (["--width=60", "--height=20"], (30, 20)),
    ],
)
def test_sizes_of_pictures_animations_and_video(cli, tmp_path, flags, size):
    first, second = (photo(16, 24, top=top) for top in (0, 100))
    Image.fromarray(first).save(tmp_path / "a.gif", save_all=True, append_images=[Image.fromarray(second)])
    files.write(tmp_path / "b.png", first)
    clips.write(tmp_path / "c.mp4", [first, second])
    cli("upscale", tmp_path, f"--output={tmp_path / 'out'}", *flags)
    frame = clips.read(tmp_path / "out/c.mp4").frames[0]
    assert [Image.open(tmp_path / "out" / name).size for name in ("a.gif", "b.png")] == [size] * 2
    assert (frame.width, frame.height) == size


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [({"sample_aspect_ratio": Fraction(4, 3)}, (48, 32)), ({"rotation": 90}, (96, 64))],
)
def test_a_videos_width_is_that_on_the_screen(cli, tmp_path, stored, wanted):
    cli("upscale", clips.write(tmp_path / "a.mp4", [photo(16, 24)], **stored), "--width=64")
    frame = clips.read(tmp_path / "a_x4.mp4").frames[0]
    assert (frame.width, frame.height) == wanted
