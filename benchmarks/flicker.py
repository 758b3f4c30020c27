"""How much a still scene with fresh noise in each frame flickers once it is enlarged.

    python benchmarks/flicker.py PHOTOS [--weights x4-real]

Each cell is the root mean square of the change in luma from one frame to the next, in grey levels.
"""

import argparse
import functools

import numpy as np

import drn_jax
from drn_jax.evaluation import table
from drn_jax.imaging import degradations, files, resize

NOISES = ((2, False), (5, False), (10, False), (20, False), (5, True), (10, True))  # σ, and whether coarse.
SCENES, FRAMES, SIDE = 6, 4, 96
LUMA = np.array([0.299, 0.587, 0.114])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("--weights", nargs="+", default=["x4-real"])
    flags = parser.parse_args()
    scenes = [
        resize.shrink(files.read(path).rgb(), 4)[:SIDE, :SIDE] for path in files.find(flags.photos)[:SCENES]
    ]
    methods = {"bicubic": functools.partial(resize.enlarge, factor=4)}
    methods |= {name: drn_jax.load(name).upscale for name in flags.weights}
    lines, rng = [["noise", *methods]], np.random.default_rng(0)
    for level, coarse in NOISES:
        noise = functools.partial(degradations.grain, (SIDE, SIDE, 1 if coarse else 3), 0.7 * coarse, rng)
        clips = [[resize.to_uint8(scene + level * noise()) for _ in range(FRAMES)] for scene in scenes]
        changes = (
            np.diff([[one(lr) @ LUMA for lr in clip] for clip in clips], axis=1) for one in methods.values()
        )
        name = f"{'grain' if coarse else 'colour noise'} of σ {level}"
        lines.append([name, *(f"{np.sqrt(np.mean(change**2)):.2f}" for change in changes)])
    print(table.markdown(lines))


if __name__ == "__main__":
    main()
