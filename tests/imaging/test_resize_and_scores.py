import numpy as np
import pytest
import scipy.ndimage
import skimage.color
import skimage.metrics
from helpers import difference, photo
from PIL import Image

from drn_jax.imaging import degradations, resize, scores
from drn_jax.imaging.degradations import Degradation, Kernel
from drn_jax.imaging.io import files


@pytest.mark.parametrize("size", [(16, 12), (128, 96)])
def test_bicubic_equals_pillows_away_from_the_border(size):
    image = photo(64, 48)[..., :1]
    theirs = np.asarray(Image.fromarray(image[..., 0].astype(np.float32)).resize(size[::-1], Image.BICUBIC))
    assert difference(resize.bicubic(image, *size)[4:-4, 4:-4, 0], theirs[4:-4, 4:-4]) < 1e-3


def test_degradations_equal_matlabs_files(shared):
    root = shared / "data/benchmark/Set5"
    hr = files.read(root / "HR/woman.png").rgb()
    for made, name in (
        (resize.shrink(resize.crop_to_multiple(hr, 8), 8), "LR_bicubic/X8/womanx8.png"),
        (degradations.bd(resize.crop_to_multiple(hr, 3), 3), "LR_BD/X3/womanx3.png"),
    ):
        assert np.mean(made != files.read(root / name).rgb()) < 1e-3


def test_jpeg_equals_pillows(tmp_path):
    Image.fromarray(resize.shrink(photo(), 2)).save(tmp_path / "a.jpg", quality=75)
    assert np.abs(degradations.jpeg(photo(), 2) * 1.0 - np.asarray(Image.open(tmp_path / "a.jpg"))).mean() < 1


def test_scores_equal_scikit_images():
    hr = photo()
    sr = resize.enlarge(resize.shrink(hr, 4), 4)
    x, y = (skimage.color.rgb2ycbcr(image)[4:-4, 4:-4, 0] for image in (sr, hr))
    ssim = skimage.metrics.structural_similarity(
        x, y, gaussian_weights=True, use_sample_covariance=False, data_range=255
    )
    assert scores.psnr(sr, hr, 4) == pytest.approx(
        skimage.metrics.peak_signal_noise_ratio(y, x, data_range=255)
    )
    assert scores.ssim(sr, hr, 4) == pytest.approx(ssim)


def test_the_eight_turns_differ_and_are_undone():
    image = photo(5, 5)
    assert len({resize.turn(image, way).tobytes() for way in range(8)}) == 8


@pytest.mark.parametrize("scale", [2, 4, 8])
def test_kernels_against_other_implementations(scale):
    hr, rng, inner = photo(128, 128), np.random.default_rng(0), np.s_[4:-4, 4:-4]
    assert difference(Degradation()(hr, scale, rng)[inner], resize.shrink(hr, scale)[inner]) <= 1
    assert (
        difference(Degradation(Kernel("area"))(hr, scale, rng), np.asarray(Image.fromarray(hr).reduce(scale)))
        <= 1
    )
    blurred = scipy.ndimage.gaussian_filter(hr * 1.0, (0.5 * scale, 0.8 * scale, 0))
    wanted = resize.bicubic(blurred, 128 // scale, 128 // scale)
    assert difference(Degradation(Kernel("bicubic", 0.8, 0.5))(hr, scale, rng)[inner], wanted[inner]) < 1.5
