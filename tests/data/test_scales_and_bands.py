"""Any whole scale and any number of bands, from files to batches and scores."""

import numpy as np
import pytest
import skimage.metrics
import tifffile
from helpers import photo
from PIL import Image

from drn_jax.data import cache, sources
from drn_jax.data.batches import Batches
from drn_jax.errors import UserError
from drn_jax.imaging import degradations, scores
from drn_jax.imaging.io import files


def _pyramids(tmp_path, scale, channels=3):
    return cache.pyramids(sources.folder(tmp_path / "in", scale), scale, str(tmp_path / "cache"), channels)


@pytest.mark.parametrize(
    ("scale", "sides"),
    [(3, [10, 30]), (5, [10, 50]), (6, [10, 20, 60]), (7, [10, 70]), (8, [10, 20, 40, 80])],
)
def test_every_level_of_a_batch_is_its_hr_crop_shrunk(tmp_path, scale, sides):
    files.write(tmp_path / "in/a.png", photo(101, 95))
    batch = Batches(_pyramids(tmp_path, scale), 0, 4, 10 * scale, candidates=2)(0)
    assert [level.shape[1] for level in batch.pyramid] == sides
    for level in batch.pyramid[:-1]:
        for small, hr in zip(level, batch.pyramid[-1], strict=True):
            green = Image.fromarray(hr[..., 1].astype(np.float32))
            pillows = np.asarray(green.resize(small.shape[:2], Image.Resampling.BICUBIC)).clip(0, 255)
            assert np.abs(pillows - small[..., 1])[2:-2, 2:-2].max() < 0.51


@pytest.mark.parametrize("scale", [3, 5, 7])
@pytest.mark.parametrize("name", degradations.FILTERS)
def test_no_kernel_shifts_the_picture_at_an_odd_scale(scale, name):
    ramp = np.broadcast_to(np.arange(12 * scale, dtype=np.uint8)[:, None] * 3, (12 * scale, 12 * scale, 3))
    for seed in range(4):
        lr = degradations.Degradation(degradations.Kernel(name))(ramp, scale, np.random.default_rng(seed))
        assert np.array_equal(lr[4, 4:8], ramp[0, scale // 2 :: scale][4:8])


def _five_bands():
    return np.dstack([photo(48, 48), photo(48, 48, 200)[..., :2]])


def test_five_bands_reach_the_batch_or_are_refused(tmp_path):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", _five_bands(), photometric="minisblack", planarconfig="contig")
    hr = Batches(_pyramids(tmp_path, 3, 5), 0, 1, 48)(0).pyramid[-1]
    assert np.array_equal(hr[0].sum(axis=(0, 1)), _five_bands().sum(axis=(0, 1)))
    for channels in (1, 3, 4):
        with pytest.raises(UserError, match=r"a.tif has 5 band.*channels=5"):
            _pyramids(tmp_path, 3, channels)


def test_scores_cover_every_band():
    hr = _five_bands()
    sr = np.dstack([hr[..., :4], np.roll(hr[..., 4], 1, 0)])
    inner = hr[3:-3, 3:-3], sr[3:-3, 3:-3]
    ssim = skimage.metrics.structural_similarity(
        *inner, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert scores.psnr(sr, hr, 3) == pytest.approx(skimage.metrics.peak_signal_noise_ratio(*inner))
    assert scores.ssim(sr, hr, 3) == pytest.approx(ssim)
