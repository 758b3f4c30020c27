"""One rule for the range of deep pictures, in every command."""

import numpy as np
import pytest
import skimage.color
import skimage.metrics
from helpers import FIXTURES, photo

import drn_jax
from drn_jax.adaptation import footage
from drn_jax.data import cache, sources
from drn_jax.data.batches import Batches
from drn_jax.errors import UserError
from drn_jax.imaging import depth, resize
from drn_jax.imaging.io import files


def _stored(levels, white):
    if isinstance(white, float):
        return (levels * (white / 255)).astype(np.float32)
    return (levels * (white / 255)).round().astype(np.uint8 if white == 255 else np.uint16)


def _scored(folder, pictures, model="bicubic", **options):
    for i, pixels in enumerate(pictures):
        files.write(folder / f"{i}.tif", pixels)
    return drn_jax.evaluate(model, folder, scale=4, **options)[folder.name]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("model", ["bicubic", "x4"])
def test_a_score_does_not_change_with_the_depth_of_storage(tmp_path, seed, model):
    """Bright pictures and dark ones, against the protocol written out. Only 8 bits round LR and SR."""
    rng = np.random.default_rng(seed)
    levels = [(photo(64, 64, *rng.integers(40, 260, 2)) * rng.uniform(0.2, 1)).round() for _ in range(2)]
    enlarge = drn_jax.load(model) if model != "bicubic" else lambda lr: [resize.bicubic(lr[0], 64, 64)]

    def psnr(hr, store):
        sr = store(np.asarray(enlarge(store(resize.bicubic(hr, 16, 16))[None])[0]))
        luma = (skimage.color.rgb2ycbcr(x[4:-4, 4:-4] / 255)[..., 0] for x in (hr, sr))
        return skimage.metrics.peak_signal_noise_ratio(*luma, data_range=255)

    for white, stated in ((255, None), (65535, None), (1.0, None), (4095, 4095), (100.0, 100)):
        scored = _scored(tmp_path / str(white), [_stored(x, white) for x in levels], model, white=stated)
        wanted = np.mean(
            [psnr(hr, resize.to_uint8 if white == 255 else lambda x: x.clip(0, 255)) for hr in levels]
        )
        assert scored["peak"] == white and scored["psnr"] == pytest.approx(wanted, abs=0.02)


@pytest.mark.parametrize(("white", "far"), [(4095, 65535), (1.0, 1.002), (1.0, 400)])
@pytest.mark.parametrize("model", ["bicubic", "x4"])
def test_a_bright_pixel_never_raises_a_score(tmp_path, white, far, model):
    pictures = [_stored(photo(top=top), white) for top in (60, 200)]
    pictures[0][:20] = white  # Its edge overshoots in LR.
    before = _scored(tmp_path, pictures, model)
    pictures[0][31, 31] = far
    after = _scored(tmp_path, pictures, model)
    assert after["peak"] == before["peak"] and after["images"]["1"] == before["images"]["1"]
    assert after["images"]["0"]["psnr"] <= before["images"]["0"]["psnr"]


def test_a_range_that_is_not_stated_is_told_and_a_false_one_is_refused(tmp_path, logged):
    assert _scored(tmp_path, [_stored(photo(), 4095)])["peak"] == 65535
    assert "within 4095" in logged[0] and "--white" in logged[0]
    for wrong, message in ((1023, "Raise --white"), (-1, "cannot lie"), (70000, "cannot lie")):
        with pytest.raises(UserError, match=message):
            _scored(tmp_path, [], white=wrong)


