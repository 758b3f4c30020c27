"""A picture's caption, author and copyright, from wherever its file has them."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.etree import ElementTree

_RDF, _DC = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}", "{http://purl.org/dc/elements/1.1/}"
# The names of the three in each kind of metadata.
_XMP, _EXIF, _IPTC = ("description", "creator", "rights"), (270, 315, 33432), (120, 80, 116)
_PNG = ("Description", "Author", "Copyright")
_NO_CAPTION = re.compile(r'\{"|<\?xml|ImageJ=')  # What programs keep in a TIFF's description.
_COORDINATES = re.compile(
    r"""  \d\.\d{4}\d*[^\d.]{1,30}\d{1,3}\.\d{4}        # 12.3456, 23.4567
        | [-+]\d+\.\d+,?\ ?[-+]\d+\.\d+                 # ISO 6709
        | \b(lat|lon|lng|latitude|longt?itude|gps)[\s:=(\["]*[NSEW]?\s*[-+]?\d+[.,°]\d
        | \d\s*(°|º|deg)\s*\d+(\.\d+)?\s*['′’]          # Degrees and minutes.
        | \d[\s°,]*[NS][\s,;/]+\d[\d.,]*[\s°,]*[EW]\b   # 12.3 N, 23.4 E, and NMEA.
        | \b[NS][\s:]*\d+\.\d+[\s°,;/]+[EW][\s:]*\d""",
    re.I | re.X,
)


class Credits(NamedTuple):
    caption: str = ""
    author: str = ""
    copyright: str = ""


def has_coordinates(text: str) -> bool:
    """Whether free text gives a place in figures, as drones and dashboard cameras write one."""
    return bool(_COORDINATES.search(text))


def decoded(data: bytes) -> str:
    """Tags that are not UTF-8 are most often Windows's Western text."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _from_xmp(xmp: bytes) -> Iterable[str]:
    with contextlib.suppress(ElementTree.ParseError):
        root = ElementTree.fromstring(xmp.rstrip(b"\0"))
        for name in _XMP:
            texts = [item.text or "" for item in root.iterfind(f".//{_DC}{name}//{_RDF}li")]
            yield "; ".join(texts if name == "creator" else texts[:1])  # The others are translations.


def _from_iptc(iptc: bytes) -> Iterable[str]:
    for number in _IPTC:
        heads = re.finditer(re.escape(bytes([0x1C, 2, number])) + rb"([\0-\7].)", iptc, re.S)
        yield "; ".join(decoded(iptc[head.end() :][: int.from_bytes(head[1])]) for head in heads)


def read(xmp: bytes | None, exif: Mapping, iptc: bytes | None = None, png: Mapping | None = None) -> Credits:
    """Each from the first of these that has it. `exif` is by number, as Pillow gives it: in Latin-1."""
    in_exif = (exif.get(number) for number in _EXIF)
    sources = [
        list(_from_xmp(xmp or b"")) or [""] * 3,
        [decoded(text.encode("latin-1", "replace")) if isinstance(text, str) else "" for text in in_exif],
        _from_iptc(iptc or b""),
        [(png or {}).get(name, "") for name in _PNG],
    ]
    found = []
    for texts in zip(*sources, strict=True):
        clean = (re.sub(r"[\0-\x08\x0b\x0c\x0e-\x1f]", " ", text).strip() for text in texts)  # Not in XML.
        found.append(next((text for text in clean if text and not _NO_CAPTION.match(text)), ""))
    return Credits(*found)


def as_xmp(credits: Credits) -> str:
    """Elements for an `rdf:Description` in which `dc` is Dublin Core."""
    elements = ""
    for name, text in zip(_XMP, credits, strict=True):
        kind, language = ("Seq", "") if name == "creator" else ("Alt", ' xml:lang="x-default"')
        if text := text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"):
            elements += f"<dc:{name}><rdf:{kind}><rdf:li{language}>{text}</rdf:li></rdf:{kind}></dc:{name}>"
    return elements
