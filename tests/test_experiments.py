"""The examples of docs/forking.md, run from an empty folder against an installed wheel."""

import functools
import json
import re
import shutil
import zipfile

import numpy as np
import pytest
from helpers import ROOT, finish, flags, free_port, photo, python

import drn_jax
from drn_jax.imaging import resize, scores
from drn_jax.imaging.io import files
from drn_jax.training.workdir import logs

PAGE = (ROOT / "docs/forking.md").read_text()
FILES = dict(re.findall(r"Save this as `(\w+\.py)`[^`]*```python\n(.*?)```", PAGE, re.DOTALL))
COMMANDS = [line.split()[1:] for line in re.findall(r"^drn-jax .*", PAGE, re.MULTILINE)]
SHORT = {"steps": 4, "batch_size": 2, "crop": 24, "log_every": 1, "optimizer.schedule_steps": 4}
SHORT |= {"optimizer.warmup_steps": 0}
_MAIN = """
import json, os, sys, drn_jax.main
assert drn_jax.__file__.startswith(os.environ["PYTHONPATH"])
for words in json.loads(sys.argv[1]):
    assert drn_jax.main.main(words) == 0, words
"""


@pytest.fixture(scope="module")
def _installed(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in ("drn_jax", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    finish(python("-c", "from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=source))
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(target)
    return target


@pytest.fixture
def folder(_installed, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(_installed))
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    files.write(tmp_path / "photo.png", photo(23, 37))
    for i in range(3):
        files.write(tmp_path / f"Set5/{i}.png", photo(60, 72, 70 * i))
        bands = np.dstack([photo(48, 48, 70 * i), photo(48, 48, 70 * i + 9)[..., :2]]).astype(np.uint16)
        files.write(tmp_path / f"scenes/{i}.tif", bands * 16)
    return tmp_path


def _prove(folder, train, *then, **settings):
    """Trains whole, in two parts and on two hosts, and runs `then`. Returns the last log line."""
    train = [*train, *flags(SHORT | settings)]
    parts = [[*train, "--workdir=parts", f"--config.steps={steps}"] for steps in (2, 4)]
    finish(python("-c", _MAIN, json.dumps([train, *parts, *then]), cwd=folder))
    joined = [*train, "--workdir=hosts", f"--coordinator=127.0.0.1:{free_port()}", "--hosts=2"]
    finish(*(python("-c", _MAIN, json.dumps([[*joined, f"--host={i}"]]), cwd=folder) for i in range(2)))

    (whole,) = (folder / "runs").iterdir()
    assert (whole / "weights.safetensors").read_bytes() == (folder / "parts/weights.safetensors").read_bytes()
    ours, again, spread = (logs.read_metrics(run) for run in (whole, folder / "parts", folder / "hosts"))
    for name in (name for name in ours[0] if name.endswith(("loss", "objective", "gradient_norm"))):
        assert [line[name] for line in again] == [line[name] for line in ours]
        np.testing.assert_allclose([line[name] for line in spread], [line[name] for line in ours], rtol=2e-3)
    return ours[-1]


def _scores(folder, name):
    first = json.loads((folder / "scores/scores.json").read_text())[name]
    return {one["method"]: one for one in (first, *first["others"])}


def test_a_network_with_its_own_dual_loss_optimizer_and_metric(folder):
    line = _prove(folder, *COMMANDS[:4], **{"data.train": "Set5", "data.eval": "Set5"})
    assert line["loss"] == pytest.approx(
        line["primal_loss"] + 0.1 * line["dual_loss"] + 0.5 * line["edges_loss"]
    )
    scored = _scores(folder, "Set5")
    assert scored["runs/mine"]["psnr"] == pytest.approx(line["psnr"], abs=1e-3)
    assert scored["runs/mine"]["worst"] == pytest.approx(line["worst"]) != scored["bicubic"]["worst"]
    assert files.read(folder / "photo_x3.png").colour.shape == (69, 111, 3)
    assert (folder / "mine.stablehlo").exists()
    (said,) = finish(
        python("-m", "drn_jax.main", "upscale", "photo.png", "--weights=parts", cwd=folder), status=1
    )
    assert "Mine, is not in the package" in said and "--config=FILE" in said


def test_five_bands(folder):
    score = ["eval", "scenes", "--weights=runs/bands", "--weights=bicubic", "--white=4095", "--output=scores"]
    line = _prove(folder, ["--config=bands.py"], score, **{"data.eval": "scenes"})
    scored = _scores(folder, "scenes")
    assert scored["runs/bands"]["psnr"] == pytest.approx(line["psnr"], abs=1e-3)
    assert abs(scored["runs/bands"]["psnr"] - scored["bicubic"]["psnr"]) < 3


def test_a_critic(folder):
    score = ["eval", "Set5", "--weights=runs/critic", "--weights=x4-real", "--output=scores"]
    # With no warm-up, Adam throws trained weights so far that rounding grows a hundredfold in a step.
    settings = {"data.train": "Set5", "data.eval": "", "crop": 32, "optimizer.warmup_steps": 20}
    line = _prove(folder, COMMANDS[4], score, **settings)
    assert line["loss"] == pytest.approx(
        line["primal_loss"] + 0.1 * line["dual_loss"] + 20 * line["critic_loss"]
    )
    scored = _scores(folder, "Set5")
    assert (
        0 < abs(scored["runs/critic"]["psnr"] - scored["x4-real"]["psnr"]) < 3
        and line["critic_objective"] > 0
    )


def test_a_teacher(folder):
    train = ["--config=taught.py", *flags(SHORT | {"data.train": "Set5", "data.eval": "", "model.blocks": 1})]
    finish(python("-c", _MAIN, json.dumps([[*train, "--config.steps=1"], train]), cwd=folder))
    assert all(
        0 < line["teacher_loss"] < line["primal_loss"] for line in logs.read_metrics(folder / "runs/taught")
    )


def test_the_check_of_reach():
    exec(re.findall(r"```python\n(from drn_jax.inference.*?)```", PAGE, re.DOTALL)[0])


def test_the_python_of_the_readme_and_the_api_page(tmp_path, monkeypatch, capsys):
    short = flags(SHORT | {"model.blocks": 1, "model.width": 4, "data.eval": ""})
    monkeypatch.setattr(drn_jax, "load_config", functools.partial(drn_jax.load_config, overrides=short))
    monkeypatch.chdir(tmp_path)
    files.write(tmp_path / "Set5/a.png", hr := photo(48, 48))
    names = {"picture": hr, "lr": resize.shrink(hr, 4)[None] * 1.0, "hr": hr[None] * 1.0}
    for page in ("README.md", "docs/api.md"):
        for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            exec(code, names)
    assert logs.read_metrics("runs/worst")[-1]["worst_loss"] > 0 and "\n4 " in capsys.readouterr().out
    repeated = resize.repeat(resize.shrink(hr, 2), 2)
    assert names["doubled"]["Set5"]["psnr"] == pytest.approx(scores.psnr(repeated, hr, 2))
    assert names["big"].shape == (192, 192, 3) and np.abs(names["gradients"]["head"]["kernel"]).max() > 0
