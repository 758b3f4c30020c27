"""`evaluate`, and what the table says beside PSNR and SSIM."""

import dataclasses
import json
import statistics

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FIXTURES, photo

import drn_jax
from drn_jax import evaluate, runtime
from drn_jax.errors import UserError
from drn_jax.imaging.io import files
from drn_jax.inference.predictor import Predictor
from drn_jax.weights import file, lookup

SMALL = FIXTURES / "vectors/x4_b2_f4/weights.safetensors"


@pytest.fixture
def folder(tmp_path):
    files.write(tmp_path / "set/colour.png", photo())
    files.write(tmp_path / "set/grey.png", photo(top=200)[..., :1])
    return tmp_path / "set"


@pytest.mark.parametrize("self_ensemble", [False, True])
def test_weights_a_model_and_a_function_score_as_the_command_does(cli, folder, tmp_path, self_ensemble):
    cli("eval", folder, "--weights=x4", f"--output={tmp_path / 'out'}", *["--self_ensemble"] * self_ensemble)
    wanted, model = json.loads((tmp_path / "out/scores.json").read_text()), drn_jax.load("x4")
    assert evaluate("x4", [str(folder)], self_ensemble=self_ensemble) == wanted
    for one in (model, lambda lr: model(lr)):
        scored = evaluate(one, folder, scale=4, self_ensemble=self_ensemble)["set"]
        assert scored["psnr"] == pytest.approx(wanted["set"]["psnr"], abs=0.002)
    made = {"dtype": "float32", "device": jax.devices()[0].device_kind, "version": drn_jax.__version__}
    assert (made | {"peak": 255}).items() <= wanted["set"].items()


def test_scores_are_float32_where_the_default_is_not(folder, monkeypatch):
    wanted = evaluate(SMALL, folder)["set"]["images"]
    monkeypatch.setattr(
        runtime, "compute_dtype", lambda name="auto": jnp.dtype(name.replace("auto", "bfloat16"))
    )
    assert evaluate(Predictor(lookup.load(SMALL)), folder)["set"]["images"] == wanted


def test_metrics_get_whole_float32_pictures_of_the_sets_bands(folder, tmp_path):
    def brightness(sr, hr):
        assert sr.shape == hr.shape == (64, 64, 3) and sr.dtype == hr.dtype == np.float32
        return jnp.mean(hr)[None]

    model = Predictor(lookup.load(SMALL), metrics={"brightness": brightness})
    scored = evaluate(model, folder, metrics={"seven": lambda sr, hr: 7}, output=tmp_path / "out")["set"]
    assert scored["images"]["colour"]["brightness"] == pytest.approx(photo().mean()) and scored["seven"] == 7
    assert f"/ {scored['brightness']:.4f} / 7.0000" in (tmp_path / "out/tables.md").read_text()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda lr: lr, {}, "scale=4"),
        (lambda lr: lr, {"scale": 4}, r"must give a batch of shape \(1, 64, 64, 3\)"),
        (lambda lr: np.full((1, 64, 64, 3), np.nan), {"scale": 4}, "not finite"),
        ("bicubic", {"scale": 4, "metrics": {"scale": min}}, "another name"),
        ("bicubic", {"scale": 4, "metrics": {"map": np.subtract}}, "one number"),
        ("bicubic", {"scale": 4, "degradation": "wild"}, "bicubic, nearest, bd, jpeg"),
    ],
)
def test_mistakes(folder, model, options, message):
    with pytest.raises(UserError, match=message):
        evaluate(model, folder, **options)


def test_runs_that_differ_only_in_seed_share_a_row(cli, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = lookup.load(SMALL)
    runs = {
        "a": ("x", 0, 9),
        "b": ("x", 1, 9),
        "c": ("x", 2, 9),
        "d": ("y", 3, 9),
        "e": ("x", 4, 5),
        "f": ("x", 0, 9),
    }
    for i, (name, notes) in enumerate(runs.items()):
        params = jax.tree.map(lambda x, i=i: x * (1 - i / 20), weights.params)
        notes = dict(zip(("experiment", "seed", "step"), notes, strict=True))
        file.save(f"{name}/weights.safetensors", dataclasses.replace(weights, params=params, notes=notes))
    said = cli("eval", folder, *(f"--weights={name}" for name in runs), "--output=out").out
    first = json.loads((tmp_path / "out/scores.json").read_text())["set"]
    each = [one["psnr"] for one in (first, *first["others"])]
    rows = [line.split("|")[1].strip() for line in said.splitlines()[4:]]
    assert rows == ["a, b, c (3 seeds)", "d", "e", "f"] and len(set(each)) == 6
    assert f"{statistics.mean(each[:3]):.2f} ± {statistics.stdev(each[:3]):.2f} / " in said


def test_a_config_adds_its_metrics(cli, folder, tmp_path):
    (path := tmp_path / "mine.py").write_text(
        "import drn_jax\n"
        "def rows(sr, hr): return len(sr)\n"
        "def get_config():\n"
        "    config = drn_jax.load_config('x4')\n"
        "    config.metrics = {'rows': rows}\n"
        "    return config\n"
    )
    assert " / 64.0000 |" in cli("eval", folder, f"--config={path}", "--weights=bicubic", "--scale=4").out
    assert evaluate("bicubic", folder, scale=4, config=path)["set"]["rows"] == 64
