"""Opens each kind of picture file, known by its first bytes: the header at once, the pixels when asked."""

import contextlib
import dataclasses
import io
import re
import struct
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pyvips
import simplejpeg
from PIL import Image

from drn_jax.errors import UserError
from drn_jax.imaging.io import bands, credits, tags
from drn_jax.imaging.io.picture import VIPS_FORMATS, Picture, field

MAX_PIXELS = 500_000_000  # The largest camera files, made by pixel shift, have 400 million.
_KINDS = "PNG, JPEG, TIFF, WebP, HEIC, AVIF, GIF, BMP and PPM"
# How the libraries say that a file may well be whole, but is beyond them.
_BEYOND = re.compile("support|not configured|not implemented|no decoding plugin|exceeds|limit", re.I)
_WHITE_IS_ZERO, _GREY, _RGB, _PREMULTIPLIED = 0, 1, 2, 1  # TIFF's photometrics, and a kind of extra sample.
_PPM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)+(\d+)" * 3 + rb"\s")


@dataclasses.dataclass(frozen=True)
class Header:
    height: int  # When upright.
    width: int
    bands: int  # Of `Picture.colour`.
    alpha: bool
    dtype: np.dtype
    load: Callable[[], Picture]  # Only while the file is open.
    frames: int = 1
    animated: bool = False  # A GIF or WebP of several frames, which `animations` reads.
    notes: bytes = b""  # Where the format keeps our stamp, if the file has one.

    @property
    def channels(self) -> int:
        return self.bands + self.alpha


class _UnknownKindError(Exception):
    """The file may be whole, but no reader here takes it."""


def _vips(stream: IO[bytes], **options: Any) -> pyvips.Image:
    stream.seek(0)
    source = pyvips.SourceCustom()
    source.on_read(stream.read)
    source.on_seek(stream.seek)
    return pyvips.Image.new_from_source(source, "", **{"fail_on": "error"} | options)


def _from_vips(stored: pyvips.Image, labelled: bool = False, alpha: bool | None = None) -> Header:
    """`labelled` says that the file gives a resolution, which libvips otherwise makes up.

    `alpha` says whether the last channel is that. By default a second or fourth one is.
    """
    image = stored.autorot()
    if image.interpretation == "cmyk":
        bits = 16 if image.format == "ushort" else 8
        image = image.icc_transform("srgb", input_profile="cmyk", embedded=True, depth=bits)
    elif image.interpretation in ("lab", "labq", "labs"):
        image = image.colourspace("srgb")
    dtype = {format: name for name, format in VIPS_FORMATS.items()}.get(image.format)
    if not dtype:
        raise _UnknownKindError(f"samples of {image.format}")
    alpha = image.bands in (2, 4) if alpha is None else alpha

    def load() -> Picture:
        dpi = (25.4 * stored.xres, 25.4 * stored.yres)[:: -1 if field(stored, "orientation", 1) > 4 else 1]
        exif, xmp = tags.exif_tags(field(stored, "exif-data")), field(stored, "xmp-data")
        texts = {
            name.split("-", 3)[3]: stored.get(name)
            for name in stored.get_fields()
            if re.fullmatch(r"png-comment-\d+-(Description|Author|Copyright)", name)
        }
        return dataclasses.replace(
            Picture.split(image.numpy().reshape(image.height, image.width, image.bands), alpha),
            profile=field(image, "icc-profile-data"),
            dpi=(dpi[0], dpi[1]) if (labelled or field(stored, "resolution-unit")) and min(dpi) > 1 else None,
            taken=tags.date_taken(exif, xmp),
            credits=credits.read(xmp, exif, field(stored, "iptc-data"), texts),
        )

    notes = field(stored, "xmp-data", b"")
    return Header(image.height, image.width, image.bands - alpha, alpha, np.dtype(dtype), load, notes=notes)


def _amended(header: Header, **values: Any) -> Header:
    """With those of the picture's fields replaced that have a value."""
    values = {name: value for name, value in values.items() if value}
    return dataclasses.replace(header, load=lambda: dataclasses.replace(header.load(), **values))


