"""Noise is calmed, and nothing that really happens between two frames is touched."""

import numpy as np
import pytest
from helpers import photo

from drn_jax.imaging import resize
from drn_jax.video.steadying import steadied

SCENE = photo(96, 96, 60, 170) // 2 + 64


def _noisy(scene, level, seed):
    return resize.to_uint8(scene + np.random.default_rng(seed).normal(0, level, scene.shape))


@pytest.mark.parametrize("level", [2, 5, 8])
@pytest.mark.parametrize("depth", [np.uint8(1), np.uint16(257)])
def test_noise_falls_as_in_a_mean_of_two_even_between_bars(level, depth):
    now, before = (np.pad(_noisy(SCENE, level, i), ((40, 40), (0, 0), (0, 0))) * depth for i in (0, 1))
    left = steadied(now, before)[40:-40] / depth - SCENE
    assert left.std() == pytest.approx(level / np.sqrt(2), rel=0.08)


def test_fades_cuts_and_cursors_are_untouched():
    with_cursor = SCENE.copy()
    with_cursor[40:52, 30] += 25
    for before in (None, SCENE, SCENE - 6, SCENE[::-1], SCENE[:50], with_cursor):
        np.testing.assert_array_equal(steadied(SCENE, before), SCENE)


def test_a_speck_in_noise_leaves_no_ghost():
    now, before = (_noisy(SCENE, 6, seed) for seed in (0, 1))
    before[50, 50] += 60
    np.testing.assert_array_equal(steadied(now, before)[50, 50], now[50, 50])


def test_a_slow_pan_is_not_smeared():
    waves = 128 + 20 * np.sin(np.arange(97) / 2)[:, None] * np.ones((40, 1, 3))
    now, before = resize.to_uint8(waves[:, 1:]), resize.to_uint8(waves[:, :-1])
    np.testing.assert_array_equal(steadied(now, before), now)
