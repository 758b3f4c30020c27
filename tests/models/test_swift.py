"""What Swift promises. Most of it holds whatever its weights are, so those are random."""

import functools
import io

import jax
import numpy as np
import pytest
import scipy.ndimage
from helpers import difference, photo
from PIL import Image, ImageDraw

import drn_jax
from drn_jax import config_files
from drn_jax.errors import UserError
from drn_jax.imaging import scores
from drn_jax.inference import forward, windows
from drn_jax.inference.predictor import Predictor
from drn_jax.models import layers
from drn_jax.models.model import Model
from drn_jax.training import experiment, growth, start
from drn_jax.weights.file import Weights


@functools.cache
def _weights(scale, channels=3):
    model = Model.of(scale, "swift", channels, widths=(8, 8, 8), depths=(1, 1, 1))
    return Weights(model, start.fresh(model, 0, "pytorch"))


def test_the_local_mean():
    x, taps = np.random.default_rng(0).random((1, 21, 5, 2)), 9.0 - abs(np.arange(-8, 9))
    blur = functools.partial(
        scipy.ndimage.correlate, weights=np.outer(taps, taps)[None, ..., None], mode="constant"
    )
    np.testing.assert_allclose(jax.jit(layers.local_mean)(x), blur(x) / blur(np.ones_like(x)), rtol=1e-5)


@pytest.mark.parametrize(("scale", "channels"), [(2, 3), (3, 5), (8, 1)])
def test_flat_colours_stay_flat_to_the_corners_and_tones_stay(scale, channels):
    model, rng = Predictor(_weights(scale, channels)), np.random.default_rng(0)
    colours = np.array([0, 255, 77, 255, 0])[:channels] + np.zeros((1, 61, 62, 1))
    assert np.abs(model(colours) - colours[0, 0, 0]).max() < 0.01

    lr = rng.uniform(100, 160, colours.shape)
    sr = np.asarray(model(lr))[0]
    shrunk = sr.reshape(61, scale, 62, scale, -1).mean(axis=(1, 3))
    assert np.abs(sr - layers.bicubic(lr, scale)[0]).max() > 5
    assert np.abs(scipy.ndimage.uniform_filter(shrunk - lr[0], (20, 20, 1))).max() < 0.5


@pytest.mark.parametrize("scale", [3, 5])
def test_padding_and_tiles_change_nothing(scale, monkeypatch, logged):
    weights, lr = _weights(scale), photo(37, 301, left=100)
    assert forward.reach_error(weights.model, weights.params) < forward.REACH_TOLERANCE
    whole = Predictor(weights).upscale(lr)
    assert difference(Predictor(weights, tile=50).upscale(lr), whole) <= 1
    monkeypatch.setattr(windows, "FREE", 0)
    assert difference(Predictor(weights).upscale(lr), whole) <= 1 and not logged


def test_another_scale_starts_as_the_old_one_resized():
    lr = photo(24, 24)[None] * 1.0
    old, new = (
        np.asarray(Predictor(weights)(lr) - layers.bicubic(lr, scale))[0]
        for scale, weights in ((2, _weights(2)), (6, growth.grow(_weights(2), 6, 0)))
    )
    assert np.corrcoef(old.ravel(), new[1::3, 1::3].ravel())[0, 1] > 0.99


@pytest.mark.parametrize(("old", "new"), [(2, 5), (5, 2), (5, 6)])
def test_growing_adds_drops_or_keeps_the_polish(old, new):
    before, grown = _weights(old).params["primal"], growth.grow(_weights(old), new, 1)
    after = grown.params["primal"]
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, grown.model.shapes["primal"])
    assert ("polish" in after) == (new > 4)
    for name in before.keys() & after.keys() - {"tail", "bent"}:
        jax.tree.map(np.testing.assert_array_equal, before[name], after[name])


@pytest.mark.parametrize(
    ("config", "flags", "weights", "rate"),
    [
        ("adapt", [], "x4-real", 4e-4),
        ("demo", [], "x4-real", 4e-4),
        ("adapt", [], "x4", 2e-3),
        ("adapt:paper", [], "x4-real", 1e-4),
        ("adapt", ["--config.optimizer.learning_rate=0.002"], "x4-real", 2e-3),
        ("demo", ["--config.model.network=swift"], None, 4e-3),
        ("swift:x2", [], "x4-real", 7e-4),
    ],
)
def test_trained_weights_lower_a_recipes_rate_but_not_a_stated_one(config, flags, weights, rate, tmp_path):
    loaded = config_files.load_config(config, flags)
    resolved = experiment.resolve(loaded, tmp_path, weights, adapting=config.startswith("adapt"))
    assert resolved.config.optimizer.learning_rate == rate


@pytest.mark.parametrize("scale", [2, 4, 8])
def test_the_shipped_swifts_keep_flat_colours_and_turn_dither_into_its_tone(scale):
    model, border = drn_jax.load(f"x{scale}-real"), 8 * scale
    for colour in ((255, 0, 255), (0, 255, 0), (255, 255, 255), (3, 2, 1)):
        assert (model.upscale(np.full((48, 48, 3), colour, np.uint8)) == colour).all()
    for grey in (40, 100, 200):
        lr = np.asarray(Image.new("L", (48, 48), grey).convert("1").convert("RGB"))
        sr = model.upscale(lr)[border:-border, border:-border]
        assert abs(sr.mean() - grey) < 3 and sr.std() < lr.std() / 10


def test_the_default_weights_restore_a_cartoons_lines():
    pen = ImageDraw.Draw(page := Image.new("RGB", (1024, 1024), "#7a82b8"))
    pen.ellipse((150, 200, 880, 1100), "#ecc9b8", "#30222a", 14)
    pen.polygon((100, 60, 900, 120, 620, 640, 520, 300, 240, 700), "#4f5c96", "#20243c", 14)
    hr = page.reduce(4)
    hr.resize((64, 64), Image.Resampling.BILINEAR).save(saved := io.BytesIO(), "JPEG", quality=70)
    lr = Image.open(saved)
    ours, lanczos = drn_jax.load().upscale(np.asarray(lr)), lr.resize(hr.size, Image.Resampling.LANCZOS)
    assert scores.psnr(ours, np.asarray(hr), 4) > scores.psnr(np.asarray(lanczos), np.asarray(hr), 4) + 5


@pytest.mark.parametrize(
    ("config", "flags", "weights"), [("demo", ["--config.model.network=drn"], "x4-real"), ("swift", [], "x4")]
)
def test_a_network_that_is_named_does_not_give_way_to_the_weights(config, flags, weights, tmp_path):
    with pytest.raises(UserError, match="the config asks for model.network"):
        experiment.resolve(config_files.load_config(config, flags), tmp_path, weights)