def _png(stream: IO[bytes]) -> Header:
    chunks = tags.png_chunks(stream)
    shading = b"".join(chunks.get(kind, b"") for kind in (b"cICP", b"sRGB", b"gAMA", b"cHRM"))
    header = _from_vips(_vips(stream), labelled=chunks.get(b"pHYs", b"")[16:17] == b"\1")
    frames = int.from_bytes(chunks.get(b"acTL", b"")[8:12]) or 1
    notes = header.notes + chunks.get(b"tEXt", b"")
    return dataclasses.replace(_amended(header, png_shading=shading), frames=frames, notes=notes)


def _gif_or_webp(stream: IO[bytes]) -> Header:
    stream.seek(max(0, stream.seek(0, io.SEEK_END) - 100))
    end = stream.read()  # A GIF has no XMP, so its stamp is a last comment.
    header = _from_vips(image := _vips(stream))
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
    header = _from_vips(image := _vips(stream))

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


def _tiff_pixels(stream: IO[bytes], main: Any, index: int) -> Header:
    """Of the page `main`, at `index`. The first channel that the file calls alpha is that, and no other."""
    colours = main.samplesperpixel - len(main.extrasamples)
    alphas = [colours + i for i, kind in enumerate(main.extrasamples) if kind][:1]
    sensed = main.photometric in (_WHITE_IS_ZERO, _GREY, _RGB)  # The others have inks, a palette or luma.
    order = [i for i in range(main.samplesperpixel if sensed else colours) if i not in alphas] + alphas
    planar = main.planarconfig == 2 and order[1:] and sensed and (main.is_tiled or main.photometric != _RGB)

    def by_vips(file: IO[bytes]) -> pyvips.Image:
        return _vips(file, page=index, unlimited=True)  # Or a strip is limited to 50 MB.

    if not planar and main.dtype != np.float64:  # Which libvips cannot read.
        image = by_vips(stream)
        if main.extrasamples and image.bands == main.samplesperpixel and order != list(range(image.bands)):
            image = image[order[0]].bandjoin([image[i] for i in order[1:]]) if order[1:] else image[0]
        return _from_vips(image, alpha=bool(alphas))

    def load() -> Picture:
        if main.dtype == np.float64:
            pixels = np.moveaxis(main.asarray(squeeze=False)[:, 0], 0, -1).astype(np.float32)
            picture = Picture(pixels.reshape(main.imagelength, main.imagewidth, -1))
        else:
            each = [_from_vips(by_vips(plane)).load() for plane in bands.planes(stream, index)]
            picture = dataclasses.replace(each[0], colour=np.dstack([one.colour for one in each]))
        whole = Picture.split(picture.colour[..., order], bool(alphas))
        if alphas and main.extrasamples[alphas[0] - colours] == _PREMULTIPLIED:
            _unpremultiply(whole)
        return dataclasses.replace(picture, colour=whole.colour, alpha=whole.alpha, profile=main.iccprofile)

    turned = main.dtype != np.float64 and main.tags.valueof("Orientation", 1) > 4
    height, width = (main.imagelength, main.imagewidth)[:: -1 if turned else 1]
    dtype = np.dtype(np.float32) if main.dtype.kind == "f" else main.dtype.newbyteorder("=")
    return Header(height, width, len(order) - len(alphas), bool(alphas), dtype, load)


def _unpremultiply(picture: Picture) -> None:
    if picture.alpha is not None:
        whole = picture.colour.dtype.kind == "u"
        opaque = np.iinfo(picture.colour.dtype).max if whole else 1
        colour = picture.colour * (opaque / np.where(picture.alpha, picture.alpha, opaque))
        picture.colour[:] = np.minimum(colour + 0.5, opaque) if whole else colour


