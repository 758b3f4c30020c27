"""TIFF, with any number of bands. tifffile tells of the tags, and libvips decodes all that it gets right."""

import dataclasses
import io
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyvips

from drn_jax.imaging.io import credits, tags
from drn_jax.imaging.io.header import Header, UnknownKindError, amended, from_vips, open_vips, unpremultiply
from drn_jax.imaging.io.picture import Picture

_WHITE_IS_ZERO, _GREY, _RGB = range(3)  # Photometrics.
_UNSPECIFIED, _PREMULTIPLIED, _STRAIGHT_ALPHA = range(3)  # Kinds of extra sample.
_XMP_TAG = 700


def _planes(stream: IO[bytes], page: int) -> Iterator[IO[bytes]]:
    """A planar TIFF as a grey file for each band, each of use until the next is asked for.

    libvips refuses planar tiles and misreads planar grey, and tifffile alone lacks LZW.
    """
    import tifffile

    stream.seek(0)
    copy = io.BytesIO(stream.read())
    with tifffile.TiffFile(copy) as file:
        main = file.pages[page].aspage()
        fields, each = main.tags, len(main.dataoffsets) // main.samplesperpixel
        for name, value in (
            ("SamplesPerPixel", 1),
            ("PlanarConfiguration", 1),
            ("PhotometricInterpretation", min(main.photometric, _GREY)),
            ("BitsPerSample", main.bitspersample),
            ("SampleFormat", main.sampleformat),
        ):
            if name in fields:
                fields[name].overwrite(int(value))
        if "ExtraSamples" in fields:
            fields["ExtraSamples"].overwrite(())
        piece = "Tile" if main.is_tiled else "Strip"
        places = {f"{piece}Offsets": main.dataoffsets, f"{piece}ByteCounts": main.databytecounts}
        current = {name: fields[name] for name in places}
        for first in range(0, len(main.dataoffsets), each):
            for name, values in places.items():
                current[name] = current[name].overwrite(values[first : first + each], erase=False)
            yield copy


def _pixels(stream: IO[bytes], main: Any, index: int) -> Header:
    """Of the page `main`, at `index`. The first channel that the file calls alpha is that, and no other."""
    colours = main.samplesperpixel - len(main.extrasamples)
    alphas = [colours + i for i, kind in enumerate(main.extrasamples) if kind][:1]
    sensed = main.photometric in (_WHITE_IS_ZERO, _GREY, _RGB)  # The others have inks, a palette or luma.
    order = [i for i in range(main.samplesperpixel if sensed else colours) if i not in alphas] + alphas
    planar = main.planarconfig == 2 and order[1:] and sensed and (main.is_tiled or main.photometric != _RGB)

    def by_vips(file: IO[bytes]) -> pyvips.Image:
        return open_vips(file, page=index, unlimited=True)  # Or a strip is limited to 50 MB.

    if not planar and main.dtype != np.float64:  # Which libvips cannot read.
        image = by_vips(stream)
        if main.extrasamples and image.bands == main.samplesperpixel and order != list(range(image.bands)):
            image = image[order[0]].bandjoin([image[i] for i in order[1:]]) if order[1:] else image[0]
        return from_vips(image, alpha=bool(alphas))

    def load() -> Picture:
        if main.dtype == np.float64:
            pixels = np.moveaxis(main.asarray(squeeze=False)[:, 0], 0, -1).astype(np.float32)
            picture = Picture(pixels.reshape(main.imagelength, main.imagewidth, -1))
        else:
            each = [from_vips(by_vips(plane)).load() for plane in _planes(stream, index)]
            picture = dataclasses.replace(each[0], colour=np.dstack([one.colour for one in each]))
        whole = Picture.split(picture.colour[..., order], bool(alphas))
        if alphas and main.extrasamples[alphas[0] - colours] == _PREMULTIPLIED:
            unpremultiply(whole)
        return dataclasses.replace(picture, colour=whole.colour, alpha=whole.alpha, profile=main.iccprofile)

    turned = main.dtype != np.float64 and main.tags.valueof("Orientation", 1) > 4
    height, width = (main.imagelength, main.imagewidth)[:: -1 if turned else 1]
    dtype = np.dtype(np.float32) if main.dtype.kind == "f" else main.dtype.newbyteorder("=")
    return Header(height, width, len(order) - len(alphas), bool(alphas), dtype, load)


def read(stream: IO[bytes]) -> Header:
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
            raise UnknownKindError("a camera's raw data")
        if main.dtype is None or main.dtype.kind not in "buf" or main.dtype in (np.uint32, np.uint64):
            raise UnknownKindError(f"samples of {main.dtype}")

    def is_thumbnail(page: Any) -> bool:
        across, down = page.imagewidth / main.imagewidth, page.imagelength / main.imagelength
        return page.is_reduced or page.is_mask or (across <= 1 / 4 and abs(down / across - 1) < 0.1)

    header = _pixels(stream, main, pages.index(main))
    rgb = main.photometric == _RGB and header.bands > 3
    taken = tags.iso_date(f"{exif.get('DateTimeOriginal')}{exif.get('OffsetTimeOriginal')}")
    frames = sum(page is main or not is_thumbnail(page) for page in pages)
    named = credits.read(xmp, texts, iptc if isinstance(iptc, bytes) else None)
    header = amended(header, taken=taken, credits=named, starts_with_rgb=rgb)
    return dataclasses.replace(header, frames=frames, notes=xmp)


def encode(picture: Picture, xmp: bytes) -> bytes:
    """libvips would call any band past the third alpha."""
    import tifffile

    alpha = [] if picture.alpha is None else [picture.alpha]
    extras = [_UNSPECIFIED] * (picture.colour.shape[2] - (3 if picture.starts_with_rgb else 1))
    tifffile.imwrite(
        data := io.BytesIO(),
        np.dstack([picture.colour, *alpha]) if alpha else picture.colour,
        bigtiff=picture.colour.nbytes > 2**31,
        photometric="rgb" if picture.starts_with_rgb else "minisblack",
        planarconfig="contig",
        extrasamples=extras + [_STRAIGHT_ALPHA] * len(alpha),
        compression="zlib",
        iccprofile=picture.profile,
        resolution=picture.dpi,
        extratags=[(_XMP_TAG, "B", len(xmp), xmp, True)] if xmp else [],
        metadata=None,
        software=False,
    )
    return data.getvalue()
