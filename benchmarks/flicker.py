"""How much a noisy still scene flickers once it is enlarged, and what steadying costs a moving one.

    python benchmarks/flicker.py PHOTOS [--weights=x4-real]

Flicker is the root mean square of the change in luma from one frame to the next, in grey levels.
"""

import argparse
import functools

import numpy as np

import drn_jax
from drn_jax.evaluation import table
from drn_jax.imaging import degradations, resize, scores
from drn_jax.imaging.io import files
from drn_jax.video.steadying import steadied

NOISES = ((2, False), (5, False), (10, False), (20, False), (5, True), (10, True))  # σ, and whether coarse.
PANS = (1, 3, 10, 40)  # In HR pixels a frame.
SCENES, FRAMES, SIDE = 6, 5, 96
LUMA = np.array([0.299, 0.587, 0.114])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("--weights", default="x4-real")
    flags = parser.parse_args()
    photos = [files.read(path).rgb() for path in files.find(flags.photos)[:SCENES]]
    upscale, rng = drn_jax.load(flags.weights).upscale, np.random.default_rng(0)
    methods = {
        "bicubic": lambda lr, _: resize.enlarge(lr, 4),
        "each frame alone": lambda lr, _: upscale(lr),
        "as video": lambda lr, before: upscale(steadied(lr, before)),
    }

    lines = [["flicker of a still scene", *methods]]
    scenes = [resize.shrink(photo[: 4 * SIDE, : 4 * SIDE], 4) for photo in photos]
    for level, coarse in NOISES:
        noise = functools.partial(degradations.grain, (SIDE, SIDE, 1 if coarse else 3), 0.7 * coarse, rng)
        clips = [[resize.to_uint8(scene + level * noise()) for _ in range(FRAMES)] for scene in scenes]
        changes = (
            np.diff([np.array(list(map(one, clip[1:], clip))) @ LUMA for clip in clips], axis=1)
            for one in methods.values()
        )
        name = f"{'grain' if coarse else 'colour noise'} of σ {level}"
        lines.append([name, *(f"{np.sqrt(np.mean(change**2)):.2f}" for change in changes)])
    print(table.markdown(lines), end="\n\n")

    lines = [["PSNR of a clean pan", *methods]]
    for pan in PANS:
        pairs = [[photo[: 4 * SIDE, left : left + 4 * SIDE] for left in (pan, 0)] for photo in photos]
        means = (
            np.mean([scores.psnr(one(*(resize.shrink(hr, 4) for hr in pair)), pair[0], 4) for pair in pairs])
            for one in methods.values()
        )
        lines.append([f"{pan / 4:g} LR pixels a frame", *(f"{mean:.2f}" for mean in means)])
    print(table.markdown(lines))


if __name__ == "__main__":
    main()
