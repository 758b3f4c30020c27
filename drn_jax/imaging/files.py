"""Finds, reads and writes picture files, through libvips."""

import contextlib
import dataclasses
import io
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np
import pyvips
from etils import epath
from PIL import Image

from drn_jax import storage
from drn_jax.errors import UserError
from drn_jax.imaging import depth

WRITABLE = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff")
# HEIC and JPEG XL are listed so that, where libvips lacks them, they are named, not missed.
SUFFIXES = (*WRITABLE, ".jfif", ".gif", ".avif", ".bmp", ".heic", ".heif", ".jxl", ".ppm", ".pgm")
MAX_PIXELS = 500_000_000  # The largest camera files, made by pixel shift, have 400 million.
_FORMATS = {"uint8": "uchar", "uint16": "ushort", "float32": "float"}  # In libvips's words.
_PNG_HEADER = 33  # Bytes, to the end of IHDR.

pyvips.cache_set_max(0)  # It would keep every decoded picture's memory.


@dataclasses.dataclass(frozen=True)
class Picture:
    """A file's pixels, upright, as uint8, uint16 or float32."""

    colour: np.ndarray  # [H, W, 1] or [H, W, 3]
    alpha: np.ndarray | None = None  # [H, W, 1], not premultiplied
    profile: bytes | None = None  # ICC
    png_shading: bytes = b""  # PNG's own chunks for gamma and primaries.

    def rgb(self) -> np.ndarray:
        """uint8 [H, W, 3], without alpha."""
        pixels = self.colour
        if pixels.dtype == np.uint16:
            pixels = ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
        elif pixels.dtype == np.float32:
            pixels = depth.from_levels(depth.to_levels(pixels, depth.white(pixels)), 255, np.dtype(np.uint8))
        return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels


def find(
    folder: epath.PathLike,
    suffixes: tuple[str, ...] = SUFFIXES,
    choose: Callable[[list[epath.Path]], list[epath.Path]] = lambda entries: entries,
) -> list[epath.Path]:
    """Files below `folder` in a fixed order, hidden ones apart. `choose` narrows each listing."""
    found = []
    for path in choose(
        sorted(p for p in epath.Path(folder).iterdir() if not p.name.startswith((".", "@eaDir")))
    ):
        if path.suffix.lower() in suffixes:
            found.append(path)
        elif path.is_dir():
            found += find(path, suffixes, choose)
    return found


def _is_bmp(stream: IO[bytes]) -> bool:
    start = stream.read(2)
    stream.seek(0)
    return start == b"BM"


def _bmp_as_png(stream: IO[bytes], name: object) -> IO[bytes]:
    """Set5 and Set14 are handed round as BMP, the one common format that libvips's wheel lacks."""
    try:
        Image.open(stream).save(png := io.BytesIO(), "PNG", compress_level=0)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{name} is damaged or too large a BMP ({error}). Save it again as PNG.") from None
    png.seek(0)
    return png


@contextlib.contextmanager
def _opened(stream: IO[bytes], name: object) -> Iterator[pyvips.Image]:
    """The upright image, of which only the header has been read."""
    if _is_bmp(stream):
        stream = _bmp_as_png(stream, name)
    source = pyvips.SourceCustom()
    source.on_read(stream.read)
    source.on_seek(stream.seek)
    try:
        image = pyvips.Image.new_from_source(source, "", fail_on="error")
        if image.width * image.height > MAX_PIXELS:
            raise UserError(
                f"{name} is {image.width}×{image.height}, past the limit of "
                f"{MAX_PIXELS // 10**6} megapixels. Cut it into parts."
            )
        yield image.autorot()
    except pyvips.Error as error:
        reason = (error.detail.strip() or error.message).splitlines()[0]
        raise UserError(
            f"{name} is damaged or of a kind that cannot be read ({reason}). Save it again as PNG."
        ) from None


def size(stream: IO[bytes], name: object) -> tuple[int, int]:
    """(height, width) when upright, from the header."""
    with _opened(stream, name) as image:
        return image.height, image.width


def is_float(path: epath.PathLike) -> bool:
    """From the header. A file that cannot be read is not."""
    with contextlib.suppress(UserError, OSError), open(path, "rb") as stream, _opened(stream, path) as image:
        return image.format == "float"
    return False


