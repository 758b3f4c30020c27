"""The terms that are not in the paper. The paper's are held to the official code's numbers elsewhere."""

import sys
import types

import numpy as np
import pytest
import safetensors.numpy
import scipy

from drn_jax.errors import UserError
from drn_jax.training import losses, vgg


def _loop(sr, hr):
    """At ×4, as a paired example and as an unpaired one."""
    sr, hr = (np.stack([image] * 2).astype(np.float32) for image in (sr, hr))
    return losses.Loop([hr[:, ::4, ::4], hr], [sr], np.array([True, False]), None)


def test_squared():
    hr = np.zeros((8, 8, 3))
    np.testing.assert_allclose(losses.squared(_loop(hr + [1, 2, 5], hr)), [10, 0])


@pytest.mark.parametrize(("period", "counted"), [(2, True), (4, True), (8, False), (np.inf, False)])
def test_the_grid_term_sees_only_what_repeats_with_the_lr_pixels(period, counted):
    hr = np.random.default_rng(0).uniform(0, 255, (36, 44, 3))
    wave = 3 * np.cos(2 * np.pi * np.arange(44) / period)[:, None]
    for sr, target in ((hr + wave, hr), ((hr + wave).swapaxes(0, 1), hr.swapaxes(0, 1))):
        np.testing.assert_allclose(losses.grid(_loop(sr, target)), [counted * wave.std(), 0], atol=0.02)


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", stand_in := types.SimpleNamespace())
    vgg._layers.cache_clear()
    yield stand_in
    vgg._layers.cache_clear()


def test_features_are_those_of_a_vgg_in_pytorchs_layout(hub, tmp_path):
    rng, stages, tensors = np.random.default_rng(0), [(0, 2), (5, 7), (10, 12, 14)], {}
    for i in sum(stages, ()):
        tensors[f"features.{i}.weight"] = rng.normal(0, 0.2, (8, 8 if i else 3, 3, 3)).astype(np.float32)
        tensors[f"features.{i}.bias"] = rng.uniform(0, 0.5, 8).astype(np.float32)
    safetensors.numpy.save_file(tensors, tmp_path / "vgg")
    hub.hf_hub_download = lambda *_: tmp_path / "vgg"

    def features(image):
        x = ((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
        for stage in stages:
            x = (x[:, ::2, ::2] + x[:, 1::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, 1::2]) / 4
            for i in stage:
                x = np.pad(x, ((0, 0), (1, 1), (1, 1)))
                x = np.vstack(
                    [scipy.signal.correlate(x, k, "valid") for k in tensors[f"features.{i}.weight"]]
                )
                x = np.maximum(x + tensors[f"features.{i}.bias"][:, None, None], 0)
            yield x / np.linalg.norm(x, axis=0)

    sr, hr = rng.uniform(0, 255, (2, 32, 24, 3))
    wanted = sum(((a - b) ** 2).sum(axis=0).mean() for a, b in zip(features(sr), features(hr), strict=True))
    np.testing.assert_allclose(losses.features(_loop(sr, hr)), [wanted, 0], rtol=1e-3)


def test_a_hub_that_cannot_be_reached_is_named(hub):
    def refuse(*_):
        raise ConnectionError("no route")

    hub.hf_hub_download = refuse
    with pytest.raises(UserError, match="Hugging Face hub .no route.*features_weight"):
        losses.features(_loop(*np.zeros((2, 16, 16, 3))))
