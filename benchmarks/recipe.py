"""Our recipe against the paper's, on a small network: PSNR by training time, and each ingredient's part.

    python benchmarks/recipe.py DATA --output=runs/recipe

Every point is a whole run with a schedule of its own. Times leave out compilation. Ingredients
are judged on held-out photos, so that Set14 has no say in the recipe.
"""

import argparse

import common
import matplotlib.figure
import numpy as np

from drn_jax import config as config_lib
from drn_jax.evaluation import table
from drn_jax.training.workdir import logs

_DEFAULTS = config_lib.flatten(config_lib.defaults().to_dict())
PAPER = {k: v for k, v in _DEFAULTS.items() if k.startswith(("optimizer.", "model.init", "data.candidates"))}
INGREDIENTS = {
    "our recipe": {},
    "with Adam at 1e-3, not Muon": {"optimizer.name": "adam", "optimizer.learning_rate": 1e-3},
    "with PyTorch's start, not bicubic": {"model.init": "pytorch"},
    "with any crop, not the busiest of 8": {"data.candidates": 1},
    "with a cosine, not level then linear": {"optimizer.schedule": "cosine"},
    "with an EMA of 0.99": {"optimizer.ema": 0.99},
    "the paper's recipe": PAPER,
}


def _curve(flags: argparse.Namespace, parts: common.Split) -> None:
    pictures, figure = common.examples(flags.data / "benchmark/Set14", 4), matplotlib.figure.Figure((6, 3.6))
    axes, lines = figure.subplots(), [["recipe", "steps", "seconds", "Set14 PSNR"]]
    for name, settings, shares in (("the paper's", PAPER, (16, 4, 1)), ("our", {}, (160, 40, 20, 10))):
        points = []
        for steps in (flags.longest // share for share in shares):
            config = common.config(
                "demo.py",
                settings | {"steps": steps, "data.train": parts.paired, "log_every": 25, "crop": 64},
            )
            weights = common.run(config, workdir := flags.output / f"{config.optimizer.name}-{steps}")
            _, *paces = (config.batch_size / one["pictures_per_second"] for one in logs.read_metrics(workdir))
            points.append((steps * np.mean(paces), common.score(weights, pictures)[0]))
            lines.append([f"{name} recipe", str(steps), f"{points[-1][0]:.1f}", f"{points[-1][1]:.2f}"])
        axes.semilogx(*zip(*points, strict=True), "o-", label=f"{name} recipe")
    axes.axhline(common.score(None, pictures)[0], color="grey", linestyle=":", label="bicubic enlargement")
    axes.set(xlabel="seconds of training", ylabel="Set14 ×4, dB")
    axes.legend()
    figure.savefig(flags.output / "recipe.png", dpi=100, bbox_inches="tight")
    print(table.markdown(lines))


def _ingredients(flags: argparse.Namespace, parts: common.Split) -> None:
    pictures, lines = common.examples(parts.tuning, 4), [[f"{flags.steps} steps", "held-out PSNR"]]
    for i, (name, settings) in enumerate(INGREDIENTS.items()):
        config = common.config(
            "demo.py", settings | {"steps": flags.steps, "data.train": parts.paired, "crop": 64}
        )
        lines.append(
            [name, f"{common.score(common.run(config, flags.output / f'ingredient-{i}'), pictures)[0]:.2f}"]
        )
    print(table.markdown([*lines, ["bicubic enlargement", f"{common.score(None, pictures)[0]:.2f}"]]))


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--only", choices=("curve", "ingredients"))
    parser.add_argument("--longest", type=int, default=12_800, help="steps of the paper's longest run")
    parser.add_argument("--steps", type=int, default=300, help="of each ingredient's run")
    flags = parser.parse_args()
    parts = common.split(flags.data / "photos", flags.output)
    for name, part in (("curve", _curve), ("ingredients", _ingredients)):
        if flags.only in (None, name):
            part(flags, parts)


if __name__ == "__main__":
    main()
