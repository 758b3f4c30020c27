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