def _tiff(stream: IO[bytes]) -> Header:
    import tifffile  # For the tags that libvips does not tell of.

    with tifffile.TiffFile(stream, name="picture") as file:
        pages = [page.aspage() for page in file.pages]
        main = max(pages, key=lambda page: page.imagewidth * page.imagelength)
        exif = main.tags.valueof("ExifTag", {})
        texts = {
            tag.code: tag.value.encode().decode("latin-1") for tag in main.tags if type(tag.value) is str
        }
        xmp, iptc = (main.tags.valueof(name, b"") for name in ("XMP", "IPTCNAA"))
        xmp = xmp.encode() if isinstance(xmp, str) else bytes(xmp)
        if main.is_reduced and main.subifds:
            raise _UnknownKindError("a camera's raw data")
        if main.dtype is None or main.dtype.kind not in "buf" or main.dtype in (np.uint32, np.uint64):
            raise _UnknownKindError(f"samples of {main.dtype}")

    def is_thumbnail(page: Any) -> bool:
        across, down = page.imagewidth / main.imagewidth, page.imagelength / main.imagelength
        return page.is_reduced or page.is_mask or (across <= 1 / 4 and abs(down / across - 1) < 0.1)

    header = _tiff_pixels(stream, main, pages.index(main))
    rgb = main.photometric == _RGB and header.bands > 3
    taken = tags.iso_date(f"{exif.get('DateTimeOriginal')}{exif.get('OffsetTimeOriginal')}")
    frames = sum(page is main or not is_thumbnail(page) for page in pages)
    named = credits.read(xmp, texts, iptc if isinstance(iptc, bytes) else None)
    header = _amended(header, taken=taken, credits=named, starts_with_rgb=rgb)
    return dataclasses.replace(header, frames=frames, notes=xmp)


def _heif(stream: IO[bytes]) -> Header:
    """The main picture. libvips's wheel decodes AVIF but not HEIC, and tells the colour tags of neither."""
    import pi_heif

    data = stream.read()
    if data[8:12] in (b"avis", b"msf1", b"hevc"):
        raise _UnknownKindError("a sequence of pictures")
    file = pi_heif.open_heif(data, convert_hdr_to_8bit=False)
    info, (width, height) = file.info, file.size

    def load() -> Picture:
        picture = Picture.split(np.atleast_3d(np.array(file)))
        if file.premultiplied_alpha:
            _unpremultiply(picture)
        return picture

    if b"avif" in data[8 : int.from_bytes(data[:4])]:
        header = _from_vips(_vips(io.BytesIO(data)))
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
    return _amended(header, profile=profile, png_shading=shading, taken=taken, credits=named, dpi=dpi)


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
    return _amended(header, dpi=min(image.info.get("dpi", [0])) > 1 and image.info["dpi"])


_READERS = {
    rb"\x89PNG": _png,
    rb"\xff\xd8\xff": _jpeg,
    rb"GIF8|RIFF....WEBP": _gif_or_webp,
    rb"(II[*+]\0|MM\0[*+])(?!....CR)": _tiff,  # Canon's raw files only look like one.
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
        *(_UnknownKindError, pyvips.Error, Image.DecompressionBombError, struct.error),
        *(ValueError, TypeError, LookupError, ArithmeticError, EOFError, SyntaxError, RuntimeError, OSError),
    ) as error:
        if getattr(error, "errno", None):  # The disk's fault, not the file's.
            raise
        text = (error.detail.strip() or error.message) if isinstance(error, pyvips.Error) else str(error)
        reason = text.strip().partition("\n")[0]
        if re.search("out of memory|insufficient memory", text, re.I):
            raise MemoryError(reason) from None
        if isinstance(error, _UnknownKindError) or _BEYOND.search(text):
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
            raise _UnknownKindError(f"it is none of {_KINDS}")
        header = reader(stream)
        if header.width * header.height > MAX_PIXELS:
            raise UserError(
                f"{name} is {header.width}×{header.height}, past the limit of "
                f"{MAX_PIXELS // 10**6} megapixels. Cut it into parts."
            )
        yield header
