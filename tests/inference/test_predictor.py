import dataclasses

import jax
import numpy as np
import pytest
import skimage.data
from helpers import FIXTURES, difference, photo

import drn_jax
from drn_jax.errors import UserError
from drn_jax.imaging import resize
from drn_jax.inference import predictor, tiles
from drn_jax.kernels import convolution, winograd
from drn_jax.weights import lookup

SMALL = FIXTURES / "vectors/x4_b2_f4/weights.safetensors"


def _alone(weights, lr):
    """The plain network on exactly this picture."""
    with convolution.plain_only():
        sr = jax.jit(lambda p, x: weights.model.enlarge(p, x)[-1])(weights.params["primal"], lr[None] * 1.0)
    return np.clip(sr[0], 0, 255)


@pytest.mark.parametrize("size", [(1, 1), (1, 17), (37, 23)])
def test_padding_changes_nothing(size):
    lr = photo(*size)
    assert difference(drn_jax.load(SMALL).upscale(lr), _alone(lookup.load(SMALL), lr)) < 0.51


def test_padding_changes_nothing_on_xlas_convolution(monkeypatch):
    """The path of accelerators, with trained weights, whose gates matter."""
    lr, wanted = photo(37, 23), drn_jax.load("x4").upscale(photo(37, 23))
    monkeypatch.setattr(winograd, "available", lambda: False)
    jax.clear_caches()
    assert difference(drn_jax.load("x4").upscale(lr), wanted) <= 1
    assert difference(_alone(lookup.load("x4"), lr), wanted) < 0.52
    jax.clear_caches()


@pytest.mark.parametrize("size", [(65, 65), (120, 250)])
def test_tiles_agree_with_the_whole_on_sky_beside_texture(size):
    lr = skimage.data.grass()[: size[0], : size[1], None].repeat(3, axis=2)
    lr[:, : size[1] // 2] = 130, 180, 240
    assert difference(drn_jax.load("x4", tile=64).upscale(lr), drn_jax.load("x4").upscale(lr)) <= 2


def test_tiles_cover_a_picture_exactly_once():
    for height, width, side in np.random.default_rng(0).integers(16, 300, (50, 3)):
        covered = np.zeros((height, width), int)
        for tile in tiles.grid((height, width), side, 9):
            tiles.cut(covered, tile.core)[:] += 1
            assert (tile.seen[1] - tile.seen[0] <= side + 18).all()
        assert (covered == 1).all()


def test_any_sizes_need_at_most_eight_programs(monkeypatch):
    shapes = set()

    def call(self, lr, extent, core, means, rounded=False):
        shapes.add(lr.shape)
        return np.broadcast_to(np.float32(0), (len(lr), 2 * lr.shape[1], 2 * lr.shape[2], 3)), []

    monkeypatch.setattr(predictor.Predictor, "_call", call)
    model = drn_jax.load(FIXTURES / "vectors/x2_b2_f8/weights.safetensors")
    for size in np.exp(np.random.default_rng(0).uniform(2, 7.2, (100, 2))).astype(int):
        model.upscale(np.zeros((*size, 3), np.uint8))
    assert 4 < len(shapes) <= 8


def test_the_ensemble_is_the_mean_of_eight_turns():
    model, lr = drn_jax.load("x4"), photo(12, 20) // 2 + 60
    turns = [resize.turn_back(model.upscale(resize.turn(lr, way)), way) for way in range(8)]
    assert difference(model.upscale(lr, self_ensemble=True), np.mean(turns, axis=0)) <= 1
    assert difference(turns[0], turns[5]) > 1


def test_an_output_that_is_not_finite_is_an_error():
    weights = lookup.load(SMALL)
    broken = dataclasses.replace(weights, params=jax.tree.map(lambda x: x * 1e12, weights.params))
    with pytest.raises(UserError, match="not finite"):
        predictor.Predictor(broken).upscale(photo(8, 8))


@pytest.mark.parametrize(
    "lr", [np.zeros((4, 4, 3)), np.zeros((4, 4, 4), np.uint8), np.zeros((0, 4, 3), np.uint8)]
)
def test_other_arrays_are_refused(lr):
    with pytest.raises(ValueError, match="Expected a uint8"):
        drn_jax.load(SMALL).upscale(lr)
