from fractions import Fraction

import clips
import numpy as np
import pytest
import scipy.ndimage
import skimage.data
from helpers import FIXTURES, flags, photo
from PIL import Image, ImageFilter

from drn_jax import config_files
from drn_jax.adaptation import estimate, family, footage
from drn_jax.errors import UserError
from drn_jax.imaging import resize
from drn_jax.imaging.io import files
from drn_jax.training import experiment, train
from drn_jax.weights import file, lookup

SMALL = FIXTURES / "vectors/x2_b2_f8/weights.safetensors"


def _estimate(degrade):
    """From photos that the estimator never saw, degraded by other code than it was trained with."""
    photos = [
        skimage.data.astronaut(),
        skimage.data.coffee(),
        skimage.data.chelsea(),
        skimage.data.stereo_motorcycle()[0],
    ]
    draws = estimate.estimate([degrade(resize.crop_to_multiple(hr, 4)) for hr in photos], 4).draws
    return draws, np.mean([family.response(draw.kernel) for draw in draws], axis=0)


def test_the_estimator_tells_aliasing_from_bicubic():
    assert _estimate(lambda hr: hr[2::4, 2::4])[1][4] > 0.75
    draws, response = _estimate(lambda hr: resize.shrink(hr, 4))
    assert response[4] == pytest.approx(0.5, abs=0.1)
    assert np.mean([not draw.noise and not draw.codec for draw in draws]) > 0.9


def test_the_estimator_finds_a_slanted_blur_and_noise():
    def degrade(hr):
        lr = scipy.ndimage.gaussian_filter(hr * 1.0, (1, 3, 0))[2::4, 2::4]
        return resize.to_uint8(lr + np.random.default_rng(0).normal(0, 6, lr.shape))

    draws, response = _estimate(degrade)
    across, down = np.exp(-2 * np.pi**2 * 0.25**2 * np.array([0.75, 0.25]) ** 2)
    assert response[1] == pytest.approx((across - down) / 2, abs=0.08)
    assert np.median([draw.noise for draw in draws]) == pytest.approx(6, rel=0.2)


def test_the_estimator_finds_jpeg(tmp_path):
    def degrade(hr):
        Image.fromarray(hr).reduce(4).save(tmp_path / "a.jpg", quality=50)
        return files.read(tmp_path / "a.jpg").rgb()

    qualities = [draw.quality for draw in _estimate(degrade)[0] if draw.codec == "JPEG"]
    assert len(qualities) > 100 and np.median(qualities) == pytest.approx(50, abs=15)


def test_the_estimator_finds_heavy_coarse_grain():
    def degrade(hr):
        lr = resize.shrink(hr, 4)
        grain = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=lr.shape[:2]), 0.8)
        return resize.to_uint8(lr + 25 * grain[..., None] / grain.std())

    draws, _ = _estimate(degrade)
    assert np.median([draw.noise for draw in draws]) == pytest.approx(25, rel=0.25)
    assert np.median([draw.grain for draw in draws]) == pytest.approx(0.8, abs=0.25)
    assert np.mean([draw.grey_noise for draw in draws]) > 0.8


def test_the_estimator_finds_halos():
    mask = ImageFilter.UnsharpMask(1.2, 130, 0)
    draws, _ = _estimate(lambda hr: np.asarray(Image.fromarray(resize.shrink(hr, 4)).filter(mask)))
    assert np.mean([draw.kernel.sharpening > 0 for draw in draws]) > 0.7


def test_drawn_pages_come_beside_the_photos(tmp_path):
    files.write(tmp_path / "in/flat.png", np.full((64, 64, 3), 77, np.uint8))
    settings = {"data.train": tmp_path / "in", "data.degradation": "bicubic", "crop": 64, "model.blocks": 1}
    config = config_files.load_config("configs/adapt.py", flags(settings))
    with train.prepare(experiment.resolve(config, tmp_path / "run"), unpaired=[photo(16, 16)]) as job:
        hr = np.stack([job.batches(step).pyramid[-1] for step in range(6)])
        assert (job.batches(3, [7, 2]).pyramid[-1] == hr[3, [7, 2]]).all()
    assert (hr[:, 2:6] == 77).all() and np.median(hr[:, 6:].std(axis=(2, 3, 4))) > 30


def test_video_is_sampled_evenly_without_bars_or_blank_frames(tmp_path):
    frames = [np.pad(photo(32, 48) // 4 + 2 * i, ((8, 8), (0, 0), (0, 0))) for i in range(20, 80)]
    for rate in (Fraction(25), Fraction(1, 4)):  # The long one is sampled by seeking.
        path = clips.write(tmp_path / "a.mp4", [0 * frames[0]] * 20 + frames, rate=rate)
        pictures = footage.read(str(path), 8, 16)
        assert [picture.shape for picture in pictures] == [(28, 48, 3)] * 6
        np.testing.assert_allclose(np.diff([picture.mean() for picture in pictures]), 20, atol=3)


def test_unusable_footage_is_named(tmp_path):
    files.write(tmp_path / "small/a.png", photo(8, 8))
    (tmp_path / "junk.mp4").write_text("junk")
    for name, message in (
        ("small", "1 smaller than 16×16"),
        ("junk.mp4", "cannot be read as video"),
        ("gone", "There is no"),
    ):
        with pytest.raises(UserError, match=message):
            footage.read(str(tmp_path / name), 8, 16)


def test_adapting_offline_without_duals_and_resuming(cli, photos, tmp_path):
    weights = file.load(SMALL)
    file.save(
        start := tmp_path / "start.safetensors", file.Weights(weights.model, weights.params | {"duals": {}})
    )
    before = start.read_bytes()

    def adapt(name, steps, source=photos, status=0):
        settings = {
            "steps": steps,
            "optimizer.schedule_steps": 4,
            "batch_size": 4,
            "crop": 16,
            "log_every": 1,
        }
        return cli(
            "adapt",
            source,
            f"--weights={start}",
            f"--workdir={tmp_path / name}",
            *flags(settings),
            status=status,
        ).err

    said = adapt("whole", 4)
    assert all(
        words in said for words in ("Kernel:", "Noise:", "Compression:", "photos of the demo", "no duals")
    )
    assert all((tmp_path / "whole" / name).exists() for name in ("kernel.png", "before_after.png"))
    adapt("parts", 2)
    said = adapt("parts", 4, photos / "0.png", status=1)
    assert "unpaired pictures" in said and "Kernel:" not in said
    (tmp_path / "parts/estimate.json").write_text('[{"kernel": ')
    assert "estimate.json is damaged" in adapt("parts", 4)
    assert lookup.load(tmp_path / "parts").digest() == lookup.load(tmp_path / "whole").digest()
    assert start.read_bytes() == before
    said = cli(
        "adapt", photos, f"--weights={tmp_path / 'whole'}", f"--workdir={tmp_path / 'whole'}", status=1
    )
    assert "overwrite its starting weights" in said.err
