"""`upscale` on files as people save them. Pillow writes the inputs and reads the results where it can."""

import html
import struct
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from helpers import difference, photo
from PIL import Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin
from stand_in import Repeater

import drn_jax
from drn_jax.imaging import resize
from drn_jax.imaging.io import files


@pytest.fixture
def upscale(cli, tmp_path):
    def run(image, name="in.png", *flags, **options):
        image.save(tmp_path / name, **options)
        cli("upscale", tmp_path / name, "--weights=x4", "--overwrite", *flags)
        return Image.open(tmp_path / "in_x4.png")

    return run


@pytest.mark.parametrize("name", ["in.png", "in.BMP", "in.tif", "in.webp"])
def test_every_lossless_format_gives_the_same(upscale, name):
    result = upscale(Image.fromarray(photo(20, 30)), name, lossless=True)
    assert (np.asarray(result) == drn_jax.load("x4").upscale(photo(20, 30))).all()


def test_grey_stays_grey_and_16_bits_stay_16(upscale):
    grey = photo(24, 24)[..., 1]
    plain = upscale(Image.fromarray(grey))
    assert plain.mode == "L"
    plain = np.asarray(plain)
    for top in (65535, 200):
        deep = upscale(Image.fromarray(np.round(grey * (top / 255)).astype(np.uint16)))
        assert deep.mode == "I;16"
        assert np.abs(np.asarray(deep) * (255 / top) - plain).mean() < 1.5


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("flags", [(), ("--height=50",)])
def test_a_white_disc_on_transparent_black_has_no_fringe(upscale, mode, flags):
    disc = (np.hypot(*np.mgrid[-16:16, -16:16]) < 10).astype(np.uint8)
    image = Image.fromarray(255 * np.dstack([disc] * 4))
    result = np.asarray(
        upscale(image.quantize() if mode == "P" else image.convert(mode), "in.png", *flags).convert("RGBA")
    )
    assert len(result) == (50 if flags else 128)
    assert result[result[..., 3] > 0, :3].min() >= 250
    assert result[0, 0, 3] == 0 and result[len(result) // 2, len(result) // 2, 3] == 255
    assert result[..., 3].mean() / 255 == pytest.approx(disc.mean(), rel=0.03)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(upscale, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    result = upscale(Image.fromarray(photo(16, 24)), "in.jpg", exif=exif, subsampling=0)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "in.jpg")))
    assert np.abs(np.asarray(ImageOps.exif_transpose(result)) * 1.0 - resize.enlarge(upright, 4)).mean() < 5


def test_a_pngs_gamma_is_kept(upscale):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    assert upscale(Image.fromarray(photo(8, 8)), pnginfo=chunks).info["gamma"] == 1.0


def test_a_profile_is_kept_and_cmyk_is_converted(upscale):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert upscale(Image.fromarray(photo(16, 16)), icc_profile=profile).info["icc_profile"] == profile
    red, green, blue = np.asarray(upscale(Image.new("CMYK", (16, 16), (0, 255, 255, 0)), "in.jpg"))[30, 30]
    assert red > 200 and green < 70 and blue < 70


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_several_frames_are_refused(cli, tmp_path, suffix):
    first, second = (Image.fromarray(photo(16, 16, top=top)) for top in (0, 100))
    first.save(tmp_path / f"a{suffix}", save_all=True, append_images=[second])
    assert "several frames" in cli("upscale", tmp_path / f"a{suffix}", status=1).err


