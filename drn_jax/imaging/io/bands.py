"""TIFFs of any number of bands, as sensors give them, where libvips alone would get them wrong."""

import io
from collections.abc import Iterator
from typing import IO

import numpy as np

from drn_jax.imaging.io.picture import Picture

_GREY, _UNSPECIFIED, _STRAIGHT_ALPHA = 1, 0, 2  # TIFF's numbers for a photometric and for extra samples.
_XMP_TAG = 700


def planes(stream: IO[bytes], page: int) -> Iterator[IO[bytes]]:
    """A planar TIFF as a grey file for each band, each of use until the next is asked for.

    libvips refuses planar tiles and misreads planar grey, and tifffile alone lacks LZW.
    """
    import tifffile

    stream.seek(0)
    copy = io.BytesIO(stream.read())
    with tifffile.TiffFile(copy) as file:
        main = file.pages[page].aspage()
        tags, each = main.tags, len(main.dataoffsets) // main.samplesperpixel
        for name, value in (
            ("SamplesPerPixel", 1),
            ("PlanarConfiguration", 1),
            ("PhotometricInterpretation", min(main.photometric, _GREY)),
            ("BitsPerSample", main.bitspersample),
            ("SampleFormat", main.sampleformat),
        ):
            if name in tags:
                tags[name].overwrite(int(value))
        if "ExtraSamples" in tags:
            tags["ExtraSamples"].overwrite(())
        piece = "Tile" if main.is_tiled else "Strip"
        places = {f"{piece}Offsets": main.dataoffsets, f"{piece}ByteCounts": main.databytecounts}
        current = {name: tags[name] for name in places}
        for first in range(0, len(main.dataoffsets), each):
            for name, values in places.items():
                current[name] = current[name].overwrite(values[first : first + each], erase=False)
            yield copy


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
