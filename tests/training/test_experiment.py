"""No experiment may silently be another: resolving a config, and telling a resumed run from a changed one."""

import functools
import sys

import jax
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import linen as nn
from flax import nnx
from helpers import FIXTURES, TINY, flags, photo

import drn_jax
from drn_jax import config as config_lib
from drn_jax.errors import UserError
from drn_jax.models import drn
from drn_jax.training import experiment, terms
from drn_jax.training.workdir import objects
from drn_jax.weights import file, lookup

SMALL = FIXTURES / "vectors/x2_b2_f8/weights.safetensors"


class Mine(nn.Module):
    scale: int
    width: int = 5

    @nn.compact
    def __call__(self, lr, train=False):
        init = nn.with_partitioning(nn.initializers.normal(), (None, "model"))
        x = nn.BatchNorm(not train, momentum=0.5)(nn.Dense(self.width, kernel_init=init)(lr))
        return (lr + nn.Dense(lr.shape[-1])(x)).repeat(self.scale, 1).repeat(self.scale, 2)


class Pool(nn.Module):
    factor: int
    channels: int

    def __call__(self, x):
        return nn.avg_pool(x, (self.factor,) * 2, (self.factor,) * 2)


def _resolved(base="x4_fast", weights=None, **settings):
    config = drn_jax.load_config(base)
    for name, value in settings.items():
        config_lib.assign(config, name.replace("__", "."), value)
    return experiment.resolve(config, "nowhere", weights)


def _tiny(photos, **settings):
    config = drn_jax.load_config("x4", flags({k: v for k, v in TINY.items() if not k.startswith("model.")}))
    config.model.network, config.model.scale, config.data.train, config.steps = Mine, 2, photos, 2
    for name, value in settings.items():
        config_lib.assign(config, name.replace("__", "."), value)
    return config


def test_a_misspelling_of_any_setting_is_refused():
    for name in config_lib.flatten(config_lib.defaults().to_dict()):
        with pytest.raises(UserError, match="no setting|no term"):
            _resolved(**{name[:-2] + name[-1] + name[-2] + "x": 1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss__dual_wieght": 1}, "Did you mean --config.loss.dual_weight"),
        ({"steps": 1.5}, "a whole number"),
        ({"steps": "10"}, "a whole number"),
        ({"compute__remat": "false"}, "true or false"),
        ({"optimizer__name": "adam", "optimizer__weight_decay": 0.05}, "no effect"),
        ({"optimizer__name": optax.lion, "optimizer__b2": 0.9}, "no effect"),
        ({"optimizer__name": optax.adam(1e-3)}, "a function of the schedule"),
        ({"optimizer__freeze": "("}, "regular expression"),
        ({"loss__terms": {"edges": len}}, "has no weight"),
        ({"loss__distance_weight": 1}, "names no term"),
        ({"loss__terms": [len]}, "dict of functions"),
        ({"metrics": {"loss": len}}, "the log uses"),
        ({"metrics": {"lpips": 3}}, "must be a function"),
        ({"model__network": Mine, "model__blocks": 4}, "no setting blocks"),
        ({"model__network": Mine(4)}, "not an instance"),
        ({"model__dual": Mine}, "`factor` and `channels`"),
        ({"model__network": Mine, "model__scale": 5}, "multiple of the scale"),
        ({"weights": "x4", "model__network": Mine}, "same shape"),
        ({"weights": "x4", "model__blocks": 30}, "same shape"),
    ],
)
def test_what_would_have_no_effect_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        _resolved(**settings)


def test_what_came_with_a_shipped_config_gives_way_and_is_not_recorded():
    class Derived(drn.Primal):
        width: int = 12

    config = _resolved(model__network=Mine, optimizer__name=optax.lion).config
    assert (config.model.width, config.optimizer.weight_decay) == (5, 0) and "blocks" not in config.model
    assert _resolved(model__width=16, model__network=Mine).model.primal.width == 16
    assert dict(_resolved("demo", model__network=Derived).model.sizes) == {"blocks": 2, "width": 12}
    assert _resolved(weights="x4").config.model.blocks == 8
    assert _resolved().config.optimizer.weight_decay == 0.05


def test_objects_are_told_apart_by_what_they_are_made_with():
    def made(gain):
        return lambda loop: gain * loop.paired

    def term(rate=1e-3, width=5, variables=None):
        return drn_jax.Term(made(1), Mine(2, width), variables, made(2), optax.adam(rate))

    def all_of_them():
        lambdas = [lambda s: optax.lion(s), lambda s: optax.sgd(s), lambda s: optax.sgd(s, 0.9)]
        terms = [
            term(),
            term(rate=1e-4),
            term(width=6),
            *(term(variables={"a": np.array(x)}) for x in (1, 2)),
        ]
        others = [made(1), made(2), functools.partial(made, 1), functools.partial(made, 2), Mine, Pool]
        return [objects.described(one) for one in (*lambdas, *terms, *others)]

    edits = [eval("lambda loop: GAIN", {"GAIN": gain}) for gain in (1, 2)]
    assert objects.described(edits[0]) != objects.described(edits[1])
    assert all_of_them() == all_of_them() and len(set(all_of_them())) == 14


