"""What the `-real` weights learn from: drawn pages, and the range of damage."""

import numpy as np
import pytest
from helpers import photo

from drn_jax.data import cache, drawing, sources
from drn_jax.data.batches import Batches
from drn_jax.errors import UserError
from drn_jax.imaging import damage, degradations, resize, scores


def test_wild_damage_spans_clean_to_ruined_and_moves_nothing():
    pytest.importorskip("av")
    hr = photo(192, 160)
    clean = resize.shrink(hr, 4)
    lrs = np.array([damage.wild(hr, 4, np.random.default_rng(seed)) for seed in range(200)])
    assert lrs.dtype == np.uint8 and (lrs[7] == damage.wild(hr, 4, np.random.default_rng(7))).all()
    errors = np.sqrt(np.mean((lrs - clean.astype(float)) ** 2, axis=(1, 2, 3)))
    assert 0.2 < np.mean(errors < 3) < 0.5 and 0.05 < np.mean(errors > 20) < 0.3
    # A mean shift, by least squares on the clean picture's slopes, would teach a network to move pictures.
    slopes = np.stack([slope.ravel() for slope in np.gradient(clean.astype(float), axis=(0, 1))], axis=1)
    shift = np.linalg.lstsq(slopes, (lrs.mean(axis=0) - clean).ravel())[0]
    assert np.abs(shift).max() < 0.03 and abs(lrs.mean() - clean.mean()) < 0.5


@pytest.mark.parametrize("size", [(1, 1), (5, 33), (40, 24)])
def test_every_harm_keeps_the_size(size):
    pytest.importorskip("av")
    for harm in (damage.noisy, damage.sharpened, damage.saved, damage.enlarged_before, damage.filmed):
        for seed in range(8):
            lr = harm(photo(*size), np.random.default_rng(seed))
            assert (lr.shape, lr.dtype) == ((*size, 3), np.uint8)


def test_a_filmed_pan_ends_on_the_picture():
    pytest.importorskip("av")
    lr = photo(40, 56)
    for seed in range(12):
        filmed = damage.filmed(lr, np.random.default_rng(seed))
        moved = [scores.psnr(filmed, np.roll(lr, by, axis), 2) for by in (-1, 1) for axis in (0, 1)]
        assert max(moved) < scores.psnr(filmed, lr, 2) < 50


@pytest.mark.parametrize("size", [0, 0.6, 1.2])
def test_grain_has_the_strength_and_size_asked_for(size):
    noise = degradations.grain((300, 300, 1), size, np.random.default_rng(0))[..., 0]
    assert noise.std() == pytest.approx(1, abs=0.03)
    neighbours = np.exp(-1 / (4 * size**2)) if size else 0  # Of white noise under a Gaussian.
    assert np.mean(noise[1:] * noise[:-1]) == pytest.approx(neighbours, abs=0.07)


def test_print_is_never_turned_or_mirrored():
    batch = Batches(cache.pyramids(sources.resolve("drawn:1", 2), 2), 0, 6, drawing.SIDE)(0)
    assert (batch.pyramid[-1] == drawing.page(0)).all()


def test_drawn_pages_are_a_source(tmp_path):
    first, second = (entry.read().rgb() for entry in sources.resolve("drawn:2", 4))
    assert (
        (first == drawing.page(0)).all() and first.shape == (768, 768, 3) and (first != second).mean() > 0.5
    )
    for source, message in (("drawn:0", "count of pages"), (f"drawn:2:{tmp_path}", "holds no .ttf")):
        with pytest.raises(UserError, match=message):
            sources.resolve(source, 4)
    (tmp_path / "a.ttf").write_text("junk")
    with pytest.raises(UserError, match="a.ttf is not a font"):
        sources.resolve(f"drawn:2:{tmp_path}", 4)


def test_dither_has_few_tones_and_keeps_the_mean():
    rng, ramp = np.random.default_rng(0), np.linspace((0, 60, 250), (255, 200, 20), 48).astype(np.uint8)
    image = ramp[None].repeat(48, axis=0)
    made = [damage.dithered(image, rng) for _ in range(40)]
    assert np.median([len(np.unique(one)) for one in made]) <= 4
    assert max(np.abs(one.mean(axis=(0, 1)) - image.mean(axis=(0, 1))).max() for one in made) < 4


def test_grey_pictures_often_get_a_dither_that_is_grey():
    hr = photo(64, 64)[..., 1:2].repeat(3, axis=2)
    lrs = [damage.wild(hr, 4, np.random.default_rng(seed), video=False) for seed in range(200)]
    dithered = [lr for lr in lrs if len(np.unique(lr)) <= 8]
    assert 15 < len(dithered) < 45 and not np.ptp(dithered, axis=-1).any()


def test_pure_blue_is_dithered_as_seldom_as_any_colour():
    hr = photo(64, 64)[..., 1:2].repeat(3, axis=2)
    hr[..., 2] = 255
    lrs = [damage.wild(hr, 4, np.random.default_rng(seed), video=False) for seed in range(200)]
    assert sum(len(np.unique(lr)) <= 8 for lr in lrs) < 10
