"""The sheet in docs/results.md: print and scikit-image's photos, damaged, then enlarged by each method.

python benchmarks/sheet.py --real_esrgan=MODELS/RealESRGAN_General_x4_v3 --output=docs/images/everyday.jpg
"""

import argparse
import io

import numpy as np
import rivals
import skimage.data
from PIL import Image, ImageDraw

import drn_jax
from drn_jax.imaging import figures, resize

HEIGHT, WIDTH = 168, 264  # Of the part that is shown.


def _jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    Image.fromarray(image).save(saved := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(saved))


def _print() -> np.ndarray:
    page = Image.new("RGB", (352, 256), "#f4f1ea")
    words = "The parcel was sent\non 23 May 1986 to\n540 Harbour Road.\nPlease keep this slip."
    ImageDraw.Draw(page).text((50, 52), words, "#222", font_size=26, spacing=12)
    return np.asarray(page)


def _cases() -> dict[str, tuple[np.ndarray, int, int]]:
    """Each input, and the top and left of what is shown of its result."""
    cat, cup, face = (
        resize.shrink(resize.crop_to_multiple(photo(), 2), 2)
        for photo in (skimage.data.chelsea, skimage.data.coffee, skimage.data.astronaut)
    )
    noise = np.random.default_rng(0).normal(0, 18, cup.shape)
    return {
        "small print, JPEG 80": (_jpeg(resize.shrink(_print(), 4), 80), 40, 40),
        "a clean photo": (cat, 150, 230),
        "noise of 18": (resize.to_uint8(cup + noise), 440, 600),
        "JPEG 20": (_jpeg(face, 20), 150, 320),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--weights", default="x4-real")
    parser.add_argument("--real_esrgan", required=True, help=rivals.HELP)
    parser.add_argument("--output", required=True)
    flags = parser.parse_args()
    ours, rival, rows = drn_jax.load(flags.weights).upscale, rivals.real_esrgan(flags.real_esrgan), []
    for name, (lr, top, left) in _cases().items():
        views = {f"{name}: Lanczos": rivals.lanczos(lr, 4), "drn-jax": ours(lr), "Real-ESRGAN": rival(lr)}
        rows.append(figures.row({k: sr[top : top + HEIGHT, left : left + WIDTH] for k, sr in views.items()}))
    Image.fromarray(figures.join(rows, axis=0)).save(flags.output, quality=95, subsampling=0)


if __name__ == "__main__":
    main()
