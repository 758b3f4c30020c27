import json

import numpy as np
import pytest
import skimage.metrics
from etils import epath
from helpers import photo

from drn_jax.evaluation import methods, report, sets, table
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
    files.write(tmp_path / "sr/a.png", photo(60, 60))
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


def _default(tmp_path, folder, *weights, predictions=()):
    """With no degradation named."""
    report.evaluate([str(folder)], weights, [*map(str, predictions)], 4, None, False, str(tmp_path / "out"))
    return json.loads((tmp_path / "out/scores.json").read_text())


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
    record = _default(tmp_path, tmp_path / "sets", "nearest")
    assert list(record) == ["one", "two"] and record["two"]["degradation"] == "files"
    assert record["two"]["psnr"] == pytest.approx(_psnr(resize.repeat(small, 4), grey, 255))
    made = evaluate(tmp_path / "sets/one", "--weights=nearest", "--scale=4", "--degradation=nearest")[0][
        "one"
    ]
    assert list(made["images"]) == ["a"] and made["psnr"] > record["one"]["psnr"] + 5


def test_the_official_lr_files_are_scored_only_when_asked_for(set5, tmp_path):
    files.write(set5 / "LR_bicubic/X4/ax4.png", photo(5, 5))
    assert _default(tmp_path, set5, "bicubic")["Set5"]["degradation"] == "bicubic"


@pytest.mark.parametrize(
    ("dtype", "white"), [("uint8", 255), ("uint16", 1023), ("uint16", 65535), ("float32", 1)]
)
def test_the_saved_pictures_are_those_that_were_scored_at_any_depth(tmp_path, dtype, white):
    levels = photo(64, 72).mean(axis=2, keepdims=True)
    files.write(tmp_path / "set/a.tif", hr := (levels * white / 255 + 0.5 * (white > 1)).astype(dtype))
    scored = _default(tmp_path, tmp_path / "set", "x4", "bicubic")["set"]
    (saved,) = tmp_path.glob("out/pictures/x4/x4/set/a.*")
    sr = files.read(saved).colour
    assert (sr.dtype, sr.shape) == (hr.dtype, hr.shape) and sr.mean() == pytest.approx(hr.mean(), rel=0.005)
    assert (
        scored["psnr"] == pytest.approx(_psnr(sr, hr, white)) and scored["psnr"] > scored["others"][0]["psnr"]
    )
    assert (len(np.unique(sr)) > 256) == (dtype != "uint8")
    again = _default(tmp_path, tmp_path / "set", predictions=[tmp_path / "out/pictures/x4/x4"])["set"]
    assert again["images"] == scored["images"]

    files.write(tmp_path / "eight/a.png", resize.to_uint8(levels))
    eight = _default(tmp_path, tmp_path / "eight", "x4")["eight"]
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
    method, hr = methods.predictions(str(tmp_path), 4), np.zeros((4, 4, 3), np.uint8)
    found = [method.enlarge(sets.Example("set", f"p_{i}", hr[:1, :1], hr)).max() for i in range(40)]
    assert found == list(range(40)) and len(looks) == 40
