"""How much a noisy still scene flickers once each frame is enlarged.

    python benchmarks/flicker.py PHOTOS [--weights=x4-real]

Flicker is the root mean square of the change in luma from one frame to the next, in grey levels.
"""

import argparse
import functools

import numpy as np

import drn_jax
from drn_jax.evaluation import table
from drn_jax.imaging import degradations, resize
from drn_jax.imaging.io import files

NOISES = ((2, False), (5, False), (10, False), (20, False), (5, True), (10, True))  # σ, and whether coarse.
SCENES, FRAMES, SIDE = 6, 4, 96


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("--weights", default="x4-real")
    flags = parser.parse_args()
    photos = [files.read(path).rgb() for path in files.find(flags.photos)[:SCENES]]
    model, rng = drn_jax.load(flags.weights), np.random.default_rng(0)
    methods = {"bicubic": lambda lr: resize.enlarge(lr, model.scale), f"`{flags.weights}`": model.upscale}

    lines = [["noise", *methods]]
    scenes = [resize.shrink(photo[: 4 * SIDE, : 4 * SIDE], 4) for photo in photos]
    for level, coarse in NOISES:
        noise = functools.partial(degradations.grain, (SIDE, SIDE, 1 if coarse else 3), 0.7 * coarse, rng)
        clips = [[resize.to_uint8(scene + level * noise()) for _ in range(FRAMES)] for scene in scenes]
        changes = (
            np.diff([np.array(list(map(one, clip))) @ resize.LUMA for clip in clips], axis=1)
            for one in methods.values()
        )
        name = f"{'grain' if coarse else 'colour'}, σ {level}"
        lines.append([name, *(f"{np.sqrt(np.mean(change**2)):.2f}" for change in changes)])
    print(table.markdown(lines))


if __name__ == "__main__":
    main()
