"""The metadata that goes from one picture file to the next: colour tags, the date taken and our stamp.

It is always written anew from those few values, so that nothing else, such as a location, comes along.
"""

import io
import re
import zlib
from typing import IO

import pyvips
from PIL import Image

# ITU-T H.273's numbers, which HEIC, AVIF and PNG's cICP chunk share.
_BT709, _UNSPECIFIED, _SRGB, _DISPLAY_P3 = 1, 2, 13, 12
_SHOWN_AS_SRGB = (_BT709, _UNSPECIFIED, 6, _SRGB, 14, 15)  # Transfer curves.
_EXIF_FOLDER, _DATE_TAKEN, _TIME_ZONE = 0x8769, 0x9003, 0x9011
_DATE = r"(\d{4})[-:](\d\d)[-:](\d\d)[ T](\d\d:\d\d:\d\d)(?:\.\d+)?([-+]\d\d:\d\d)?"
_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
    'xmlns:exif="http://ns.adobe.com/exif/1.0/" {}/></rdf:RDF></x:xmpmeta>'
)


def png_chunks(stream: IO[bytes]) -> dict[bytes, bytes]:
    """A PNG's small chunks before its pixels, by kind. libvips tells of neither animation nor gamma."""
    chunks = {}
    stream.seek(0)
    if stream.read(8).startswith(b"\x89PNG"):
        while len(head := stream.read(8)) == 8 and head[4:] != b"IDAT":
            if (length := int.from_bytes(head[:4]) + 4) < 64:
                chunks[head[4:]] = head + stream.read(length)
            else:
                stream.seek(length, io.SEEK_CUR)
    stream.seek(0)
    return chunks


def from_nclx(primaries: int, transfer: int) -> tuple[bytes | None, bytes]:
    """HEIC's and AVIF's colour tags as an ICC profile, where there is one to match, or a PNG chunk."""
    if transfer in _SHOWN_AS_SRGB and primaries in (_BT709, _UNSPECIFIED):
        return None, b""
    if transfer in _SHOWN_AS_SRGB and primaries == _DISPLAY_P3:
        tagged = pyvips.Image.black(1, 1, bands=3).icc_transform("p3", input_profile="p3")
        return tagged.get("icc-profile-data"), b""
    primaries = _BT709 if primaries == _UNSPECIFIED else primaries
    chunk = b"cICP" + bytes([primaries, _SRGB if transfer == _UNSPECIFIED else transfer, 0, 1])
    return None, (4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)


def needs_png(shading: bytes) -> bool:
    """Whether the colours would be shown wrongly without these chunks, as HDR's are."""
    return shading[4:8] == b"cICP" and any(from_nclx(shading[8], shading[9]))


def iso_date(text: str) -> str:
    """From EXIF's spelling or XMP's. Empty if it is neither, as in a camera whose clock was never set."""
    found = re.match(_DATE, text)
    return "{}-{}-{}T{}{}".format(*found.groups("")) if found and int(found[1]) else ""


def date_taken(exif: bytes | None, xmp: bytes | None) -> str:
    tags = Image.Exif()
    try:
        tags.load(exif or b"")
        folder = tags.get_ifd(_EXIF_FOLDER)
    except (SyntaxError, ValueError, OSError):  # Broken metadata is no reason to refuse the pixels.
        folder = {}
    in_xmp = re.search(
        rb'(?:exif:DateTimeOriginal|photoshop:DateCreated)(?:=["\']|>)([-+:.\dT]+)', xmp or b""
    )
    return iso_date(f"{folder.get(_DATE_TAKEN)}{folder.get(_TIME_ZONE)}") or (
        iso_date(in_xmp[1].decode()) if in_xmp else ""
    )


def xmp(taken: str, stamp: str) -> bytes:
    values = {"xmp:CreatorTool": stamp, "exif:DateTimeOriginal": taken}
    attributes = " ".join(f'{name}="{value}"' for name, value in values.items() if value)
    return _XMP.format(attributes).encode() if attributes else b""


def attach(image: pyvips.Image, profile: bytes | None, taken: str, stamp: str) -> tuple[pyvips.Image, int]:
    """The image with that metadata, and the `keep` option under which libvips saves it."""
    image, keep = image.copy(), pyvips.enums.ForeignKeep.ICC | pyvips.enums.ForeignKeep.XMP
    if profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    if taken:  # In XMP too, since libvips writes no EXIF to a TIFF.
        keep |= pyvips.enums.ForeignKeep.EXIF
        exif = {"DateTimeOriginal": taken[:19].replace("-", ":").replace("T", " ")}
        for name, value in (exif | ({"OffsetTimeOriginal": taken[19:]} if taken[19:] else {})).items():
            image.set_type(pyvips.GValue.gstr_type, f"exif-ifd2-{name}", value)
    if packet := xmp(taken, stamp):
        image.set_type(pyvips.GValue.blob_type, "xmp-data", packet)
    return image, keep