def test_a_library_run_with_annotations_a_dual_without_parameters_and_a_logger(photos, tmp_path):
    config, seen = _tiny(photos, model__dual=Pool, optimizer__name=lambda s: optax.noisy_sgd(s, key=0)), []
    before = config.to_dict(), dict(jax.config.values), sys.unraisablehook
    drn_jax.train(config, tmp_path, on_log=lambda step, values: seen.append((step, values["dual_loss"] > 0)))
    assert (config.to_dict(), dict(jax.config.values), sys.unraisablehook) == before
    config.steps = 3
    model = drn_jax.train(config, tmp_path, on_log=lambda step, values: seen.append((step, True)))
    assert seen == [(1, True), (2, True), (3, True)]
    assert (drn_jax.load(tmp_path, config=config).upscale(photo()) == model.upscale(photo())).all()
    with pytest.raises(UserError, match="config= in Python"):
        drn_jax.load(tmp_path)
    config.optimizer.name = lambda s: optax.sgd(s)
    with pytest.raises(UserError, match="optimizer.name: was lambda: optax noisy_sgd"):
        drn_jax.train(config, tmp_path)


def test_annotations_may_name_what_only_a_type_checker_imports(photos, tmp_path):
    """Not in a Linen class, whose signature Flax itself evaluates."""

    class Net(nnx.Module):
        def __init__(self, scale: Scale, *, rngs: Rngs):  # noqa: F821
            self.scale, self.layer = scale, nnx.Linear(3, 3, rngs=rngs)

        def __call__(self, lr: Picture) -> Picture:  # noqa: F821
            return self.layer(lr).repeat(self.scale, 1).repeat(self.scale, 2)

    def bright(it: Loop) -> Array:  # noqa: F821
        return it.sr[-1].mean(axis=(1, 2, 3))

    def shrink(sr: Picture) -> Picture:  # noqa: F821
        return sr[:, ::2, ::2]

    config = _tiny(photos, model__network=Net, loss__bright_weight=0.1)
    config.loss.terms = {"bright": bright}
    assert drn_jax.train(config, tmp_path).upscale(photo()).shape == (128, 128, 3)
    assert terms._is_term(bright) and not terms._is_term(shrink)
    sr = np.ones((1, 4, 4, 3), np.float32)
    assert drn_jax.dual_regression_loss(sr, 3 * shrink(sr), sr, shrink) == pytest.approx(0.2)


def test_loading_changes_no_setting_of_jax(monkeypatch):
    monkeypatch.setattr(jax.config, "update", None)
    monkeypatch.setattr(type(jax.config), "values", dict.fromkeys(jax.config.values))
    assert drn_jax.load("x4").scale == 4


def test_another_dual_leaves_all_weights_loading(photos, tmp_path, logged):
    config = _tiny(photos, model__dual=Pool, model__network="drn")
    assert lookup.load(SMALL, config=config).digest() == lookup.load(SMALL).digest()
    trained = drn_jax.train(config, tmp_path, SMALL)
    assert (drn_jax.load(tmp_path).upscale(photo()) == trained.upscale(photo())).all()
    assert "without its duals" in logged[-1]


def test_an_nnx_network_trains_resumes_and_loads(photos, tmp_path):
    class Net(nnx.Module):
        def __init__(self, scale, channels, features=4, *, rngs):
            self.scale = scale
            self.layers = nnx.Sequential(
                nnx.Conv(channels, features, (3, 3), rngs=rngs),
                nnx.BatchNorm(features, momentum=0.5, rngs=rngs),
                nnx.Dropout(0.5, rngs=rngs),
                nnx.Linear(features, channels, rngs=rngs),
            )

        def __call__(self, lr):
            return (lr + self.layers(lr)).repeat(self.scale, 1).repeat(self.scale, 2)

    config = _tiny(photos, model__network=Net, model__features=6, optimizer__name="muon")
    early = drn_jax.train(config, tmp_path / "parts").weights.tensors()
    config.steps = 3
    whole, parts = (drn_jax.train(config, tmp_path / name).weights for name in ("whole", "parts"))
    assert whole.digest() == parts.digest() and any(name.startswith("statistics/") for name in early)
    assert all((whole.tensors()[name] != array).any() for name, array in early.items())
    model, lr = drn_jax.load(tmp_path / "whole", config=config), photo(8, 8)[None] * 1.0
    direct = Net(2, 3, 6, rngs=nnx.Rngs(0))
    nnx.update(direct, whole.params["primal"], whole.params["statistics"]["batch_stats"])
    direct.eval()
    np.testing.assert_allclose(model(lr), direct(lr), atol=1e-3)


@pytest.mark.parametrize("gain", [1.0, -1.0])
def test_adapt_keeps_the_better_weights_whole(photos, tmp_path, gain):
    """With the sign of its loss turned, a run can only get worse."""
    config = _tiny(photos, data__eval=photos, optimizer__ema=0.0, optimizer__learning_rate=0.01, steps=8)
    before = drn_jax.train(config, tmp_path / "start").weights
    config.data.degradation, config.steps = "estimate", 12
    config.loss.terms, config.loss.dual_weight = {"primal": lambda loop: gain * _primal(loop)}, 0.0
    result = drn_jax.adapt(config, photos, tmp_path / "run", tmp_path / "start").weights
    assert file.load(tmp_path / "run/weights.safetensors", config).digest() == result.digest()
    same = [
        (array == result.tensors()[name]).all()
        for name, array in before.tensors().items()
        if "duals" not in name
    ]
    assert same == [gain < 0] * len(same)


def _primal(loop):
    return loop.paired * abs(loop.sr[-1] - loop.hr).mean(axis=(1, 2, 3))


@pytest.mark.parametrize(
    "header", ["{", "[]", "{}", '{"format_version": "1"}', "@", '@, "blocks": "many"', '@, "width": 1.5']
)
def test_a_weights_file_with_broken_metadata(tmp_path, header):
    if header.startswith("@"):
        header = '{"format_version": 1, "notes": {}, "model": {"scale": 2' + header[1:] + "}}"
    safetensors.numpy.save_file({}, tmp_path / "w.safetensors", {"drn_jax": header})
    with pytest.raises(UserError, match="w.safetensors"):
        drn_jax.load(tmp_path / "w.safetensors")
