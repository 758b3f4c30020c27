"""Makes LR/HR pairs of ten kinds that people bring, for benchmarks/everyday.py.

    python benchmarks/pairs.py HELD_OUT_PHOTOS --fonts=FOLDER --scale=4 --output=SET

Name photos and fonts that the weights were not trained on. The damage is Pillow's, at fixed
strengths, apart from the video codecs, which are those of training.
"""

import argparse
import io
import pathlib

import numpy as np
from PIL import Image, ImageFilter

from drn_jax.data import drawing
from drn_jax.imaging import damage, degradations, resize
from drn_jax.imaging.io import files

SIDE = 384
FILTERS = Image.Resampling


def _jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(saved := io.BytesIO(), "JPEG", quality=int(quality))
    return Image.open(saved)


def _noisy(image: Image.Image, noise: np.ndarray) -> Image.Image:
    return Image.fromarray(resize.to_uint8(np.asarray(image) + noise))


def _damaged(kind: str, hr: Image.Image, side: int, rng: np.random.Generator) -> Image.Image:
    lr = hr.resize((side, side), rng.choice([FILTERS.BICUBIC, FILTERS.LANCZOS, FILTERS.BOX]))
    match kind:
        case "text" | "drawing":
            return _jpeg(lr, rng.integers(65, 86))
        case "web":
            return _jpeg(_jpeg(lr.filter(ImageFilter.UnsharpMask(1, 90, 0)), 85), rng.integers(55, 80))
        case "grain":
            return _noisy(
                lr.filter(ImageFilter.GaussianBlur(0.6)), 11 * degradations.grain((side, side, 1), 0.7, rng)
            )
        case "soft":
            return _jpeg(
                lr.resize((side * 5 // 9,) * 2, FILTERS.LANCZOS).resize(lr.size, FILTERS.BICUBIC), 90
            )
        case "video":
            return Image.fromarray(damage.filmed(np.asarray(lr), rng))
        case "noisy":
            return _noisy(lr, rng.normal(0, rng.uniform(15, 35), (side, side, 3)))
        case "crushed":
            return _jpeg(lr, rng.integers(12, 36))
    return lr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", help=f"of at least {SIDE}×{SIDE}")
    parser.add_argument("--fonts", type=pathlib.Path, required=True)
    parser.add_argument("--scale", type=int, default=4)
    parser.add_argument("--count", type=int, default=4, help="of each kind")
    parser.add_argument("--output", type=pathlib.Path, required=True)
    flags = parser.parse_args()
    fonts = [path.read_bytes() for path in sorted(flags.fonts.glob("*.[ot]tf"))]
    photos, rng = files.find(flags.photos), np.random.default_rng(0)
    order = iter(np.resize(rng.permutation(len(photos)), 10 * flags.count))
    for kind in ("text", "screen", "drawing", "clean", "web", "grain", "soft", "video", "noisy", "crushed"):
        for i in range(flags.count):
            if kind in drawing.KINDS:
                hr = drawing.panel(fonts, rng, kind)
            else:
                photo = files.read(photos[next(order)]).rgb()
                top, left = (np.array(photo.shape[:2]) - SIDE) // 2
                hr = photo[top : top + SIDE, left : left + SIDE]
            lr = _damaged(kind, Image.fromarray(hr), SIDE // flags.scale, rng)
            files.write(flags.output / kind / "HR" / f"{i}.png", hr)
            files.write(flags.output / kind / "LR" / f"{i}.png", np.asarray(lr))


if __name__ == "__main__":
    main()
