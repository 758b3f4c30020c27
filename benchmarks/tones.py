"""How far weights move the mean tone of a patch of 20×20 input pixels: the most in any place and channel.

    python benchmarks/tones.py SET [--weights=x4-real]

SET is from benchmarks/pairs.py, at the weights' scale. A hard patch also counts what crosses its border when
an edge is sharpened or a dot is spread. A soft one fades out over as many pixels as it is wide.
"""

import argparse
import pathlib
from collections.abc import Iterable

import common
import numpy as np
import scipy.signal
from PIL import Image

import drn_jax
from drn_jax.evaluation import table

_HARD = np.ones(20) / 20
_PATCHES = {"hard patch": _HARD, "soft patch": np.convolve(_HARD, _HARD)}
_SIDE = 96  # Of the dithered inputs.


def _moved(lr: np.ndarray, large: np.ndarray) -> list[float]:
    scale = len(large) // len(lr)
    change = large.reshape(len(lr), scale, -1, scale, 3).mean(axis=(1, 3)) - lr
    patches = (np.outer(taps, taps)[..., None] for taps in _PATCHES.values())
    return [np.abs(scipy.signal.fftconvolve(change, patch, "valid", axes=(0, 1))).max() for patch in patches]


def _row(name: str, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> list[str]:
    moved = np.array([_moved(*pair) for pair in pairs])
    return [name, *(f"{each.max():.1f} ({(each > 3).sum()} of {len(each)} over 3)" for each in moved.T)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", type=pathlib.Path)
    parser.add_argument("--weights", default="x4-real")
    flags = parser.parse_args()
    model = drn_jax.load(flags.weights)
    pairs = [pair for hr in flags.set.glob("*/HR") for pair in common.pairs(hr.parent).values()]
    greys = [Image.new("L", (_SIDE, _SIDE), grey) for grey in range(16, 256, 16)]
    dithered = [np.asarray(grey.convert("1").convert("RGB")) for grey in greys]
    flat = [np.asarray(grey.resize((_SIDE * model.scale,) * 2).convert("RGB")) for grey in greys]
    rows = [
        _row("pairs, enlarged", ((lr, model.upscale(lr)) for lr, _ in pairs)),
        _row("their originals", pairs),
        _row("dither, enlarged", ((lr, model.upscale(lr)) for lr in dithered)),
        _row("its flat grey", zip(dithered, flat, strict=True)),
    ]
    print(table.markdown([["against the input", *_PATCHES], *rows]))


if __name__ == "__main__":
    main()
