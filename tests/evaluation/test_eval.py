import json

import numpy as np
import pytest
import skimage.metrics
from etils import epath
from helpers import photo

from drn_jax.data import names
from drn_jax.evaluation import table
from drn_jax.imaging import resize
from drn_jax.imaging.io import files


@pytest.fixture
def evaluate(cli, tmp_path):
    def run(*words):
        said = cli("eval", *words, f"--output={tmp_path / 'out'}").out
        return json.loads((tmp_path / "out/scores.json").read_text()), said

    return run


@pytest.fixture
def set5(tmp_path):
    for name, top in (("a", 0), ("ab", 100)):
        files.write(tmp_path / f"Set5/HR/{name}.png", photo(66, 75, top))
    return tmp_path / "Set5"


@pytest.mark.parametrize(
    ("flags", "psnr", "ssim"),
    [
        ("--weights=bicubic --scale=4", 28.43, 0.811),
        ("--weights=bicubic --scale=8", 24.40, 0.658),
        ("--weights=nearest --scale=8 --degradation=nearest", 21.23, 0.561),
        ("--weights=bicubic --scale=8 --degradation=nearest", 23.17, 0.660),
        ("--weights=bicubic --scale=8 --degradation=bd", 24.42, 0.674),
        ("--predictions={}/reference/rcan_set5/x4 --scale=4", 32.634, 0.9002),
        ("--predictions={}/reference/rcan_set5/x8 --scale=8", 27.308, 0.7878),
    ],
)
def test_known_scores(evaluate, shared, flags, psnr, ssim):
    scored = evaluate(shared / "data/benchmark/Set5", *(flag.format(shared) for flag in flags.split()))[0][
        "Set5"
    ]
    assert scored["psnr"] == pytest.approx(psnr, abs=0.01)
    assert scored["ssim"] == pytest.approx(ssim, abs=0.001)


def test_degrade_and_upscale_give_what_eval_scores(cli, evaluate, set5, tmp_path):
    cli("degrade", set5, "--scale=4", "--degradation=bd", f"--output={tmp_path / 'lr'}")
    cli("upscale", tmp_path / "lr", "--weights=x4")
    record, said = evaluate(
        set5 / "HR", "--weights=x4", f"--predictions={tmp_path / 'lr_x4'}", "--degradation=bd"
    )
    assert list(record) == ["Set5"] and list(record["Set5"]["images"]) == ["a", "ab"]
    assert record["Set5"]["images"] == record["Set5"]["others"][0]["images"]
    assert record["Set5"]["psnr"] == np.mean([one["psnr"] for one in record["Set5"]["images"].values()])
    assert "Y channel" in said and (tmp_path / "out/figures/Set5/a_x4.png").exists()


def test_both_of_the_papers_tables_from_one_command(evaluate, set5):
    said = evaluate(set5, "--weights=x4", "--weights=x8", "--weights=bicubic")[1]
    assert said.count("(published)") == 25
    assert said.count("not measured") == 4 * 4
    assert "32.68 / 0.901" in said and "27.41 / 0.790" in said


def test_mistakes(cli, set5, tmp_path):
    for name in ("a", "ab"):
        files.write(tmp_path / f"sr/{name}.png", photo(60, 60))
    for words, message in (
        ([], "Say what to score"),
        (["--weights=bicubic"], "--scale=4"),
        (["--weights=x4", "--scale=8"], "not ×8"),
        (["--weights=x4", "--degradation=files"], "no LR_bicubic/X4"),
        (["--scale=4", f"--predictions={tmp_path / 'sr'}"], "60×60"),
        ([set5 / "HR", "--weights=x4"], "both called Set5"),
    ):
        assert message in cli("eval", set5, *words, status=1).err


def test_names_stay_text_in_a_table():
    assert table.markdown([["a|<b>\n*c* x_1"]]).splitlines()[0] == r"| a\|\<b\> \*c\* x_1 |"


