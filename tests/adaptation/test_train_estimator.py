"""The script that made the shipped estimator."""

import sys

import jax
import numpy as np
import safetensors.numpy
import skimage.data
from flax import traverse_util

from drn_jax.adaptation import estimator, family, train_estimator
from drn_jax.imaging.degradations import Kernel


def test_a_mirrored_example_is_labelled_with_the_mirrored_kernel():
    ours, mirrored = (np.array(family.response(Kernel("area", 0.8, 0.3, angle))) for angle in (30, 150))
    example = train_estimator.Example(np.zeros((1, 38, 38, 3)), 2, np.append(ours, [0, 0, 0]), *[None] * 3)
    for slant, wanted in ((1, ours), (-1, mirrored)):
        labels = train_estimator._shifted(example, np.random.default_rng(0), slant).values
        np.testing.assert_allclose(labels[: family.RESPONSES], wanted, atol=1e-5)
    assert np.abs(ours - mirrored).max() > 0.05


def test_a_short_run_learns_and_writes_what_the_package_reads(tmp_path, monkeypatch):
    words = "samples:train", "--steps=12", "--groups=4", f"--output={tmp_path / 'e.safetensors'}"
    monkeypatch.setattr(sys, "argv", ["train_estimator", *words])
    firsts, descend = [], train_estimator._descend
    monkeypatch.setattr(train_estimator, "_descend", lambda *a: firsts.append(a[1]) or descend(*a))
    train_estimator.main()
    tensors = safetensors.numpy.load_file(tmp_path / "e.safetensors")
    trained = traverse_util.unflatten_dict({k: v.astype(np.float32) for k, v in tensors.items()}, sep="/")
    assert jax.tree.map(np.shape, trained) == jax.tree.map(np.shape, estimator.shipped())

    rng, photos = np.random.default_rng(1), [skimage.data.stereo_motorcycle()[1]]
    batch = train_estimator._stack(
        [train_estimator._shifted(train_estimator._example(photos, 4, rng), rng) for _ in range(16)]
    )

    @jax.jit
    def surprise(params):
        features = estimator.describe(params, batch.patches, batch.stages[:, None])
        return train_estimator._surprise(estimator.pool(params, features), batch)

    assert surprise(trained) < 0.8 * surprise({name: firsts[0][name] for name in trained})
