"""Builds the set that the shipped weights are trained on, from the list in photos.tsv.

    python benchmarks/photos.py --output=runs/pictures

The list gives each picture's repository on GitHub, its commit, and its licence as that repository states
it. The set has `photos/`, `art/` (comics and engravings), `held_out/` and `CREDITS.tsv`. For the `-real`
weights it also has `grey/` (some of the photos again), `tints/`, and folders of cartoons and of fonts,
which need Debian's apt-get.
"""

import argparse
import contextlib
import csv
import math
import pathlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator

import numpy as np
import pages
import pyvips
from PIL import Image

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
_SUBJECTS = "animals buildings education food people plants tools transportation"
_MALFORMED = "man_crystal_felipe_macie_01"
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


@contextlib.contextmanager
def _unpacked(packages: list[str]) -> Iterator[pathlib.Path]:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "download", "-qq", *packages], cwd=scratch, check=True)
        for package in list(pathlib.Path(scratch).glob("*.deb")):
            subprocess.run(["dpkg", "-x", package, scratch], check=True)
        yield pathlib.Path(scratch)


def _fonts(families: str, folder: pathlib.Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with _unpacked([f"fonts-{family}" for family in families.split()]) as root:
        for face in root.rglob("*.[ot]tf"):
            if not (face.is_symlink() or _RARE_FACES.search(face.name)):
                shutil.copy(face, folder)


def _draw(page: Callable[[int], Image.Image], seeds: range, folder: pathlib.Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    entries.each(lambda seed: page(seed).save(folder / f"{seed:02}.png", compress_level=1), seeds, "Drawing")


def _cartoons(output: pathlib.Path) -> None:
    with _unpacked(["openclipart-svg"]) as root:
        folders = (root / "usr/share/openclipart/svg" / subject for subject in _SUBJECTS.split())
        found = sorted(path for folder in folders for path in folder.rglob("*.svg"))
        art = [path for path in found if not (path.is_symlink() or path.stem == _MALFORMED)]
        held_out = art[::20]
        trained = [path for path in art if path not in held_out]
        _draw(lambda seed: pages.cartoon(seed, trained), range(250), output / "cartoons")
        _draw(lambda seed: pages.cartoon(seed, trained), range(250, 700), output / "more_cartoons")
        _draw(lambda seed: pages.cartoon(seed, held_out), range(700, 721), output / "held_out_cartoons")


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
    _draw(pages.tints, range(40), flags.output / "tints")
    _cartoons(flags.output)
    shutil.copy(LIST, flags.output / "CREDITS.tsv")  # NNNN-*.png is from its row NNNN, counted from 0.


if __name__ == "__main__":
    main()
