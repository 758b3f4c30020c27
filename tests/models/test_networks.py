"""Networks other than the paper's, and edits to it."""

import dataclasses
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax import linen as nn
from flax import traverse_util
from helpers import FIXTURES, difference, photo

from drn_jax import config_files, runtime
from drn_jax.errors import UserError
from drn_jax.inference import forward, windows
from drn_jax.inference.predictor import Predictor
from drn_jax.kernels import convolution
from drn_jax.models import blocks, cost, drn
from drn_jax.models.model import Model
from drn_jax.training import experiment, losses, optimizers, start
from drn_jax.weights import file, lookup


@pytest.fixture(scope="module")
def attention():
    model = Model.of(2, "attention", depth=2, features=8, window=4)
    return file.Weights(model, start.fresh(model, 0, "bicubic"))


@pytest.fixture
def edit(monkeypatch):
    """Programs of an edited network must not outlive the edit."""

    def forget():
        jax.clear_caches()
        forward.blank_means.cache_clear()
        cost._products.cache_clear()

    forget()
    yield monkeypatch.setattr
    forget()


@pytest.mark.parametrize("name", ["os", "../main", "drn_jax.main", ".drn", "layers", "__init__", "", ["drn"]])
def test_a_weights_file_names_only_a_network_of_the_folder(tmp_path, name):
    header = {"format_version": 1, "model": {"network": name, "scale": 2}, "notes": {}}
    safetensors.numpy.save_file({}, tmp_path / "w.safetensors", {"drn_jax": json.dumps(header)})
    modules = set(sys.modules)
    with pytest.raises(UserError, match="There is no network"):
        lookup.load(tmp_path / "w.safetensors")
    assert set(sys.modules) == modules


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.network=attention", "model.blocks=3"], "attention has no setting blocks"),
        (["model.heads=3", "model.network=attention"], "must divide"),
        (["model.network=attention", "model.depth=deep"], "a whole number"),
        (["loss.edges_weight=1"], "names no term"),
        (["loss.squared_weight=-1"], "0 or more"),
        (["model.channels=0"], "1 or more"),
    ],
)
def test_wrong_settings_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        experiment.resolve(
            config_files.load_config("configs/demo.py", [f"--config.{one}" for one in overrides]), "nowhere"
        )


def test_a_mistyped_field_or_term_in_a_config_file_is_named():
    for group, name, message in (("model", "widht", "no setting widht"), ("loss", "edge_weight", "no term")):
        config = config_files.load_config("configs/demo.py").unlock()
        config[group][name] = 1
        with pytest.raises(UserError, match=message):
            experiment.resolve(config, "nowhere")


def test_a_field_that_would_be_taken_for_the_pictures_channels_is_refused():
    class Wide(nn.Module):
        scale: int
        channels: int = 64

    with pytest.raises(UserError, match="another name"):
        Model.of(2, Wide)


def test_attention_is_counted_by_its_products(attention):
    f, side = 8, 96
    tokens = side**2 + (side + 4) ** 2  # The second block's windows are moved, over a padded picture.
    attending = tokens * (4 * f * f + 2 * 4**2 * f) / side**2
    convolving = 9 * (3 * f + 2 * 4 * f * f + 2 * f * 12)
    enlarging = (side + 4) / side * 15 * 6
    assert cost.per_pixel(attention.model).multiply_adds == pytest.approx(attending + convolving + enlarging)


def test_muon_takes_attentions_matrices(attention):
    axes = jax.tree.map_with_path(optimizers._matrix, attention.model.shapes["primal"])
    found = {path[-2]: value for path, value in traverse_util.flatten_dict(axes).items() if value}
    assert {name: tuple(value) for name, value in found.items()} == {
        **dict.fromkeys(("query", "key", "value"), ((0,), (1, 2))),
        "out": ((0, 1), (2,)),
        **dict.fromkeys(("Conv_0", "Conv_1", "tail"), ((0, 1, 2), (3,))),
    }


def test_attention_exports_for_any_size(attention, tmp_path, cli):
    file.save(tmp_path / "w.safetensors", attention)
    cli("convert", tmp_path / "w.safetensors", f"--output={tmp_path / 'w.stablehlo'}")
    exported = jax.export.deserialize(bytearray((tmp_path / "w.stablehlo").read_bytes()))
    for size in ((1, 1), (13, 6)):
        lr = photo(*size)
        sr = np.clip(exported.call(lr[None].astype(np.float32))[0], 0, 255)
        assert difference(Predictor(attention).upscale(lr), sr) < 0.51


