"""Opens each kind of picture file, known by its first bytes: the header at once, the pixels when asked."""

import contextlib
import dataclasses
import io
import re
import struct
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyvips
import simplejpeg
from PIL import Image

from drn_jax.errors import UserError
from drn_jax.imaging.io import credits, tags, tiff
from drn_jax.imaging.io.header import Header, UnknownKindError, amended, from_vips, open_vips, unpremultiply
from drn_jax.imaging.io.picture import Picture

MAX_PIXELS = 500_000_000  # The largest camera files, made by pixel shift, have 400 million.
_KINDS = "PNG, JPEG, TIFF, WebP, HEIC, AVIF, GIF, BMP and PPM"
# How the libraries say that a file may well be whole, but is beyond them.
_BEYOND = re.compile("support|not configured|not implemented|no decoding plugin|exceeds|limit", re.I)
_PPM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)+(\d+)" * 3 + rb"\s")


def _png(stream: IO[bytes]) -> Header:
    chunks = tags.png_chunks(stream)
    shading = b"".join(chunks.get(kind, b"") for kind in (b"cICP", b"sRGB", b"gAMA", b"cHRM"))
    header = from_vips(open_vips(stream), labelled=chunks.get(b"pHYs", b"")[16:17] == b"\1")
    frames = int.from_bytes(chunks.get(b"acTL", b"")[8:12]) or 1
    notes = header.notes + chunks.get(b"tEXt", b"")
    return dataclasses.replace(amended(header, png_shading=shading), frames=frames, notes=notes)


def _gif_or_webp(stream: IO[bytes]) -> Header:
    stream.seek(max(0, stream.seek(0, io.SEEK_END) - 100))
    end = stream.read()  # A GIF has no XMP, so its stamp is a last comment.
    header = from_vips(image := open_vips(stream))
    frames = image.get_n_pages()
    return dataclasses.replace(header, frames=frames, animated=frames > 1, notes=header.notes + end)


def _bare_jpeg(data: bytes) -> bytes:
    """Without the quirks that libjpeg warns of though they harm no pixel: they hide any later warning."""
    kept, at = [data[:2]], 2
    while found := re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.S).search(data, at):
        at = found.start(2) + int.from_bytes(found[2])
        if found[1] < b"\xe0":  # The others are metadata.
            kept.append(data[found.start() : at])
        if found[1] == b"\xda":
            break
    if any(segment[1] in (0xC0, 0xC1) for segment in kept):  # Some phones leave a scan's unused fields 0.
        kept[-1] = kept[-1][:-3] + b"\0\x3f\0"
    scans, end, _ = data[at:].partition(b"\xff\xd9")
    return b"".join([*kept, scans[: len(scans.rstrip(b"\0")) + 2], end])  # Webcams pad with zeros.


def _jpeg(stream: IO[bytes]) -> Header:
    """libjpeg only warns of data that is missing or garbled, and libvips overhears that in the last rows."""
    header = from_vips(image := open_vips(stream))

    def load() -> Picture:
        picture = header.load()
        stream.seek(0)
        colours = "CMYK" if image.bands == 4 else "GRAY"
        try:
            simplejpeg.decode_jpeg(_bare_jpeg(stream.read()), colours, min_height=1, min_width=1, strict=True)
        except ValueError as error:
            if not re.search("subsampl|color|arithmetic|precision", str(error), re.I):  # Kinds that it lacks.
                raise ValueError("some of its data is missing or garbled") from None
        return picture

    return dataclasses.replace(header, load=load)


def _heif(stream: IO[bytes]) -> Header:
    """The main picture. libvips's wheel decodes AVIF but not HEIC, and tells the colour tags of neither."""
    import pi_heif

    data = stream.read()
    if data[8:12] in (b"avis", b"msf1", b"hevc"):
        raise UnknownKindError("a sequence of pictures")
    file = pi_heif.open_heif(data, convert_hdr_to_8bit=False)
    info, (width, height) = file.info, file.size

    def load() -> Picture:
        picture = Picture.split(np.atleast_3d(np.array(file)))
        if file.premultiplied_alpha:
            unpremultiply(picture)
        return picture

    if b"avif" in data[8 : int.from_bytes(data[:4])]:
        header = from_vips(open_vips(io.BytesIO(data)))
    else:
        dtype = np.dtype(np.uint16 if info["bit_depth"] > 8 else np.uint8)
        channels = len(file.mode.partition(";")[0])
        header = Header(height, width, channels - file.has_alpha, file.has_alpha, dtype, load)
    profile, shading = info.get("icc_profile"), b""
    if not profile and (nclx := info.get("nclx_profile")):
        profile, shading = tags.from_nclx(nclx["color_primaries"], nclx["transfer_characteristics"])
    exif, xmp = tags.exif_tags(info["exif"]), info.get("xmp")
    dpi = (float(exif[282]), float(exif[283])) if exif.get(282) and exif.get(283) else None
    taken, named = tags.date_taken(exif, xmp), credits.read(xmp, exif)
    return amended(header, profile=profile, png_shading=shading, taken=taken, credits=named, dpi=dpi)


