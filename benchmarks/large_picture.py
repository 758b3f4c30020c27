"""Peak memory and time of `upscale` at 1.2 and 12 megapixels, and how far tiles are from the whole.

python benchmarks/large_picture.py PHOTO [--weights=x4]
"""

import argparse
import os
import pathlib
import subprocess
import sys
import tempfile

import numpy as np

import drn_jax
from drn_jax.imaging import files


def _half_sky(photo: np.ndarray, height: int, width: int) -> np.ndarray:
    picture = np.pad(
        photo[:height, :width],
        [(0, max(0, n - m)) for n, m in zip((height, width, 3), photo.shape, strict=True)],
        "symmetric",
    )
    picture[: height // 2] = np.linspace((90, 140, 230), (190, 210, 245), height // 2)[:, None]
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photo")
    parser.add_argument("--weights", default="x4")
    flags = parser.parse_args()
    photo = files.read(flags.photo).rgb()
    with tempfile.TemporaryDirectory() as folder:
        for height, width in ((949, 1265), (3000, 4000)):
            files.write(path := pathlib.Path(folder, f"{height}.png"), _half_sky(photo, height, width))
            process = subprocess.Popen(
                [sys.executable, "-m", "drn_jax.main", "upscale", path, f"--weights={flags.weights}"]
            )
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20
            print(f"{width}×{height}: {seconds:.0f} s of CPU, {peak:.2f} GiB", flush=True)
    lr = _half_sky(photo, 320, 512)
    whole, tiled = (drn_jax.load(flags.weights, tile=tile).upscale(lr).astype(int) for tile in (None, 128))
    print(f"512×320 in tiles of 128: at most {np.abs(whole - tiled).max()} grey level(s) from the whole.")


if __name__ == "__main__":
    main()