def _psnr(sr, hr, white):
    """Of grey pictures, by another library. Y spans 219 of 255 levels."""
    inner = (x[4:-4, 4:-4].astype(float) for x in (hr, sr))
    return skimage.metrics.peak_signal_noise_ratio(*inner, data_range=white * 255 / 219)


@pytest.mark.parametrize(("hr", "lr"), [("HR", "LR"), ("gt", "lq"), ("X_HR", "X_LR_unknown/X4")])
def test_a_sets_own_pairs_are_what_is_scored(evaluate, tmp_path, hr, lr):
    grey = photo(64, 72)[..., 1:2]
    for name in ("one", "two"):
        files.write(tmp_path / f"sets/{name}/{hr}/a.png", grey)
        files.write(tmp_path / f"sets/{name}/{lr}/a.png", small := grey[1::4, 2::4] // 2)
    record = evaluate(tmp_path / "sets", "--weights=nearest", "--scale=4")[0]
    assert list(record) == ["one", "two"] and record["two"]["degradation"] == "files"
    assert record["two"]["psnr"] == pytest.approx(_psnr(resize.repeat(small, 4), grey, 255))
    made = evaluate(tmp_path / "sets/one", "--weights=nearest", "--scale=4", "--degradation=nearest")[0][
        "one"
    ]
    assert list(made["images"]) == ["a"] and made["psnr"] > record["one"]["psnr"] + 5


def test_the_official_lr_files_are_scored_only_when_asked_for(evaluate, set5):
    files.write(set5 / "LR_bicubic/X4/ax4.png", photo(5, 5))
    assert evaluate(set5, "--weights=bicubic", "--scale=4")[0]["Set5"]["degradation"] == "bicubic"


@pytest.mark.parametrize(
    ("dtype", "white"), [("uint8", 255), ("uint16", 1023), ("uint16", 65535), ("float32", 1)]
)
def test_the_saved_pictures_are_those_that_were_scored_at_any_depth(evaluate, tmp_path, dtype, white):
    levels = photo(64, 72).mean(axis=2, keepdims=True)
    files.write(tmp_path / "set/a.tif", hr := (levels * white / 255 + 0.5 * (white > 1)).astype(dtype))
    scored = evaluate(tmp_path / "set", "--weights=x4", "--weights=bicubic", f"--white={white}")[0]["set"]
    (saved,) = tmp_path.glob("out/pictures/x4/x4/set/a.*")
    sr = files.read(saved).colour
    assert (sr.dtype, sr.shape) == (hr.dtype, hr.shape) and sr.mean() == pytest.approx(hr.mean(), rel=0.005)
    assert (
        scored["psnr"] == pytest.approx(_psnr(sr.clip(0, white), hr, white))
        and scored["psnr"] > scored["others"][0]["psnr"]
    )
    assert (len(np.unique(sr)) > 256) == (dtype != "uint8")
    again = evaluate(
        tmp_path / "set", f"--predictions={saved.parent.parent}", "--scale=4", f"--white={white}"
    )[0]["set"]
    assert again["images"] == scored["images"]

    files.write(tmp_path / "eight/a.png", resize.to_uint8(levels))
    eight = evaluate(tmp_path / "eight", "--weights=x4")[0]["eight"]
    assert scored["psnr"] == pytest.approx(eight["psnr"], abs=0.1)


def test_output_is_never_written_among_the_inputs(cli, set5, tmp_path):
    files.write(tmp_path / "out/pictures/x4/bicubic/Set5/a.png", photo())
    for words in (
        [f"--output={set5 / 'scores'}"],
        [f"--output={tmp_path / 'out'}", f"--predictions={tmp_path / 'out/pictures/x4/bicubic'}"],
    ):
        assert "outside it" in cli("eval", set5, "--weights=bicubic", "--scale=4", *words, status=1).err


def test_all_bad_pictures_and_predictions_are_named_at_once(cli, set5, tmp_path):
    (tmp_path / "sr").mkdir()
    said = cli("eval", set5, "--scale=4", f"--predictions={tmp_path / 'sr'}", status=1).err
    assert "for a. " in said and "for ab. " in said
    (set5 / "HR/junk.png").write_text("junk")
    (set5 / "HR/cut.png").write_bytes((set5 / "HR/a.png").read_bytes()[:3000])
    said = cli("eval", set5, "--scale=4", "--weights=bicubic", status=1).err
    assert "junk.png" in said and "cut.png" in said


def test_predictions_are_found_by_one_look_at_each_file(tmp_path, monkeypatch):
    forms = ("{}.png", "{}x4.png", "{}_SR.tif", "{}-ours_x4.png")
    for i in range(40):
        files.write(tmp_path / forms[i % 4].format(f"p_{i}"), np.full((4, 4, 3), i, np.uint8))
    looks, relative_to = [], type(epath.Path()).relative_to
    monkeypatch.setattr(
        type(epath.Path()), "relative_to", lambda *paths: looks.append(1) or relative_to(*paths)
    )
    paths = names.enlargements([f"p_{i}" for i in range(40)], epath.Path(tmp_path), 4)
    found = [files.read(path).colour.max() for path in paths.values()]
    assert found == list(range(40)) and len(looks) == 40


@pytest.mark.parametrize("other_is_in_the_set", [True, False])
@pytest.mark.parametrize("other", ["cat_2_SR.png", "cat_2.png", "cat_2x4.png"])
def test_a_missing_prediction_is_not_filled_by_another_pictures(cli, tmp_path, other, other_is_in_the_set):
    files.write(tmp_path / "set/cat.png", photo())
    files.write(tmp_path / "sr" / other, second := photo(top=60 if other_is_in_the_set else 300))
    if other_is_in_the_set:
        files.write(tmp_path / "set/cat_2.png", second)
    said = cli("eval", tmp_path / "set", "--scale=4", f"--predictions={tmp_path / 'sr'}", status=1).err
    assert ("0 pictures for cat." if other_is_in_the_set else "different pictures") in said


def test_a_blank_picture_is_named_and_leaves_the_mean_alone(cli, evaluate, set5):
    words = set5, "--weights=bicubic", "--scale=4"
    before = evaluate(*words)[0]["Set5"]
    for name, level in (("black", 0), ("grey", 90)):
        pixels = np.full((64, 64, 3), level, np.uint8)
        pixels[30, 30] += 2
        files.write(set5 / f"HR/{name}.png", pixels)
    assert evaluate(*words)[0]["Set5"] == before | {"blank": ["black", "grey"]}
    assert "blank: black, grey" in cli("eval", *words).err


def test_a_folder_of_sets_names_what_it_leaves_out(cli, set5, tmp_path):
    files.write(tmp_path / "Manga/a.png", photo())
    assert "no HR folder: Manga" in cli("eval", tmp_path, "--weights=bicubic", "--scale=4").err


@pytest.mark.parametrize(
    ("present", "written"),
    [
        ("GT/a.png LQ/a.png", "a.png"),
        ("X_HR/a.png X_LR_bicubic/X2/ax2.png more/b.png c.png", "X_HR/a.png c.png more/b.png"),
        ("train_HR/a.png valid_HR/a.png", "train_HR/a.png valid_HR/a.png"),
    ],
)
def test_degrade_takes_all_hr_pictures_and_no_others(cli, tmp_path, present, written):
    for name in present.split():
        files.write(tmp_path / name, photo(16, 16))
    for _ in range(2):  # The second finds the first's output among its input.
        cli("degrade", tmp_path, "--scale=4", f"--output={tmp_path / 'LR/X4'}")
    assert [
        str(path.relative_to(tmp_path / "LR/X4")) for path in files.find(tmp_path / "LR")
    ] == written.split()
