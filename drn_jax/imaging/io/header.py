"""What a picture file says before its pixels are read, and how libvips gives that."""

import dataclasses
import re
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pyvips

from drn_jax.imaging.io import credits, tags
from drn_jax.imaging.io.picture import VIPS_FORMATS, Picture, field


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


class UnknownKindError(Exception):
    """The file may be whole, but no reader here takes it."""


def open_vips(stream: IO[bytes], **options: Any) -> pyvips.Image:
    stream.seek(0)
    source = pyvips.SourceCustom()
    source.on_read(stream.read)
    source.on_seek(stream.seek)
    return pyvips.Image.new_from_source(source, "", **{"fail_on": "error"} | options)


def from_vips(stored: pyvips.Image, labelled: bool = False, alpha: bool | None = None) -> Header:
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
        raise UnknownKindError(f"samples of {image.format}")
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


def amended(header: Header, **values: Any) -> Header:
    """With those of the picture's fields replaced that have a value."""
    values = {name: value for name, value in values.items() if value}
    return dataclasses.replace(header, load=lambda: dataclasses.replace(header.load(), **values))


def unpremultiply(picture: Picture) -> None:
    if picture.alpha is not None:
        whole = picture.colour.dtype.kind == "u"
        opaque = np.iinfo(picture.colour.dtype).max if whole else 1
        colour = picture.colour * (opaque / np.where(picture.alpha, picture.alpha, opaque))
        picture.colour[:] = np.minimum(colour + 0.5, opaque) if whole else colour
