"""Builds the set that the shipped weights are trained on, from the list in photos.tsv.

    python benchmarks/photos.py --output=runs/pictures

The list gives each picture's repository on GitHub, its commit, and its licence as that repository states
it. The set has `photos/`, `art/` (comics and engravings), `held_out/` and `CREDITS.tsv`.
"""

import argparse
import csv
import math
import pathlib
import shutil
import subprocess

import numpy as np
import pyvips

from drn_jax.data import entries

LIST = pathlib.Path(__file__).with_suffix(".tsv")
SIDE = 1024  # Training draws every file equally often, so none is larger than this.
_SCAN = 2500  # A lossless picture with a longer side is a scan or a camera's whole frame, and soft.


def _clone(row: dict[str, str], clones: pathlib.Path) -> pathlib.Path:
    clone = clones / row["repository"].replace("/", "+")
    if not clone.exists():
        address = f"https://github.com/{row['repository']}"
        subprocess.run(["git", "clone", "--bare", "--filter=blob:none", address, clone], check=True)
    return clone


def _clean(data: bytes) -> pyvips.Image:
    """8-bit RGB. A JPEG is shrunk at least twice, or a network would learn to draw its blocks."""
    image = pyvips.Image.new_from_buffer(data, "")
    longest = max(image.width, image.height)
    if image.get("vips-loader").startswith("png") and longest <= _SCAN:
        image = image.colourspace("srgb")
    else:
        image = image.autorot().colourspace("srgb").resize(min(0.5, SIDE / longest))
    return (image.flatten(background=255) if image.hasalpha() else image).cast("uchar")


def _write(row: dict[str, str], name: str, clones: pathlib.Path, output: pathlib.Path) -> None:
    blob = ["git", "--git-dir", _clone(row, clones), "cat-file", "blob", f"{row['commit']}:{row['path']}"]
    pixels = _clean(subprocess.run(blob, check=True, capture_output=True).stdout).numpy()
    rows, columns = (math.ceil(length / SIDE) for length in pixels.shape[:2])
    tiles = [tile for band in np.array_split(pixels, rows) for tile in np.array_split(band, columns, axis=1)]
    (folder := output / row["folder"]).mkdir(parents=True, exist_ok=True)
    for i, tile in enumerate(tiles):
        pyvips.Image.new_from_array(tile).pngsave(folder / f"{name}-{i}.png", compression=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--output", type=pathlib.Path, required=True)
    parser.add_argument("--clones", type=pathlib.Path, default="runs/clones", help="holds OWNER+NAME")
    flags = parser.parse_args()
    with LIST.open(encoding="utf-8", newline="") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    for row in rows:
        _clone(row, flags.clones)
    entries.each(lambda i: _write(rows[i], f"{i:04}", flags.clones, flags.output), range(len(rows)), "Making")
    shutil.copy(LIST, flags.output / "CREDITS.tsv")  # NNNN-*.png is from its row NNNN, counted from 0.


if __name__ == "__main__":
    main()