def test_a_vast_picture_is_refused_from_its_header(cli, tmp_path):
    data = bytearray(files.encode(files.Picture(photo(8, 8))))
    data[16:24] = struct.pack(">II", 30_000, 30_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    assert "500 megapixels" in cli("upscale", tmp_path / "a.png", status=1).err


def test_a_messy_folder(cli, tmp_path):
    folder, out = tmp_path / "in", tmp_path / "in_x4"
    for name in ("a.png", "a.jpg", "été/[1] café.PNG", "cut.png"):
        files.write(folder / name, photo(12, 16))
    (folder / "cut.png").write_bytes((folder / "cut.png").read_bytes()[:200])
    (folder / "notes.txt").write_text("text")
    said = cli("upscale", folder, "--weights=x4", status=1).err
    assert "1 of 4" in said and "cut.png" in said
    written = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    assert written == {"a_png.png", "a_jpg.png", "été/[1] café.png"}

    (folder / "cut.png").unlink()
    assert "Kept" in cli("upscale", folder, "--weights=x4").err
    (out / "a_png.png").write_text("mine")
    assert "no record" in cli("upscale", folder, "--weights=x4", status=1).err
    assert (out / "a_png.png").read_text() == "mine"
    for _ in range(2):  # The second run must not take the first one's results for inputs.
        cli("upscale", folder, "--weights=x4", f"--output={folder / 'large'}")
    assert len(files.find(folder / "large")) == 3


def test_an_input_is_never_overwritten(cli, tmp_path):
    files.write(source := tmp_path / "a.png", photo(8, 8))
    (tmp_path / "link.png").symlink_to(source)
    for name, output in (
        (source, source),
        (source, tmp_path),
        (tmp_path, tmp_path),
        (source, tmp_path / "link.png"),
    ):
        assert "input" in cli("upscale", name, f"--output={output}", "--overwrite", status=1).err
    assert (files.read(source).rgb() == photo(8, 8)).all()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--scale=9", "at most 8"),
        ("--scale=0.9", "at least 1"),
        ("--scale=nan", "at least 1"),
        ("--width=0", "--width"),
        ("--white=0", "--white"),
        ("--quality=90", "--format=jpg"),
        ("--quality=101", "from 1 to 100"),
        ("--format=mkv", "fits none"),
        ("--tile=2", "at least 16"),
        ("--height=0", "--height"),
        ("--output=a.jpg", "transparency"),
        ("--output=a.mp4", "cannot be written"),
    ],
)
def test_mistakes(cli, tmp_path, monkeypatch, flag, message):
    monkeypatch.chdir(tmp_path)
    Image.new("RGBA", (8, 8)).save("in.png")
    assert message in cli("upscale", "in.png", flag, status=1).err


def test_real_files_come_out_as_pillow_sees_them(shared):
    for path in files.find(shared / "data/formats"):
        theirs = ImageOps.exif_transpose(Image.open(path))
        if theirs.mode in ("RGB", "L", "P", "1") and "16" not in path.name:
            ours = files.read(path)
            shown = ours.alpha[..., 0] > 0 if ours.alpha is not None else slice(None)
            assert difference(ours.rgb()[shown], np.asarray(theirs.convert("RGBA"))[shown][..., :3]) <= 2, (
                path
            )


