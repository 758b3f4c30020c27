"""Builds the set that the shipped weights are trained on, from the list in photos.tsv.

    python benchmarks/photos.py --output=runs/pictures

The list gives each picture's repository on GitHub, its commit, and its licence as that repository states
it. The set has `photos/`, `art/` (comics and engravings), `held_out/` and `CREDITS.tsv`. For the `-real`
weights it also has `grey/` (some of the photos again), `tints/` (drawn here), and `fonts/` and
`held_out_fonts/`, which need Debian's apt-get.
"""

import argparse
import csv
import math
import pathlib
import re
import shutil
import subprocess
import tempfile

import numpy as np
import pyvips
from PIL import Image, ImageDraw

from drn_jax.data import entries

LIST = pathlib.Path(__file__).with_suffix(".tsv")
SIDE = 1024  # Training draws every file equally often, so none is larger than this.
_SCAN = 2500  # A lossless picture with a longer side is a scan or a camera's whole frame, and soft.
_FONTS = {
    "fonts": "cantarell comic-neue crosextra-caladea crosextra-carlito dancingscript dejavu-core ebgaramond "
    "firacode inconsolata inter jetbrains-mono lato league-spartan liberation2 open-sans quicksand "
    "roboto-unhinted sil-charis",
    "held_out_fonts": "freefont-ttf paratype",
}
_RARE_FACES = re.compile("Thin|Hair|Light|Black|Heavy|Extra|Semi|Medium|Cond|Bold-?It|BoldOb|Display|08")
_TINTS = 40
_GREY_EVERY = 6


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


def _fonts(families: str, folder: pathlib.Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        packages = [f"fonts-{family}" for family in families.split()]
        subprocess.run(["apt-get", "download", "-qq", *packages], cwd=scratch, check=True)
        for package in list(pathlib.Path(scratch).glob("*.deb")):
            subprocess.run(["dpkg", "-x", package, scratch], check=True)
        for face in pathlib.Path(scratch).rglob("*.[ot]tf"):
            if not (face.is_symlink() or _RARE_FACES.search(face.name)):
                shutil.copy(face, folder)


def _tints(seed: int) -> Image.Image:
    """Bright flat colours that meet without an outline. Some have dots coarse enough to be kept."""
    rng = np.random.default_rng(seed)
    pen = ImageDraw.Draw(page := Image.new("RGB", (SIDE, SIDE), "white"))

    def colour() -> tuple[int, ...]:
        return tuple(np.where(rng.random(3) < 0.7, 255 * rng.integers(2, size=3), rng.integers(256, size=3)))

    for _ in range(60):
        corner = rng.integers(-150, SIDE, 2)
        box = [*corner, *(corner + rng.integers(80, 450, 2))]
        (pen.rectangle if rng.random() < 0.6 else pen.ellipse)(box, colour())
        if rng.random() < 0.15:
            period, ink = int(rng.integers(32, 64)), colour()
            radius = period * rng.uniform(0.12, 0.35)
            for row, y in enumerate(range(box[1], box[3], period // 2)):
                for x in range(box[0] + row % 2 * period // 2, box[2], period):
                    pen.circle((x, y), radius, ink)
    return page.reduce(2)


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
    for name, families in _FONTS.items():
        _fonts(families, flags.output / name)
    (flags.output / "grey").mkdir(exist_ok=True)
    for photo in sorted((flags.output / "photos").iterdir())[::_GREY_EVERY]:
        Image.open(photo).convert("L").convert("RGB").save(flags.output / "grey" / photo.name)
    (flags.output / "tints").mkdir(exist_ok=True)
    for seed in range(_TINTS):
        _tints(seed).save(flags.output / "tints" / f"{seed:02}.png")
    shutil.copy(LIST, flags.output / "CREDITS.tsv")  # NNNN-*.png is from its row NNNN, counted from 0.


if __name__ == "__main__":
    main()
