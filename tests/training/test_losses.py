"""The terms that are not in the paper. The paper's are held to the official code's numbers elsewhere."""

import jax
import numpy as np

from drn_jax.training import losses


def test_squared_counts_only_paired_examples():
    hr = np.zeros((2, 8, 8, 3), np.float32)
    loop = losses.Loop([hr[:, ::4, ::4], hr], [hr + [1, 2, 5]], np.array([True, False]), None)
    np.testing.assert_allclose(losses.squared(loop), [10, 0])


def test_log_squared_counts_a_decibel_alike_in_any_damaged_example():
    hr, paired = np.zeros((4, 1, 1, 1), np.float32), np.array([True, True, True, False])

    def total(gain):
        sr = (gain * np.array([60, 240, 0, 60])).reshape(hr.shape)
        return losses.log_squared(losses.Loop([hr, hr], [sr], paired, None)).sum()

    # ln(g²) has the slope 2 at g = 1. A perfect example and an unpaired one have none.
    np.testing.assert_allclose(jax.grad(total)(np.ones(4, np.float32)), [2, 2, 0, 0], rtol=0.02)


def test_ripple_sees_stripes_in_the_error_but_not_shading_or_true_texture():
    hr = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3)).astype(np.float32)
    y, x = np.indices((8, 8))
    errors = np.stack([x**2 + 3 * x * y, (-1) ** x, 2 * (-1) ** y, (-1) ** x])[..., None]
    loop = losses.Loop([hr, hr], [hr + errors], np.array([True, True, True, False]), None)
    # Stripes of ±1 have third differences of ±8.
    np.testing.assert_allclose(losses.ripple(loop), np.log([1, 1 + 8 / 2, 1 + 16 / 2, 1]), atol=1e-4)
