"""What bfloat16 features cost in PSNR, on whichever device JAX finds: in upscaling, and in training.

    python benchmarks/bfloat16.py DATA --output=runs/bfloat16 [--only upscaling|training]

The same small run is trained in both types from each seed, and both results are scored in float32.
"""

import argparse
import os

# Or XLA's CPU compiler, which computes bfloat16 as float32, would leave out the rounding between layers.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_allow_excess_precision=false"

import common
import numpy as np

from drn_jax.evaluation import sets, table
from drn_jax.imaging import scores
from drn_jax.inference.predictor import Predictor
from drn_jax.weights import lookup
from drn_jax.weights.file import Weights

TYPES = ("float32", "bfloat16")


def _psnr(weights: Weights, pictures: list[sets.Example], dtype: str) -> float:
    upscale = Predictor(weights, dtype=dtype).upscale
    return float(np.mean([scores.psnr(upscale(one.lr), one.hr, weights.model.scale) for one in pictures]))


def _upscaling(flags: argparse.Namespace) -> dict[str, list[float]]:
    rows = {}
    for name in flags.weights:
        weights = lookup.load(name)
        pictures = common.examples(flags.data / "benchmark/Set5", weights.model.scale)
        rows[f"{name} on Set5"] = [_psnr(weights, pictures, dtype) for dtype in TYPES]
    return rows


def _training(flags: argparse.Namespace) -> dict[str, list[float]]:
    parts = common.split(flags.data / "photos", flags.output)
    pictures = common.examples(parts.tuning, 4)

    def trained(seed: int, dtype: str) -> float:
        settings = {"steps": flags.steps, "seed": seed, "data.train": parts.paired, "compute.dtype": dtype}
        config = common.config("demo.py", settings | {"model.width": 4, "crop": 48})
        return _psnr(common.run(config, flags.output / f"{dtype}-{seed}"), pictures, "float32")

    rows = {f"training, seed {seed}": [trained(seed, dtype) for dtype in TYPES] for seed in range(3)}
    print(f"Bicubic enlargement of the held-out photos: {common.score(None, pictures)[0]:.3f} dB.")
    return rows | {"training, mean": np.mean(list(rows.values()), axis=0).tolist()}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--only", choices=("upscaling", "training"))
    parser.add_argument("--weights", nargs="+", default=["x4", "x8"])
    parser.add_argument("--steps", type=int, default=400)
    flags = parser.parse_args()
    lines = [["PSNR", *TYPES, "difference"]]
    for name, part in (("upscaling", _upscaling), ("training", _training)):
        for label, (full, half) in part(flags).items() if flags.only in (None, name) else ():
            lines.append([label, f"{full:.3f}", f"{half:.3f}", f"{half - full:+.3f}"])
    print(table.markdown(lines))


if __name__ == "__main__":
    main()