@pytest.mark.parametrize("white", [1023, 4095, 65535, 1.0, 256.0])
def test_white_ignores_hot_pixels_and_a_sun_but_not_highlights(white):
    rng, pixels = np.random.default_rng(0), _stored(photo(200, 200, 0, 200), white)
    assert depth.white(pixels) == white
    if white != 65535:
        pixels[*rng.integers(200, size=(2, 20))] = rng.uniform(2, 15, (20, 1)) * white
        pixels[50:54, 50:54] = 15 * white
        assert depth.white(pixels) == white
    star = 12 + 240 * np.exp(-((np.indices((200, 200)) - 100) ** 2).sum(axis=0) / 8)
    assert depth.white(_stored(star[..., None], white)) == white


def _twelve_bits(folder):
    """A bright picture with a hot pixel, a dark one and a black one."""
    levels = [photo(), photo() // 8, photo() * 0]
    for i, x in enumerate(levels):
        pixels = _stored(x, 4095)
        pixels[9, 9] = pixels[9, 9] if i else 65535
        files.write(folder / f"{i}.png", pixels)
    return levels


def test_a_training_set_has_one_range(tmp_path):
    levels = _twelve_bits(tmp_path / "in")
    hr = Batches(cache.pyramids(sources.folder(tmp_path / "in"), 2, str(tmp_path)), 0, 3, 64)(0).pyramid[1]
    assert sorted(hr.mean(axis=(1, 2, 3))) == pytest.approx(sorted(x.mean() for x in levels), abs=0.1)
    assert hr.max() < 400


@pytest.mark.parametrize(("stated", "gain"), [(None, 1), (8190, 0.5)])
def test_footage_has_one_range(tmp_path, stated, gain):
    _twelve_bits(tmp_path)
    files.write(tmp_path / "1.png", _stored(dark := photo() // 8 + 60, 4095))
    bright, dim = footage.read(str(tmp_path), 8, 16, white=stated)
    assert np.abs(dim - gain * dark).max() < 0.05 and np.median(np.abs(bright - gain * photo())) < 0.05
    assert bright.max() <= 255
    with pytest.raises(UserError, match="3 band"):
        footage.read(str(tmp_path), 8, 16, channels=4)


@pytest.mark.parametrize("degradation", ["bicubic", "jpeg"])
@pytest.mark.parametrize("white", [255, 4095, 1.0])
def test_degrade_writes_what_eval_gives_a_network(cli, tmp_path, white, degradation):
    shown, pictures = [], [_stored(photo() // n, white) for n in (1, 4)]

    def model(lr):
        shown.append(lr[0])
        return resize.repeat(lr[0], 4)[None]

    _scored(tmp_path / "in", pictures, model, degradation=degradation)
    cli(
        "degrade", tmp_path / "in", "--scale=4", f"--degradation={degradation}", f"--output={tmp_path / 'lr'}"
    )
    for path, seen, hr in zip(files.find(tmp_path / "lr"), shown, pictures, strict=True):
        lr = files.read(path).colour
        assert lr.dtype == hr.dtype and lr.mean() == pytest.approx(hr.mean(), rel=0.02)
        np.testing.assert_allclose(lr * (255 / white), seen, atol=1e-3)


def test_a_fourth_band_is_scored_or_refused(cli, tmp_path):
    pixels = np.dstack([photo(), photo(top=200)[..., :1]])
    assert "4 channels" in _scored(tmp_path / "in", [pixels], output=tmp_path / "out")["protocol"]
    cli("degrade", tmp_path / "in", "--scale=4", f"--output={tmp_path / 'lr'}")
    assert files.read(tmp_path / "lr/0.tif").colour.shape == (16, 16, 4)
    with pytest.raises(UserError, match="4 band"):
        _scored(tmp_path / "in", [], FIXTURES / "vectors/x4_b2_f4/weights.safetensors")
    with pytest.raises(UserError, match="only RGB and grey"):
        _scored(tmp_path / "in", [], degradation="jpeg")


@pytest.mark.parametrize(("darker", "white"), [(3, 65535), (10, 65535), (10, 1.0)])
def test_a_dark_picture_widened_from_8_bits_stays_dark(darker, white):
    assert depth.white(_stored(photo() // darker, white)) == white