def _png_chunks(stream: IO[bytes]) -> dict[bytes, bytes]:
    """A PNG's small chunks before its pixels, by kind. libvips tells of neither animation nor gamma."""
    chunks = {}
    if stream.read(8).startswith(b"\x89PNG"):
        while len(head := stream.read(8)) == 8 and head[4:] != b"IDAT":
            if (length := int.from_bytes(head[:4]) + 4) < 64:
                chunks[head[4:]] = head + stream.read(length)
            else:
                stream.seek(length, io.SEEK_CUR)
    stream.seek(0)
    return chunks


def decode(stream: IO[bytes], name: object) -> Picture:
    chunks = _png_chunks(stream)
    shading = b"".join(chunks.get(kind, b"") for kind in (b"cICP", b"sRGB", b"gAMA", b"cHRM"))
    with _opened(stream, name) as image:
        if b"acTL" in chunks or image.get_n_pages() > 1:
            raise UserError(f"{name} has several frames or pages. Save them as pictures or a video.")
        if image.interpretation == "cmyk":
            bits = 16 if image.format == "ushort" else 8
            image = image.icc_transform("srgb", input_profile="cmyk", embedded=True, depth=bits)
        elif image.interpretation in ("lab", "labq", "labs"):
            image = image.colourspace("srgb")
        if image.format not in _FORMATS.values() or image.bands > 4:
            raise UserError(
                f"{name} has {image.bands} channels of {image.format}. Save it as grey or RGB, "
                "with 8 or 16 bits or as floats."
            )
        pixels = image.numpy().reshape(image.height, image.width, image.bands)
        profile = image.get("icc-profile-data") if image.get_typeof("icc-profile-data") else None
    if pixels.dtype == np.float32 and not np.isfinite(pixels).all():
        raise UserError(f"{name} has pixels that are NaN or infinite. Replace them with numbers.")
    if pixels.shape[2] in (2, 4):
        return Picture(pixels[..., :-1], pixels[..., -1:], profile, shading)
    return Picture(pixels, None, profile, shading)


def read(path: epath.PathLike) -> Picture:
    with epath.Path(path).open("rb") as stream:
        return decode(stream, path)  # type: ignore[arg-type]


def to_vips(pixels: np.ndarray) -> pyvips.Image:
    """Wraps uint8, uint16 or float32 [H, W, C] without a copy."""
    height, width, bands = pixels.shape
    deep = pixels.dtype == np.uint16
    image = pyvips.Image.new_from_memory(
        np.ascontiguousarray(pixels).data, width, height, bands, _FORMATS[pixels.dtype.name]
    )
    grey, colour = ("grey16", "rgb16") if deep else ("b-w", "srgb")
    return image.copy(interpretation=grey if bands < 3 else colour)


def check_writable(picture: Picture, suffix: str, side: int) -> None:
    """Refuses a format that would lose what the picture has once its longer side is `side`."""
    jpeg, webp = suffix.lower() in (".jpg", ".jpeg"), suffix.lower() == ".webp"
    if picture.colour.dtype == np.float32 and suffix.lower() not in (".tif", ".tiff"):
        raise UserError(f"A {suffix} file cannot hold float pixels. Name a .tif output.")
    for lost, what in (
        (jpeg and picture.alpha is not None and picture.alpha.min() < 255, "transparency"),
        ((jpeg or webp) and picture.colour.dtype == np.uint16, "16 bits"),
        ((jpeg and side > 65500) or (webp and side > 16383), f"a side of {side} pixels"),
    ):
        if lost:
            raise UserError(f"A {suffix} file cannot hold {what}. Name a .png or .tif output.")


def encode(picture: Picture, suffix: str = ".png") -> bytes:
    if picture.colour.dtype == np.float32:
        check_writable(picture, suffix, 0)
    image = to_vips(picture.colour)
    if picture.alpha is not None:
        image = image.bandjoin(to_vips(picture.alpha)).copy()
    if picture.profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", picture.profile)
    options: dict[str, dict] = {
        ".png": {"compression": 3, "filter": "paeth"},
        ".jpg": {"Q": 95},
        ".webp": {"lossless": True},
        ".tif": {"compression": "deflate", "bigtiff": picture.colour.nbytes > 2**31},
    }
    suffix = {".jpeg": ".jpg", ".tiff": ".tif"}.get(suffix.lower(), suffix.lower())
    data = image.write_to_buffer(suffix, keep="icc", **options[suffix])
    if suffix == ".png" and picture.png_shading:
        return data[:_PNG_HEADER] + picture.png_shading + data[_PNG_HEADER:]
    return data


def write(path: epath.PathLike, picture: Picture | np.ndarray) -> None:
    picture = picture if isinstance(picture, Picture) else Picture(picture)
    storage.write(path, encode(picture, epath.Path(path).suffix))