def test_a_picture_too_large_gets_tiles_with_a_warning_and_no_score(attention, monkeypatch, logged):
    lr = photo(200, 300, 0, 0)
    whole = Predictor(attention).upscale(lr)
    assert not logged
    monkeypatch.setattr(runtime, "device_memory", lambda: 2**24)
    assert np.abs(Predictor(attention).upscale(lr) - whole.astype(int)).mean() < 0.5
    assert "overlapping tiles" in logged[0]
    with pytest.raises(UserError, match="would need tiles"):
        Predictor(attention, exact=True).upscale(lr)


def test_an_edit_that_breaks_the_reach_is_noticed_and_changes_no_result(edit, logged):
    weights, lr = lookup.load("x4"), photo(23, 37)
    wanted = Predictor(weights).upscale(lr)
    edit(blocks, "spatial_mean", lambda r: r.mean((1, 2), keepdims=True))
    edit(windows, "FREE", 0)
    assert difference(Predictor(weights).upscale(lr), wanted) <= 1
    assert "declares a `reach`" in logged[0]


def test_too_short_a_reach_is_found(edit):
    weights = lookup.load("x4")
    edit(drn.Primal, "reach", 3)
    assert forward.reach_error(weights.model, weights.params) > 1


def test_the_papers_block_can_be_given_dropout_and_batch_norm(edit):
    class Block(blocks.Block):
        @nn.compact
        def __call__(self, x):
            return nn.Dropout(0.5, deterministic=not self.train)(nn.BatchNorm(not self.train)(x))

    edit(blocks, "Block", Block)
    model, lr = Model.of(2, blocks=3, width=8), photo(6, 6)[None] * 1.0
    params = start.fresh(model, 0, "pytorch")
    run = jax.jit(lambda key: model.run(params["primal"], lr, params["statistics"], key))
    (first, statistics), (second, _) = run(jax.random.key(0)), run(jax.random.key(1))
    assert difference(np.asarray(first[-1]), second[-1]) > 0.01
    means = statistics["batch_stats"]["stage0"]["blocks"]["BatchNorm_0"]["mean"]
    assert means.shape == (3, 16) and means[0].all()


def test_one_image_gets_the_whole_loop():
    """With exact halving as the duals, each term can be written out."""

    def halve(_, x):
        return x.reshape(len(x), x.shape[1] // 2, 2, -1, 2, 1).mean(axis=(2, 4))

    t0, t1, t2, sr = (np.random.default_rng(n).random((2, n // 2 * 2, n // 2 * 2, 1)) for n in (2, 4, 8, 9))
    loop = losses.Loop([t0, t1, t2], [jnp.asarray(sr)], np.array([True, False]), halve)
    half, quarter = halve(1, sr), halve(0, halve(1, sr))
    np.testing.assert_allclose(losses.primal(loop), [abs(sr - t2)[0].mean(), 0], 1e-5)
    paired = abs(half - t1)[0].mean() + abs(quarter - t0)[0].mean()
    np.testing.assert_allclose(losses.dual(loop), [paired, abs(quarter - t0)[1].mean()], 1e-5)


def test_a_one_channel_network_enlarges_each_colour_as_grey():
    model = Model.of(2, channels=1, blocks=1, width=8)
    predictor, lr = Predictor(file.Weights(model, start.fresh(model, 0, "bicubic"))), photo(9, 7)
    assert (predictor.upscale(lr)[..., 2] == predictor.upscale(lr[..., 2])).all()
    assert abs(predictor.upscale(lr).mean() - lr.mean()) < 3


def test_float32_is_float32_on_every_device(attention):
    """Unasked, a TPU multiplies it as bfloat16."""
    paper = file.load(FIXTURES / "vectors/x2_b2_f8/weights.safetensors")
    for weights in (attention, paper):
        model = dataclasses.replace(weights.model, scan=True)
        gradient = jax.grad(lambda p, m=model: m.enlarge(p, jnp.zeros((1, 8, 8, 3)))[-1].sum())
        with convolution.plain_only():
            text = (
                jax.jit(gradient).trace(weights.params["primal"]).lower(lowering_platforms=("tpu",)).as_text()
            )
        products = [line for line in text.splitlines() if "convolution(" in line or "dot_general" in line]
        assert len(products) > 10 and all("HIGHEST" in line for line in products)