@pytest.mark.parametrize("format", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_print_size_and_date_are_kept_and_the_location_is_not(cli, repeater, tmp_path, name, format):
    exif = Image.Exif()
    exif[0x8769] = {0x9003: "1999:12:31 23:59:58", 0x9011: "+02:00"}
    exif[0x8825] = {27: b"Secret place"}
    Image.fromarray(photo(8, 8)).save(source := tmp_path / name, exif=exif.tobytes(), dpi=(300, 150))
    cli("upscale", source, f"--format={format}")
    result = Image.open(path := tmp_path / f"a_x4.{format}")
    tags = result.getexif()
    dpi = result.info["dpi"] if format == "png" else (float(tags[282]), float(tags[283]))
    assert dpi == pytest.approx((1200, 600), abs=0.1)
    xmp = result.info.get("XML:com.adobe.xmp") or result.info["xmp"].decode()
    assert 'DateTimeOriginal="1999-12-31T23:59:58+02:00"' in xmp
    assert format == "tif" or result.getexif().get_ifd(0x8769)[0x9003] == "1999:12:31 23:59:58"
    assert b"Secret place" in source.read_bytes() and b"Secret place" not in path.read_bytes()
    assert not result.getexif().get_ifd(0x8825)


@pytest.mark.parametrize("name", ["in.png", "in.jpg", "in.tif"])
def test_no_resolution_is_made_up(upscale, repeater, name):
    assert "dpi" not in upscale(Image.fromarray(photo(8, 8)), name).info


def test_floats_stay_floats(cli, tmp_path):
    Image.fromarray(pixels := photo(16, 16)[..., 1] * np.float32(4) - 100).save(tmp_path / "a.tif")
    cli("upscale", tmp_path / "a.tif", "--weights=x4", "--scale=2")
    result = np.asarray(Image.open(tmp_path / "a_x2.tif"))
    assert (
        result.dtype == np.float32 and np.abs(result.reshape(16, 2, 16, 2).mean((1, 3)) - pixels).mean() < 8
    )


@pytest.mark.parametrize(("suffix", "format"), [("gif", "gif"), ("webp", "webp"), ("gif", "webp")])
def test_animations_keep_their_times_and_transparency(cli, repeater, tmp_path, suffix, format):
    frames = np.zeros((3, 12, 16, 4), np.uint8)
    for i, frame in enumerate(frames):  # A square that leaves clear pixels behind it.
        frame[2:8, 4 * i : 4 * i + 6] = (250, 80 * i, 0, 255)
    first, *rest = map(Image.fromarray, frames)
    options = {"duration": [30, 500, 120], "loop": 3, "disposal": 2, "lossless": True}
    first.save(source := tmp_path / f"a.{suffix}", save_all=True, append_images=rest, **options)
    command = ["upscale", source] + [f"--format={format}"] * (format != suffix)
    cli(*command)
    result = Image.open(tmp_path / f"a_x4.{format}")
    assert result.n_frames == 3 and result.info["loop"] == (
        3 if format == suffix else 4
    )  # GIF counts repeats.
    for wanted, duration, frame in zip(
        frames, options["duration"], ImageSequence.Iterator(result), strict=True
    ):
        pixels = np.asarray(frame.convert("RGBA"))[2::4, 2::4]
        assert difference(pixels * (pixels[..., 3:] > 0), wanted) <= 2 and frame.info["duration"] == duration
    assert "Kept" in cli(*command).err
    assert "cannot be written" in cli("upscale", source, f"--output={tmp_path / 'b.png'}", status=1).err


def _credited(path, where, texts):
    image = Image.fromarray(photo(8, 8))
    if path.suffix == ".tif":
        fields = [(code, "s", 0, text.encode()) for code, text in zip((315, 33432), texts[1:], strict=True)]
        tifffile.imwrite(path, photo(8, 8), description=texts[0], extratags=fields, metadata=None)
    elif where == "exif":
        exif = Image.Exif()
        exif.update(zip((270, 315, 33432), (text.encode() for text in texts), strict=True))
        image.save(path, exif=exif.tobytes())
    elif where == "text":
        chunks = PngImagePlugin.PngInfo()
        for name, text in zip(("Description", "Author", "Copyright"), texts, strict=True):
            chunks.add_text(name, text)
        image.save(path, pnginfo=chunks)
    elif where == "xmp":
        fields = "".join(
            f"<d:{name}><r:Alt><r:li>{html.escape(text)}</r:li></r:Alt></d:{name}>"
            for name, text in zip(("description", "creator", "rights"), texts, strict=True)
        )
        names = (
            'xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:d="http://purl.org/dc/elements/1.1/"'
        )
        image.save(path, xmp=f"<r:RDF {names}><r:Description>{fields}</r:Description></r:RDF>".encode())
    else:
        records = b"".join(
            bytes([0x1C, 2, number]) + len(text.encode()).to_bytes(2) + text.encode()
            for number, text in zip((120, 80, 116), texts, strict=True)
        )
        block = b"Photoshop 3.0\0" + b"8BIM\4\4\0\0" + len(records).to_bytes(4) + records
        image.save(path, extra=b"\xff\xed" + (len(block) + 2).to_bytes(2) + block)


@pytest.mark.parametrize("format", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize(
    "source", ["exif.jpg", "exif.tif", "exif.png", "exif.webp", "text.png", "xmp.jpg", "xmp.webp", "iptc.jpg"]
)
def test_caption_author_and_copyright_are_kept(cli, repeater, tmp_path, source, format):
    texts = ("Fish & <chips> (1999)", "Zoë 山田", "CC0 {1.0}")
    _credited(tmp_path / source, source.partition(".")[0], texts)
    cli("upscale", tmp_path / source, f"--output={tmp_path / 'out'}.{format}")
    result = Image.open(tmp_path / f"out.{format}")
    xmp = ElementTree.fromstring(result.info.get("XML:com.adobe.xmp") or result.info["xmp"])
    found = [xmp.findtext(f".//{{*}}{name}//{{*}}li") for name in ("description", "creator", "rights")]
    assert tuple(found) == texts
    assert format == "tif" or (result.getexif()[270], result.getexif()[33432]) == texts[::2]


def test_a_caption_with_coordinates_is_dropped_and_named(cli, repeater, tmp_path):
    _credited(tmp_path / "a.jpg", "exif", ("At 48.8577, 2.2950", "Someone", ""))
    assert "the caption" in cli("upscale", tmp_path / "a.jpg").err
    data = (tmp_path / "a_x4.png").read_bytes()
    assert b"Someone" in data and b"48.8577" not in data


@pytest.mark.parametrize("format", ["png", "tif", "webp"])
def test_colours_under_alpha_0_are_enlarged_and_leave_no_fringe(cli, tmp_path, format):
    pixels = np.dstack([photo(32, 32), np.zeros((32, 32), np.uint8)])
    pixels[:, :10] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    cli("upscale", tmp_path / "a.png", "--weights=x4", f"--format={format}")
    result = np.asarray(Image.open(tmp_path / f"a_x4.{format}"))
    assert result[result[..., 3] > 0, :3].min() >= 250
    assert np.abs(resize.shrink(result, 4) * 1.0 - pixels)[:, 13:].mean() < 2


@pytest.mark.parametrize("photometric", ["minisblack", "rgb"])
def test_every_band_of_a_tiff_is_enlarged(cli, tmp_path, photometric):
    pixels = np.dstack([photo(16, 16), photo(16, 16, top=200)[..., :2]]).astype(np.uint16) * 16
    options = {"planarconfig": "contig", "extrasamples": [0] * (2 if photometric == "rgb" else 4)}
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric=photometric, **options)
    cli("upscale", tmp_path / "a.tif", "--weights=x4")
    result = tifffile.imread(tmp_path / "a_x4.tif")
    assert result.dtype == np.uint16
    assert np.abs(resize.shrink(result, 4) - pixels).mean(axis=(0, 1)).max() < 2 * 16
    assert "Kept" in cli("upscale", tmp_path / "a.tif", "--weights=x4").err


def test_white_is_for_the_colours_alone(cli, repeater, tmp_path, monkeypatch):
    whites, enlarge = {}, Repeater.upscale

    def noting(self, lr, white, **_):
        whites[lr.shape[2]] = white
        return enlarge(self, lr)

    monkeypatch.setattr(Repeater, "upscale", noting)
    pixels = photo(8, 8).astype(np.uint16)
    files.write(tmp_path / "a.png", files.Picture(pixels, pixels[..., :1] + 1))
    cli("upscale", tmp_path / "a.png", "--white=4095")
    assert whites == {3: 4095, 1: 65535}


def test_denoise_reaches_the_network_and_the_stamp(cli, tmp_path):
    noisy = np.random.default_rng(0).normal(128, 12, (24, 24, 3)).astype(np.uint8)
    files.write(tmp_path / "a.png", noisy)
    cli("upscale", tmp_path / "a.png", "--scale=2", "--denoise=0.25")
    wanted = drn_jax.load("x2-real").upscale(noisy, denoise=0.25)
    assert (files.read(tmp_path / "a_x2.png").colour == wanted).all()
    assert "--overwrite" in cli("upscale", tmp_path / "a.png", "--scale=2", status=1).err
    assert "from 0 to 1" in cli("upscale", tmp_path / "a.png", "--denoise=2", status=1).err
