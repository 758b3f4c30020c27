import dataclasses

import jax
import numpy as np
import pytest
import skimage.data
from helpers import FIXTURES, difference, photo

import drn_jax
from drn_jax.errors import UserError
from drn_jax.imaging import resize
from drn_jax.inference import forward, predictor, tiles, windows
from drn_jax.kernels import convolution, winograd
from drn_jax.weights import lookup

SMALL = FIXTURES / "vectors/x4_b2_f4/weights.safetensors"


def _alone(weights, lr):
    """The plain network on exactly this picture."""
    with convolution.plain_only():
        sr = jax.jit(lambda p, x: weights.model.enlarge(p, x)[-1])(weights.params["primal"], lr[None] * 1.0)
    return np.clip(sr[0], 0, 255)


@pytest.fixture
def padding(monkeypatch):
    monkeypatch.setattr(windows, "FREE", 0)


@pytest.mark.parametrize("size", [(1, 1), (1, 17), (37, 23)])
def test_padding_changes_nothing(size, padding):
    lr = photo(*size)
    assert difference(drn_jax.load(SMALL).upscale(lr), _alone(lookup.load(SMALL), lr)) < 0.51


def test_padding_changes_nothing_on_xlas_convolution(monkeypatch, padding):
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


def test_tiles_cover_a_picture_exactly_once_with_the_reach_around_each():
    for height, width, side in np.exp(np.random.default_rng(0).uniform((0, 0, 4), 7, (200, 3))).astype(int):
        size, covered = (height, width), np.zeros((height, width), int)
        for tile in tiles.cheapest_grid(size, side**2, 9):
            tiles.cut(covered, tile.core)[:] += 1
            assert np.prod(tile.seen[1] - tile.seen[0]) <= side**2
            assert (tile.seen[0] <= np.maximum(tile.core[0] - 9, 0)).all()
            assert (tile.seen[1] >= np.minimum(tile.core[1] + 9, size)).all()
        assert (covered == 1).all()


def test_many_sizes_need_few_programs_and_little_padding():
    chooser, programs, pixels, padded = windows.Windows(), set(), 0, 0
    for size in map(tuple, np.random.default_rng(0).integers(100, 700, (200, 2)).tolist()):
        window = size if chooser.as_it_is(size) else chooser.holding(size, 10**6)
        assert np.less_equal(size, window).all() and np.prod(window) <= 10**6
        programs.add(window)
        pixels, padded = pixels + np.prod(size), padded + np.prod(window)
    assert len(programs) <= 30 and padded < 2 * pixels


def test_equal_channels_stay_equal():
    sr = drn_jax.load("x4").upscale(photo(12, 20)[..., 1:2].repeat(3, axis=2))
    assert (sr == sr[..., :1]).all() and sr.std() > 10


@pytest.mark.parametrize("white", [1023, 4095, 65535, 1.0, 256.0])
def test_every_depth_gives_the_same_picture(white):
    model, lr = drn_jax.load("x4"), photo(12, 20)
    lr[0, 0] = 255
    deep = lr * (white / 255)
    sr = model.upscale(
        deep.astype(np.float32) if isinstance(white, float) else deep.round().astype(np.uint16)
    )
    assert difference(np.clip(sr * (255 / white), 0, 255), model.upscale(lr)) < 1.5


def test_bands_that_do_not_fit_are_refused():
    with pytest.raises(UserError, match="4 band.*channels=4"):
        drn_jax.load(SMALL).upscale(np.dstack([photo(8, 8), photo(8, 8)[..., :1]]))


@pytest.mark.parametrize("seed", range(8))
def test_one_far_pixel_changes_nothing_else_and_stays_bright(seed):
    rng, model = np.random.default_rng(seed), drn_jax.load("x4-real")
    white, far = [(1023, 65535), (4095, 65535), (16383, 65535), (1.0, 400), (1.0, 4), (255.0, 1e30)][seed % 6]
    clean = photo(24, 24, *rng.integers(20, 200, 2))[..., : rng.choice([1, 3])] * (white / 255)
    clean = clean.astype(np.float32 if isinstance(white, float) else np.uint16)
    spotted, (y, x) = clean.copy(), rng.integers(24, size=2)
    spotted[y, x] = far
    for stated in (None, white):
        ours, wanted = (model.upscale(lr, white=stated).astype(float) for lr in (spotted, clean))
        assert ours[4 * y : 4 * y + 4, 4 * x : 4 * x + 4].mean() > far / 2
        rest = np.abs(np.indices((96, 96)).T - [4 * y + 1.5, 4 * x + 1.5]).T.max(axis=0) > 16
        assert np.abs(ours - wanted)[rest].mean() < 0.1 * white / 255


def test_the_ensemble_is_the_mean_of_eight_turns():
    model, lr = drn_jax.load("x4"), photo(12, 20) // 2 + 60
    turns = [
        np.rot90(model.upscale(np.rot90(lr[::flip], k)), -k)[::flip] for flip in (1, -1) for k in range(4)
    ]
    assert difference(model.upscale(lr, self_ensemble=True), np.mean(turns, axis=0)) <= 1
    assert difference(turns[0], turns[5]) > 1


def test_an_output_that_is_not_finite_is_an_error():
    weights = lookup.load(SMALL)
    broken = dataclasses.replace(weights, params=jax.tree.map(lambda x: x * 1e12, weights.params))
    with pytest.raises(UserError, match="not finite"):
        predictor.Predictor(broken).upscale(photo(8, 8))


@pytest.mark.parametrize(
    "lr", [np.zeros((4, 4, 3)), np.zeros((1, 4, 4, 3), np.uint8), np.zeros((0, 4, 3), np.uint8)]
)
def test_other_arrays_are_refused(lr):
    with pytest.raises(ValueError, match="Expected a uint8"):
        drn_jax.load(SMALL).upscale(lr)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_denoise_gives_back_its_share_of_the_grain(dtype):
    white = {np.uint8: 255, np.uint16: 65535, np.float32: 1}[dtype]
    noisy = 128 + np.random.default_rng(0).normal(0, 12, (150, 20, 3))
    lr, model = (noisy * white / 255).astype(dtype), drn_jax.load("x2-real")
    clean, some, grainy = (model.upscale(lr, denoise=d) * (255 / white) for d in (1, 0.75, 0))
    lacking = resize.bicubic(lr * (255 / white) - resize.bicubic(clean, 150, 20), 300, 40)
    assert difference(grainy, clean + lacking) < 0.51 and difference(some, clean + lacking / 4) < 0.51
    assert clean.std() < 0.5 * grainy.std() and grainy.std() == pytest.approx(
        resize.bicubic(noisy, 300, 40).std(), rel=0.1
    )
    with pytest.raises(UserError, match="from 0 to 1"):
        model.upscale(lr, denoise=1.5)


@pytest.mark.parametrize("name", lookup.SHIPPED)
def test_a_tile_is_planned_with_the_memory_that_the_compiler_gives_it(name):
    model, lr = drn_jax.load(name), np.zeros((1, 200, 300, 3), np.float32)
    program = forward.run.lower(model.model, {"primal": model.params}, lr, None, True).compile()
    needed = program.memory_analysis().temp_size_in_bytes
    assert 0.4 < model._pixels_in(needed, 200 * 300) / (200 * 300) < 1.01
