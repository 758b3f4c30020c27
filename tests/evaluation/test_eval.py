import json

import numpy as np
import pytest
from helpers import photo

from drn_jax.evaluation import table
from drn_jax.imaging import files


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