def _ppm(stream: IO[bytes]) -> Header:
    """Pillow would cut 16-bit colour, in which raw converters write, to 8."""
    if not (found := _PPM_HEADER.match(stream.read(4096))):
        raise ValueError("its header is incomplete")
    kind, width, height, white = map(int, found.groups())
    channels, dtype = 3 if kind in (3, 6) else 1, np.dtype(np.uint16 if white > 255 else np.uint8)

    def load() -> Picture:
        stream.seek(found.end())
        data, count = stream.read(), height * width * channels
        if kind < 5:
            values = np.array(re.sub(rb"#.*", b"", data).split()[:count]).astype(np.uint16)
        else:
            values = np.frombuffer(data, dtype.newbyteorder(">"), count)
        levels = np.linspace(0, 256**dtype.itemsize - 1, white + 1).round().astype(dtype)
        return Picture(levels[values].reshape(height, width, channels))

    if not (height and width and 0 < white < 2**16):
        raise ValueError("its header makes no sense")
    return Header(height, width, channels, False, dtype, load)


def _by_pillow(stream: IO[bytes]) -> Header:
    """BMP, in which Set5 and Set14 are handed round, and PBM."""
    image = Image.open(stream, formats=["BMP", "PPM"])
    mode = {"1": "L", "P": "RGB"}.get(image.mode, image.mode)

    def load() -> Picture:
        return Picture.split(np.atleast_3d(np.array(image.convert(mode))))

    alpha = mode.endswith("A")
    header = Header(image.height, image.width, len(mode) - alpha, alpha, np.dtype(np.uint8), load)
    return amended(header, dpi=min(image.info.get("dpi", [0])) > 1 and image.info["dpi"])


_READERS = {
    rb"\x89PNG": _png,
    rb"\xff\xd8\xff": _jpeg,
    rb"GIF8|RIFF....WEBP": _gif_or_webp,
    rb"(II[*+]\0|MM\0[*+])(?!....CR)": tiff.read,  # Canon's raw files only look like one.
    rb"....ftyp(hei|hev|avi|mif|msf)": _heif,
    rb"P[2356]\s": _ppm,
    rb"BM|P[14]\s": _by_pillow,
}


@contextlib.contextmanager
def explained(name: object) -> Iterator[None]:
    """Turns what the readers raise into a message that tells damage from a kind that they do not know."""
    try:
        yield
    except UserError:
        raise
    except (
        *(UnknownKindError, pyvips.Error, Image.DecompressionBombError, struct.error),
        *(ValueError, TypeError, LookupError, ArithmeticError, EOFError, SyntaxError, RuntimeError, OSError),
    ) as error:
        if getattr(error, "errno", None):  # The disk's fault, not the file's.
            raise
        text = (error.detail.strip() or error.message) if isinstance(error, pyvips.Error) else str(error)
        reason = text.strip().partition("\n")[0]
        if re.search("out of memory|insufficient memory", text, re.I):
            raise MemoryError(reason) from None
        if isinstance(error, UnknownKindError) or _BEYOND.search(text):
            raise UserError(
                f"{name} is of a kind that cannot be read ({reason}). Save it as a grey or RGB PNG or TIFF."
            ) from None
        raise UserError(f"{name} is damaged ({reason}). Copy it again, or mend it in an editor.") from None


@contextlib.contextmanager
def opened(stream: IO[bytes], name: object) -> Iterator[Header]:
    start = stream.read(16)
    stream.seek(0)
    if not start:
        raise UserError(f"{name} is empty. Copy it again.")
    with explained(name):
        reader = next((read for magic, read in _READERS.items() if re.match(magic, start, re.S)), None)
        if not reader:
            raise UnknownKindError(f"it is none of {_KINDS}")
        header = reader(stream)
        if header.width * header.height > MAX_PIXELS:
            raise UserError(
                f"{name} is {header.width}×{header.height}, past the limit of "
                f"{MAX_PIXELS // 10**6} megapixels. Cut it into parts."
            )
        yield header
