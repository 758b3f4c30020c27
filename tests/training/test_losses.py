"""The term that is not in the paper. The paper's are held to the official code's numbers elsewhere."""

import numpy as np

from drn_jax.training import losses


def test_squared_counts_only_paired_examples():
    hr = np.zeros((2, 8, 8, 3), np.float32)
    loop = losses.Loop([hr[:, ::4, ::4], hr], [hr + [1, 2, 5]], np.array([True, False]), None)
    np.testing.assert_allclose(losses.squared(loop), [10, 0])
