"""Picture files, checked against what other libraries write and read."""

import io

import heif
import numpy as np
import pytest
import tifffile
from helpers import difference, photo
from PIL import Image, ImageCms

from drn_jax.errors import UserError
from drn_jax.imaging.io import files

PIXELS = photo(40, 56)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [1, 3])
def test_floats_are_read_and_written_as_they_are(tmp_path, channels, dtype):
    pixels = np.random.default_rng(0).normal(0, 300, (5, 7, channels)).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels.squeeze(), photometric="rgb" if channels == 3 else None)
    picture = files.read(tmp_path / "a.tif")
    assert picture.colour.dtype == np.float32 and (picture.colour == pixels.astype(np.float32)).all()
    files.write(tmp_path / "b.tif", picture)
    assert (np.atleast_3d(tifffile.imread(tmp_path / "b.tif")) == picture.colour).all()
    with pytest.raises(UserError, match="cannot hold float"):
        files.write(tmp_path / "b.png", picture)


def test_pixels_that_are_not_finite_are_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[0, np.nan]], np.float32))
    with pytest.raises(UserError, match="NaN"):
        files.read(tmp_path / "a.tif")


@pytest.mark.parametrize("white", [255, 1023, 65535])
@pytest.mark.parametrize("kind", [2, 3, 5, 6])
def test_ppm_at_any_depth(tmp_path, kind, white):
    values = np.random.default_rng(0).integers(0, white + 1, (4, 5, 3 if kind in (3, 6) else 1))
    text, binary = " ".join(map(str, values.flat)).encode(), values.astype(">u2" if white > 255 else "u1")
    header = f"P{kind}\n# 7 made by a test\n5 4\n{white}\n".encode()
    (tmp_path / "a.ppm").write_bytes(header + (text if kind < 5 else binary.tobytes()))
    colour = files.read(tmp_path / "a.ppm").colour
    assert difference(colour, values * (255 if white == 255 else 65535) / white) <= 0.5


@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("first", [False, True])
def test_a_tiffs_thumbnail_is_no_page(tmp_path, flag, first):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for pixels, kind in [(PIXELS, 0), (PIXELS[::4, ::4], flag)][:: -1 if first else 1]:
            file.write(pixels, subfiletype=kind)
    assert (files.read(tmp_path / "a.tif").colour == PIXELS).all()


def test_a_tiff_of_one_large_strip(tmp_path):
    pixels = np.broadcast_to(np.arange(6000, dtype=np.uint16), (6000, 6000))
    tifffile.imwrite(tmp_path / "a.tif", pixels, rowsperstrip=6000, compression="zlib")
    assert (files.read(tmp_path / "a.tif").colour[..., 0] == pixels).all()


@pytest.mark.parametrize("extras", [[0], [2], [0, 2]])
def test_only_alpha_is_alpha(tmp_path, extras):
    pixels = np.dstack([PIXELS, *(np.full((40, 56), 100 * kind, np.uint8) for kind in extras)])
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=extras)
    picture = files.read(tmp_path / "a.tif")
    assert (picture.colour == pixels[..., : 3 + extras.count(0)]).all()
    assert (picture.alpha == 200).all() if 2 in extras else picture.alpha is None


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("layout", [{}, {"rowsperstrip": 7, "compression": "zlib"}, {"tile": (16, 16)}])
@pytest.mark.parametrize(
    "photometric, extras",
    [("minisblack", [0] * n) for n in (1, 2, 3, 12)]
    + [("rgb", [0]), ("rgb", [2, 0]), ("minisblack", [0, 2])],
)
def test_any_bands_are_read_and_written_back(tmp_path, dtype, planar, layout, photometric, extras):
    kinds = np.array([0] * (3 if photometric == "rgb" else 1) + extras)
    pixels = np.random.default_rng(0).integers(0, 256, (20, 35, len(kinds))).astype(dtype)
    stored = pixels if planar == "contig" else pixels.transpose(2, 0, 1)
    options = {"photometric": photometric, "planarconfig": planar, "extrasamples": extras}
    tifffile.imwrite(tmp_path / "a.tif", stored, **options, **layout)
    picture, header = files.read(tmp_path / "a.tif"), files.header(tmp_path / "a.tif")
    assert np.array_equal(picture.colour, pixels[..., kinds == 0])
    assert np.array_equal(picture.alpha, pixels[..., kinds == 2]) if 2 in extras else picture.alpha is None
    assert (header.height, header.width, header.bands) == picture.colour.shape
    assert (header.alpha, header.dtype) == (2 in extras, picture.colour.dtype)
    if picture.multiband:
        (tmp_path / "b.tif").write_bytes(files.encode(picture, ".tif", stamp="a stamp"))
        with tifffile.TiffFile(tmp_path / "b.tif") as file:
            assert np.array_equal(file.asarray(), pixels[..., np.argsort(kinds, stable=True)])
            assert file.pages[0].extrasamples == tuple(sorted(extras))
            assert file.pages[0].photometric.name.lower() == photometric
        assert b"a stamp" in files.header(tmp_path / "b.tif").notes
        with pytest.raises(UserError, match=f"cannot hold {header.bands} bands"):
            files.write(tmp_path / "b.png", picture)


