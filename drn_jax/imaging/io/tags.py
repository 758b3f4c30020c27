"""The metadata that goes from one picture file to the next: colour tags, credits, the date and our stamp.

It is always written anew from those few values, so that nothing else, such as a location, comes along.
"""

import io
import re
import zlib
from typing import IO

import pyvips
from PIL import Image

from drn_jax.imaging.io.credits import Credits, as_xmp

# ITU-T H.273's numbers, which HEIC, AVIF and PNG's cICP chunk share.
_BT709, _UNSPECIFIED, _SRGB, _DISPLAY_P3 = 1, 2, 13, 12
_SHOWN_AS_SRGB = (_BT709, _UNSPECIFIED, 6, _SRGB, 14, 15)  # Transfer curves.
_EXIF_FOLDER, _DATE_TAKEN, _TIME_ZONE = 0x8769, 0x9003, 0x9011
_DATE = r"(\d{4})[-:](\d\d)[-:](\d\d)[ T](\d\d:\d\d:\d\d)(?:\.\d+)?([-+]\d\d:\d\d)?"
_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
    'xmlns:exif="http://ns.adobe.com/exif/1.0/" xmlns:dc="http://purl.org/dc/elements/1.1/" {}>{}'
    "</rdf:Description></rdf:RDF></x:xmpmeta>"
)


def png_chunks(stream: IO[bytes]) -> dict[bytes, bytes]:
    """A PNG's small chunks before its pixels, by kind. libvips tells of neither animation nor gamma."""
    chunks = {}
    stream.seek(0)
    if stream.read(8).startswith(b"\x89PNG"):
        while len(head := stream.read(8)) == 8 and head[4:] != b"IDAT":
            if (length := int.from_bytes(head[:4]) + 4) < 128:
                chunks[head[4:]] = head + stream.read(length)
            else:
                stream.seek(length, io.SEEK_CUR)
    stream.seek(0)
    return chunks


def png_chunk(data: bytes) -> bytes:
    """From its kind and contents."""
    return (len(data) - 4).to_bytes(4) + data + zlib.crc32(data).to_bytes(4)


def from_nclx(primaries: int, transfer: int) -> tuple[bytes | None, bytes]:
    """HEIC's and AVIF's colour tags as an ICC profile, where there is one to match, or a PNG chunk."""
    if transfer in _SHOWN_AS_SRGB and primaries in (_BT709, _UNSPECIFIED):
        return None, b""
    if transfer in _SHOWN_AS_SRGB and primaries == _DISPLAY_P3:
        tagged = pyvips.Image.black(1, 1, bands=3).icc_transform("p3", input_profile="p3")
        return tagged.get("icc-profile-data"), b""
    primaries = _BT709 if primaries == _UNSPECIFIED else primaries
    return None, png_chunk(
        b"cICP" + bytes([primaries, _SRGB if transfer == _UNSPECIFIED else transfer, 0, 1])
    )


def needs_png(shading: bytes) -> bool:
    """Whether the colours would be shown wrongly without these chunks, as HDR's are."""
    return shading[4:8] == b"cICP" and any(from_nclx(shading[8], shading[9]))


def iso_date(text: str) -> str:
    """From EXIF's spelling or XMP's. Empty if it is neither, as in a camera whose clock was never set."""
    found = re.match(_DATE, text)
    return "{}-{}-{}T{}{}".format(*found.groups("")) if found and int(found[1]) else ""


def exif_tags(exif: bytes | None) -> dict:
    """Those of the main folder and of the camera's, by number."""
    tags = Image.Exif()
    try:
        tags.load(exif or b"")
        return dict(tags) | tags.get_ifd(_EXIF_FOLDER)
    except SyntaxError, ValueError, OSError:  # Broken metadata is no reason to refuse the pixels.
        return {}


def date_taken(exif: dict, xmp: bytes | None) -> str:
    in_xmp = re.search(
        rb'(?:exif:DateTimeOriginal|photoshop:DateCreated)(?:=["\']|>)([-+:.\dT]+)', xmp or b""
    )
    return iso_date(f"{exif.get(_DATE_TAKEN)}{exif.get(_TIME_ZONE)}") or (
        iso_date(in_xmp[1].decode()) if in_xmp else ""
    )


def xmp(taken: str, credits: Credits, stamp: str) -> bytes:
    values = {"xmp:CreatorTool": stamp, "exif:DateTimeOriginal": taken}
    attributes = " ".join(f'{name}="{value}"' for name, value in values.items() if value)
    packet = _XMP.format(attributes, as_xmp(credits)) if attributes or any(credits) else ""
    return packet.encode("ascii", "xmlcharrefreplace")  # libvips calls it Latin-1 in a PNG.


def attach(
    image: pyvips.Image, profile: bytes | None, taken: str, credits: Credits, stamp: str
) -> tuple[pyvips.Image, int]:
    """The image with that metadata, and the `keep` option under which libvips saves it.

    XMP has all of it. libvips writes no EXIF to a TIFF, and EXIF's text is only ASCII.
    """
    image, keep = image.copy(), pyvips.enums.ForeignKeep.ICC | pyvips.enums.ForeignKeep.XMP
    if profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    exif = dict(zip(("ifd0-ImageDescription", "ifd0-Artist", "ifd0-Copyright"), credits, strict=True))
    exif["ifd2-DateTimeOriginal"] = taken[:19].replace("-", ":").replace("T", " ")
    exif["ifd2-OffsetTimeOriginal"] = taken[19:]
    for name, value in exif.items():
        if value and value.isascii():
            keep |= pyvips.enums.ForeignKeep.EXIF
            # In libvips's own spelling, from which it cuts the part in brackets.
            image.set_type(
                pyvips.GValue.gstr_type, f"exif-{name}", f"{value} (, ASCII, 0 components, 0 bytes)"
            )
    if packet := xmp(taken, credits, stamp):
        image.set_type(pyvips.GValue.blob_type, "xmp-data", packet)
    return image, keep
