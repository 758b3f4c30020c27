"""Each fast path against the plain definition, gradients included."""

import dataclasses
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from helpers import FIXTURES, difference, photo, relative

from drn_jax.inference.predictor import Predictor
from drn_jax.kernels import convolution, fold, winograd
from drn_jax.models import blocks, drn
from drn_jax.models.layers import Conv, pixel_shuffle
from drn_jax.weights import file


@pytest.mark.parametrize("compiler", [True, False])
@pytest.mark.parametrize(
    ("shape", "features", "stride", "relu"),
    [
        ((1, 1, 1, 3), 5, 1, False),
        ((2, 13, 22, 16), 3, 1, True),
        ((3, 30, 33, 40), 80, 1, True),
        ((2, 12, 10, 7), 17, 2, False),
        ((1, 9, 8, 4), 4, 2, True),
    ],
)
def test_convolution(monkeypatch, compiler, shape, features, stride, relu):
    if not compiler:
        monkeypatch.setattr(winograd, "available", lambda: False)
    elif not winograd.available():
        pytest.skip("needs a C++ compiler")
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=s).astype(np.float32) for s in (shape, (3, 3, shape[-1], features), features)]

    def plain(x, kernel, bias):
        y = convolution.plain(x, kernel, stride) + bias
        return jax.nn.relu(y) if relu else y

    def results(function):
        y, backward = jax.vjp(function, *inputs)
        return y, *backward(jnp.cos(jnp.arange(y.size, dtype=jnp.float32)).reshape(y.shape))

    ours, wanted = jax.jit(
        lambda: (results(lambda *a: convolution.convolve(*a, stride, relu, None)), results(plain))
    )()
    for one, reference in zip(ours, wanted, strict=True):
        assert relative(one, reference) < 1e-4


def test_no_compiler_is_no_error(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not winograd.available.__wrapped__()


def _enlarge(weights, **changes):
    model = dataclasses.replace(weights.model, **changes)
    return jax.jit(lambda p, x: model.enlarge(p, x)[-1])(weights.params["primal"], photo(8, 12)[None] * 1.0)


@pytest.fixture
def weights():
    return file.load(FIXTURES / "vectors/x2_b2_f8/weights.safetensors")


def test_remat_and_scan_change_nothing(weights):
    def gradient(**changes):
        model = dataclasses.replace(weights.model, **changes)
        loss = jax.grad(lambda p: jnp.square(model.enlarge(p, photo(8, 12)[None] * 1.0)[-1]).mean())
        return np.concatenate(
            [x.ravel() for x in jax.tree.leaves(jax.device_get(jax.jit(loss)(weights.params["primal"])))]
        )

    assert relative(gradient(remat=True, scan=True), gradient()) < 1e-5


def test_bfloat16_features_give_float32_images(weights):
    sr = _enlarge(weights, dtype=jnp.bfloat16)
    assert sr.dtype == jnp.float32
    assert 0 < difference(np.asarray(sr), _enlarge(weights)) < 2


def test_the_papers_doubling_is_folded(weights, monkeypatch):
    calls, folded = [], fold.folded
    monkeypatch.setattr(fold, "folded", lambda *a: calls.append(1) or folded(*a))
    _enlarge(weights)
    assert calls == [1]
    with convolution.plain_only():
        plain = np.asarray(_enlarge(weights))
    assert calls == [1]
    assert difference(plain, _enlarge(weights)) < 0.01


def _edited_double(self, x):
    x = nn.relu(Conv(4 * x.shape[-1], name="expand")(x))
    return Conv(self.features, size=1, name="reduce")(pixel_shuffle(x))


def _edited_block(self, x):
    return x + jnp.tanh(Conv(x.shape[-1], name="conv2")(Conv(x.shape[-1], name="conv1")(x)))


@pytest.mark.parametrize(("name", "body"), [("Double", _edited_double), ("Block", _edited_block)])
def test_an_edited_module_runs_as_edited(weights, monkeypatch, name, body):
    before = _enlarge(weights)
    edited = type(name, (getattr(blocks, name),), {"__call__": nn.compact(body)})
    monkeypatch.setattr(getattr(blocks, name), "__call__", edited.__call__)
    after = np.asarray(_enlarge(weights))
    with convolution.plain_only():
        assert difference(after, _enlarge(weights)) < 0.01
    assert difference(after, before) > 0.1


def test_the_predictor_runs_an_edited_block_that_leaves_bfloat16(weights, monkeypatch):
    class Edited(blocks.Block):
        def __call__(self, x):
            return 4 * super().__call__(x).astype(jnp.float32)

    before = np.clip(_enlarge(weights)[0], 0, 255)
    monkeypatch.setattr(blocks, "Block", Edited)
    sr = Predictor(weights, dtype="bfloat16").upscale(photo(8, 12))
    jax.clear_caches()  # The program is of the edited network.
    assert difference(sr, np.clip(_enlarge(weights)[0], 0, 255)) < 3 < difference(sr, before)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x = pixel_shuffle(x)", "x = nn.relu(pixel_shuffle(x))"),
        ("x = pixel_shuffle(x)", "x = pixel_shuffle(x)[..., ::-1]"),
        ('name="reduce")(x)', 'name="reduce")(x) * 0.5'),
        ('name="expand")', 'name="expand", relu=True)'),
        ("if _folds", "x = jnp.tanh(x)\n        if _folds"),
    ],
)
def test_an_edit_below_the_fold_is_obeyed(weights, monkeypatch, old, new):
    before, source, names = _enlarge(weights), inspect.getsource(blocks.Double), dict(vars(blocks))
    exec(source.replace(old, new), names)
    monkeypatch.setattr(drn, "Double", names["Double"])
    after = np.asarray(_enlarge(weights))
    with convolution.plain_only():
        assert difference(after, _enlarge(weights)) < 0.01 < difference(after, before)


def test_a_jitted_function_takes_the_path_that_is_asked_for_each_time():
    allowed = jax.jit(lambda: convolution.fast_paths_allowed())
    assert allowed()
    with convolution.plain_only():
        assert not allowed()
    assert allowed()
