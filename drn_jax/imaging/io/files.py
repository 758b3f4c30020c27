"""Finds, reads and writes picture files."""

from collections.abc import Callable
from typing import IO

import numpy as np
import pyvips
from etils import epath

from drn_jax import storage
from drn_jax.errors import UserError
from drn_jax.imaging.io import formats, tags, tiff
from drn_jax.imaging.io.picture import Picture, to_vips

WRITABLE = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff")
# JPEG XL cannot be read, and is listed so that it is named, not missed.
SUFFIXES = (*WRITABLE, ".jfif", ".gif", ".avif", ".bmp", ".heic", ".heif", ".jxl", ".ppm", ".pgm")
HIDDEN = (".", "@eaDir")  # How the names begin. The second is where Synology keeps thumbnails.
JPEG_QUALITY = 95
PNG_STAMP = b"tEXtSoftware\0"  # How the chunk begins that holds a stamp.
_PNG_HEADER = 33  # Bytes, to the end of IHDR.
_PNG_RESOLUTION = 21  # Bytes in a pHYs chunk.


def find(
    folder: epath.PathLike,
    suffixes: tuple[str, ...] = SUFFIXES,
    choose: Callable[[list[epath.Path]], list[epath.Path]] = lambda entries: entries,
) -> list[epath.Path]:
    """Files below `folder` in a fixed order, hidden ones apart. `choose` narrows each listing."""
    found = []
    for path in choose(sorted(p for p in epath.Path(folder).iterdir() if not p.name.startswith(HIDDEN))):
        if path.suffix.lower() in suffixes:
            found.append(path)
        elif path.is_dir():
            found += find(path, suffixes, choose)
    return found


def size(stream: IO[bytes], name: object) -> tuple[int, int]:
    """(height, width) when upright, from the header."""
    with formats.opened(stream, name) as header:
        return header.height, header.width


def header(path: epath.PathLike) -> formats.Header:
    with open(path, "rb") as stream, formats.opened(stream, path) as found:
        return found


def decode(stream: IO[bytes], name: object) -> Picture:
    with formats.opened(stream, name) as header:
        if header.frames > 1:
            raise UserError(f"{name} has several frames or pages. Save them as pictures or a video.")
        picture = header.load()
    if picture.colour.dtype == np.float32 and not np.isfinite(picture.colour).all():
        raise UserError(f"{name} has pixels that are NaN or infinite. Replace them with numbers.")
    return picture


def read(path: epath.PathLike) -> Picture:
    with epath.Path(path).open("rb") as stream:
        return decode(stream, path)  # type: ignore[arg-type]


def kind(suffix: str) -> str:
    """One spelling for each format."""
    return {".jpeg": ".jpg", ".tiff": ".tif"}.get(suffix.lower(), suffix.lower())


def has_quality(suffix: str) -> bool:
    return kind(suffix) in (".jpg", ".webp")


def check_writable(picture: Picture, suffix: str, side: int) -> None:
    """Refuses a format that would lose what the picture has once its longer side is `side`."""
    format, dtype, alpha = kind(suffix), picture.colour.dtype, picture.alpha
    for lost, what, remedy in (
        (format != ".tif" and picture.multiband, f"{picture.colour.shape[2]} bands", "tif"),
        (format != ".tif" and dtype == np.float32, "float pixels", "tif"),
        (
            format != ".png" and tags.needs_png(picture.png_shading) and not picture.profile,
            "its colours",
            "png",
        ),
        (has_quality(format) and dtype == np.uint16, "16 bits", "png"),
        (format == ".jpg" and alpha is not None and alpha.min() < 255, "transparency", "png"),
        (side > {".jpg": 65500, ".webp": 16383}.get(format, side), f"a side of {side} pixels", "png"),
    ):
        if lost:
            raise UserError(
                f"A {suffix} file cannot hold {what}. Give --format={remedy} or a .{remedy} output."
            )


def _webp_options(quality: int | None) -> dict[str, object]:
    """Lossless without a `quality`. The colours under alpha 0 are kept from libvips 8.18 on."""
    exact = {"exact": True} if pyvips.at_least_libvips(8, 18) else {}
    return exact | ({"Q": quality} if quality else {"lossless": True})


def encode(picture: Picture, suffix: str = ".png", quality: int | None = None, stamp: str = "") -> bytes:
    """WebP is lossless unless it is given a `quality`. `stamp` is the text of a `tools.stamps.Stamp`."""
    if picture.colour.dtype == np.float32 or picture.multiband:
        check_writable(picture, suffix, 0)
    if picture.multiband:
        return tiff.encode(picture, tags.xmp(picture.taken, picture.credits, stamp))
    image = to_vips(picture.colour)
    if picture.alpha is not None:
        image = image.bandjoin(to_vips(picture.alpha))
    across, down = picture.dpi or (72, 72)  # What programs assume. Of our formats only PNG can say nothing.
    image = image.copy(xres=across / 25.4, yres=down / 25.4)
    in_xmp = "" if kind(suffix) == ".png" else stamp
    image, keep = tags.attach(image, picture.profile, picture.taken, picture.credits, in_xmp)
    options: dict[str, dict] = {
        ".png": {"compression": 2, "filter": "up"},
        ".jpg": {"Q": quality or JPEG_QUALITY},
        ".webp": _webp_options(quality),
        ".tif": {"compression": "deflate", "bigtiff": picture.colour.nbytes > 2**31, "resunit": "inch"},
    }
    data = image.write_to_buffer(kind(suffix), keep=keep, **options[kind(suffix)])
    if kind(suffix) != ".png":
        return data
    view, cut = memoryview(data), data.index(b"\0\0\0\x09pHYs")
    rest = view[cut if picture.dpi else cut + _PNG_RESOLUTION :]
    stamped = tags.png_chunk(PNG_STAMP + stamp.encode()) if stamp else b""
    return b"".join([view[:_PNG_HEADER], picture.png_shading, view[_PNG_HEADER:cut], stamped, rest])


def write(path: epath.PathLike, picture: Picture | np.ndarray) -> None:
    picture = picture if isinstance(picture, Picture) else Picture(picture)
    storage.write(path, encode(picture, epath.Path(path).suffix))
