"""Run by test_forking.py in a copy of the package that has three more networks and another loss term."""

import importlib
import json
import pathlib
import sys

import jax
import numpy as np

import drn_jax
from drn_jax.imaging import resize, scores
from drn_jax.imaging.io import files
from drn_jax.main import main
from drn_jax.training.workdir import logs
from drn_jax.weights import lookup

assert pathlib.Path(drn_jax.__file__).is_relative_to(pathlib.Path.cwd())
train, evaluate, upscale, convert = (line.split()[1:] for line in sys.argv[1].splitlines())
small = ["--config.crop=40", "--config.batch_size=2", "--config.data.train=Set5", "--config.data.eval="]
common = [word for word in train if "model." not in word and "workdir" not in word]
commands = {
    "mine": train,
    "batch_norm": [*common, "--config.model.network=batch_norm", "--config.model.widths=(8, 4)"]
    + ["--config.model.gain=2.5", "--config.compute.accumulate=2", "--config.optimizer.ema=0.5"],
    "windows": [*common, "--config.model.network=windows"],
}
photo = files.read("photo.png").rgb()


def direct(name, weights, lr):
    """The module itself, with nothing of ours around it."""
    settings = {k: v for k, v in weights.model.settings.items() if k != "network"}
    module = importlib.import_module(f"drn_jax.models.{name}").Primal(**settings)
    variables = {"params": weights.params["primal"], **weights.params.get("statistics", {})}
    sr = jax.jit(module.apply)(variables, lr[None].astype(np.float32))
    return np.clip((sr[-1] if isinstance(sr, list) else sr)[0], 0, 255)


wanted = {}
for name, command in commands.items():
    run = [*command, *small, "--config.optimizer.schedule_steps=6", "--config.optimizer.warmup_steps=0"]
    assert main([*run, f"--workdir=runs/{name}"]) == 0
    assert main([*run, "--workdir=runs/again", "--config.steps=3"]) == 0
    early = lookup.load("runs/again")
    assert main([*run, "--workdir=runs/again"]) == 0
    weights, resumed = lookup.load(f"runs/{name}"), lookup.load("runs/again")
    assert weights.digest() == resumed.digest(), name
    assert all(
        (weights.tensors()[k] != v).any() for k, v in early.tensors().items() if "key/bias" not in k
    ), name
    pathlib.Path("runs/again").rename(f"runs/{name}_again")

    line = logs.read_metrics(f"runs/{name}")[-1]
    total = line["primal_loss"] + 0.1 * line["dual_loss"] + 0.5 * line["edges_loss"]
    assert min(line["edges_loss"], line["dual_loss"]) > 0 and abs(line["loss"] / total - 1) < 1e-5

    assert main([*upscale, f"--weights=runs/{name}", f"--output={name}.png"]) == 0
    assert np.abs(files.read(f"{name}.png").rgb() - direct(name, weights, photo)).max() < 0.51, name
    hr = resize.crop_to_multiple(files.read("Set5/a.png").rgb(), 4)
    wanted[f"runs/{name}"] = scores.psnr(resize.to_uint8(direct(name, weights, resize.shrink(hr, 4))), hr, 4)

assert lookup.load("runs/mine").model.settings == {
    "network": "mine",
    "scale": 4,
    "features": 16,
    "dropout": 0.1,
}
assert lookup.load("runs/batch_norm").model.primal.widths == (8, 4)
assert main([*evaluate, "--weights=runs/batch_norm", "--weights=runs/windows"]) == 0
first = json.loads(pathlib.Path("scores/scores.json").read_text())["Set5"]
scored = {one["method"]: one["psnr"] for one in (first, *first["others"])}
assert scored.pop("x4") > 25 and all(abs(scored[name] - psnr) < 1e-3 for name, psnr in wanted.items())
assert main(convert) == 0
assert main([*run, "--workdir=runs/helper", "--config.loss.steps_weight=1"]) == 1