def test_planar_bands_in_lzw(tmp_path):
    """As GDAL writes them with INTERLEAVE=BAND. Pillow compresses each band, since tifffile cannot."""
    pixels, strips = np.dstack([PIXELS, 255 - PIXELS]).astype(np.uint16) * 9, []
    for band in pixels.transpose(2, 0, 1):
        Image.fromarray(band).save(data := io.BytesIO(), "TIFF", compression="tiff_lzw")
        tags = Image.open(data).tag_v2
        strips.append(data.getvalue()[tags[273][0] :][: tags[279][0]])
    layout = {"shape": (6, 40, 56), "dtype": "u2", "planarconfig": "separate", "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "a.tif", iter(strips), compression="zlib", **layout)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(5)
    assert np.array_equal(files.read(tmp_path / "a.tif").colour, pixels)


def _jpeg(**options):
    Image.fromarray(PIXELS).save(data := io.BytesIO(), "JPEG", quality=90, **options)
    return data.getvalue()


def _quirks(data):
    """Stray bytes between segments, an unknown version of JFIF, padding, and a trailer."""
    data = data.replace(b"\xff\xdb", b"abc\xff\xdb", 1).replace(b"JFIF\0\1", b"JFIF\0\3")
    return data[:-2] + bytes(50) + data[-2:] + b"a motion photo's video"


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("dress", [bytes, _quirks])
def test_a_jpeg_with_a_hole_is_named_and_a_whole_one_is_read(dress, progressive):
    data, rng = _jpeg(progressive=progressive), np.random.default_rng(0)
    assert (
        difference(
            files.decode(io.BytesIO(dress(data)), "a").colour, np.asarray(Image.open(io.BytesIO(data)))
        )
        <= 1
    )
    for at in rng.integers(data.index(b"\xff\xda") + 20, len(data) - 320, 20):
        with pytest.raises(UserError, match="a is damaged"):
            files.decode(io.BytesIO(dress(data[:at] + data[at + 300 :])), "a")


def _tiff(pixels, **options):
    tifffile.imwrite(data := io.BytesIO(), pixels, **options)
    return data.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        b"\xff\x0a" + bytes(50),  # JPEG XL
        b"8BPS" + bytes(50),
        _jpeg().replace(b"\xff\xc0", b"\xff\xc5"),  # Hierarchical.
        _tiff(PIXELS.astype(np.int16), photometric="rgb"),
        _tiff(PIXELS.astype(np.uint32), photometric="rgb"),
        _tiff(PIXELS).replace(b"\3\1\3\0\1\0\0\0\1\0", b"\3\1\3\0\1\0\0\0\x98\x87"),  # JPEG 2000 inside.
    ],
    ids=range(6),
)
def test_an_unknown_kind_is_not_called_damaged(data):
    with pytest.raises(UserError, match="of a kind that cannot be read") as raised:
        files.decode(io.BytesIO(data), "a")
    assert "damaged" not in str(raised.value)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP", "PPM", "HEIC"])
def test_any_damage_gives_a_picture_or_a_message(format):
    if format == "HEIC":
        whole = heif.make(PIXELS)
    else:
        Image.fromarray(PIXELS).save(stream := io.BytesIO(), format)
        whole = stream.getvalue()
    rng, refused = np.random.default_rng(0), 0
    for _ in range(40):
        at, length = int(len(whole) ** rng.random()), rng.integers(1, 9)
        data = whole[:at] + (rng.bytes(length) + whole[at + length :]) * int(rng.random() < 0.8)
        try:
            assert files.decode(io.BytesIO(data), "a").colour.ndim == 3
        except UserError:
            refused += 1
    assert refused


@pytest.mark.parametrize("deep", [False, True])
def test_heic_is_read_upright(deep):
    picture = files.decode(io.BytesIO(heif.make(PIXELS, deep=deep, turns=1)), "a")
    assert picture.colour.dtype == (np.uint16 if deep else np.uint8) and not picture.png_shading
    assert np.abs(picture.rgb() * 1.0 - np.rot90(PIXELS)).mean() < 3


def test_colour_tags_reach_the_result():
    hdr = files.decode(io.BytesIO(heif.make(PIXELS, deep=True, primaries=9, transfer=16)), "a")
    assert b"cICP\x09\x10\0\1" in files.encode(hdr)
    with pytest.raises(UserError, match="its colours"):
        files.check_writable(hdr, ".tif", 1)
    wide = files.decode(io.BytesIO(heif.make(np.full_like(PIXELS, (200, 100, 50)), primaries=12)), "a")
    result = Image.open(io.BytesIO(files.encode(wide, ".jpg")))
    shown = ImageCms.profileToProfile(
        result, io.BytesIO(result.info["icc_profile"]), ImageCms.createProfile("sRGB")
    )
    np.testing.assert_allclose(shown.getpixel((9, 9)), (215, 93, 31), atol=4)  # By the two sets of primaries.
