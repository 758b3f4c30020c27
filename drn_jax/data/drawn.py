"""The source `drawn:COUNT[:FONT_FOLDER]`: pages of text, screens and line art, made when first read."""

import functools
import hashlib
import io
import pathlib

import PIL
from PIL import Image, ImageFont

from drn_jax.data import drawing
from drn_jax.data.entries import Entry
from drn_jax.errors import UserError

_MOST = 100_000


def _fonts(folder: str) -> list[bytes]:
    paths = sorted(
        p for p in pathlib.Path(folder).expanduser().rglob("*") if p.suffix.lower() in (".ttf", ".otf")
    )
    if not paths:
        raise UserError(f"{folder} holds no .ttf or .otf font. Name a folder that does, or none.")
    for path in paths:
        try:
            ImageFont.truetype(path)
        except OSError as error:
            raise UserError(f"{path} is not a font that can be drawn ({error}). Remove it.") from None
    return [path.read_bytes() for path in paths]


def _encoded(seed: int, fonts: list[bytes]) -> io.BytesIO:
    Image.fromarray(drawing.page(seed, fonts)).save(png := io.BytesIO(), "PNG", compress_level=0)
    png.seek(0)
    return png


def pages(source: str) -> list[Entry]:
    count, _, folder = source.partition(":")
    if not (count.isdecimal() and 0 < int(count) <= _MOST):
        raise UserError(f"drawn:{source} needs a count of pages up to {_MOST}, as in drawn:150:FONT_FOLDER.")
    fonts = _fonts(folder) if folder else []
    recipe = [pathlib.Path(drawing.__file__).read_bytes(), PIL.__version__.encode(), *fonts]
    version = hashlib.sha256(b"".join(recipe)).hexdigest()
    # A small network that meets letters in all eight ways learns none of them, and reads "e" as "o".
    page = functools.partial(Entry, version=version, known_size=(drawing.SIDE,) * 2, upright=True)
    return [
        page(f"drawn-{i}", f"drawn:{folder}:{i}", open=functools.partial(_encoded, i, fonts))
        for i in range(int(count))
    ]
