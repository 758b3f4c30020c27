"""What bfloat16 features cost in PSNR, on whichever device JAX finds.

python benchmarks/bfloat16.py SET5_FOLDER [--weights x4 x8]
"""

import argparse
import pathlib

import common
import jax
import numpy as np

from drn_jax.imaging import scores
from drn_jax.inference.predictor import Predictor
from drn_jax.weights import lookup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", type=pathlib.Path)
    parser.add_argument("--weights", nargs="+", default=["x4", "x8"])
    flags = parser.parse_args()
    for name in flags.weights:
        weights, psnr = lookup.load(name), {}
        pictures = common.examples(flags.set, scale := weights.model.scale)
        for dtype, precision in (("float32", "highest"), ("bfloat16", None)):  # Or a GPU would use TF32.
            upscale = Predictor(weights, dtype=dtype).upscale
            with jax.default_matmul_precision(precision):
                psnr[dtype] = np.mean([scores.psnr(upscale(one.lr), one.hr, scale) for one in pictures])
        cost = psnr["float32"] - psnr["bfloat16"]
        print(f"{name} on {jax.default_backend()}: {psnr['float32']:.4f} dB; bfloat16 costs {cost:.4f}")


if __name__ == "__main__":
    main()
