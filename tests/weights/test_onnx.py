"""ONNX as its hosts take it: [N, C, H, W] from 0 to 1, and often in float16."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from helpers import difference, photo
from jax import lax

import drn_jax
from drn_jax.errors import UserError
from drn_jax.models import layers
from drn_jax.models.model import Model
from drn_jax.weights import file, lookup

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
RNG = np.random.default_rng(0)
KERNEL, MATRIX = RNG.normal(0, 0.2, (3, 3, 3, 3)).astype("f4"), RNG.normal(0, 0.5, (3, 3)).astype("f4")


def _run(model, lr):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, {"lr": lr})[0]


def _as_a_host(model, lr, dtype=np.float32):
    """Takes and gives [N, H, W, C] from 0 to 255."""
    return 255.0 * _run(model, (lr.transpose(0, 3, 1, 2) / 255).astype(dtype)).astype("f4").transpose(
        0, 2, 3, 1
    )


def _rounding(model):
    """With each weight and each result rounded to float16, which ONNX Runtime on a CPU would skip."""
    model, kinds = onnx.shape_inference.infer_shapes(model), onnx.TensorProto
    floats = {one.name for one in model.graph.value_info if one.type.tensor_type.elem_type == kinds.FLOAT}
    for weight in (one for one in model.graph.initializer if one.data_type == kinds.FLOAT):
        rounded = onnx.numpy_helper.to_array(weight).astype(np.float16).astype(np.float32)
        weight.CopyFrom(onnx.numpy_helper.from_array(rounded, weight.name))
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if (name := node.output[0]) in floats:
            node.output[0] = f"{name}_32"
            nodes.append(onnx.helper.make_node("Cast", [f"{name}_32"], [f"{name}_16"], to=kinds.FLOAT16))
            nodes.append(onnx.helper.make_node("Cast", [f"{name}_16"], [name], to=kinds.FLOAT))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def _translated(function):
    from drn_jax.weights import onnx_graph

    lr = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.float32)
    onnx.checker.check_model(model := onnx_graph.translate(jax.make_jaxpr(function)(lr)), full_check=True)
    return model


def _conv(x, kernel=KERNEL, **options):
    return lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"), **options
    )


def _in_cells(function, side):
    """Pads to whole cells by repeating the edge, and cuts the result."""

    def padded(x):
        y = x
        for axis in (1, 2):
            y = y.take(jnp.arange((x.shape[axis] + side - 1) // side * side), axis, mode="clip")
        return lax.pad(function(y), 0.0, [(0, a - b, 0) for a, b in zip(x.shape, y.shape, strict=True)])

    return padded


def _cells(x, side):
    n, height, width, channels = x.shape
    return x.reshape(n, height // side, side, width // side, side, channels)


def _unshuffled(x):
    cells = _cells(x, 2).transpose(0, 1, 3, 2, 4, 5)
    return cells.reshape(*cells.shape[:3], 12)


def _blurred(x):
    kernel = np.ones((5, 5, 1, 3), np.float32)
    return _conv(x, kernel, feature_group_count=3) / _conv(jnp.ones_like(x), kernel, feature_group_count=3)


PARTS = {
    "shuffles": _in_cells(lambda x: layers.pixel_shuffle(_unshuffled(_conv(x))), 2),
    "cell means": _in_cells(lambda x: x - _cells(x, 4).mean((2, 4)).repeat(4, 1).repeat(4, 2), 4),
    "pooling": lambda x: nn.avg_pool(x, (3, 3), padding="SAME"),
    "pixel gates": lambda x: x * nn.sigmoid(_conv(x - 114) / 50) * 2,
    "picture gates": lambda x: x * nn.sigmoid(layers.spatial_mean(x) @ MATRIX / 100),
    "variance": lambda x: (x - x.mean()) * lax.rsqrt(x.var((1, 2), keepdims=True) + 1) * 30,
    "blur": _blurred,
    "matrices": lambda x: jnp.einsum("nhwc,nhvc,cd->nhwd", x / 99, x[:, :, :1] / 9, MATRIX) @ MATRIX,
    "borders": lambda x: jnp.pad(x[:, ::-1], 1, constant_values=9)[..., 1:4][1:-1],
    "activations": lambda x: jnp.clip(nn.leaky_relu(x - 99) + nn.gelu(x / 50) + nn.relu(x - 200), -1, 90),
    "bicubic": lambda x: layers.bicubic(x, 3),
}


@pytest.mark.parametrize("name", PARTS)
def test_parts_of_networks_agree_with_jax_and_hold_in_float16(name):
    model = _translated(PARTS[name])
    for lr in (np.stack([photo(17, 23), photo(17, 23, top=200)]), photo(8, 12)[None]):
        assert difference(_as_a_host(model, lr), PARTS[name](jnp.asarray(lr, "f4"))) < 0.001
    bright = 255 - photo(300, 300)[None] // 2
    assert difference(_as_a_host(_rounding(model), bright), PARTS[name](jnp.asarray(bright, "f4"))) < 1


def test_the_rounding_in_these_tests_does_overflow():
    model = _translated(lambda x: x * nn.sigmoid(x.mean()) + x.sum() * np.float32([0, 0, 0]))
    white = np.full((1, 300, 300, 3), 255)
    assert np.isfinite(_as_a_host(model, white)).all() and np.isnan(_as_a_host(_rounding(model), white)).all()


def test_convolutions_have_no_transposes_between_them():
    model = _translated(lambda x: _conv(nn.relu(_conv(x) + 1) @ MATRIX) * PARTS["picture gates"](x) / 255 + x)
    assert "Transpose" not in {node.op_type for node in model.graph.node}


def test_what_has_no_translation_is_named():
    with pytest.raises(UserError, match="`cumsum`"):
        _translated(lambda x: x.cumsum(1))


@pytest.mark.parametrize("name", ["x4", "x4-s", "x2-real", "x4-real", "x8-real"])
def test_shipped_weights_as_hosts_run_them(cli, tmp_path, name):
    from onnxruntime.transformers import float16

    cli("convert", name, f"--output={tmp_path / 'a.onnx'}")
    onnx.checker.check_model(model := onnx.load(tmp_path / "a.onnx"), full_check=True)
    counts = collections.Counter(node.op_type for node in model.graph.node)
    polish = 10 if name == "x8-real" else 0  # Another bicubic takes five, and so do its changes of cell.
    assert counts["Transpose"] <= 12 + polish < counts["Conv"]
    lr = photo(17, 23)[None]
    assert difference(_as_a_host(model, lr), wanted := np.asarray(drn_jax.load(name)(lr))) < 0.01
    halved = float16.convert_float_to_float16(onnx.load(tmp_path / "a.onnx"))
    assert difference(_as_a_host(halved, lr, np.float16), wanted) < 1
    if lookup.load(name).model.scale >= 4:  # More pixels than float16 can count, near white.
        bright = 255 - photo(260, 260)[None] // 3
        error = _as_a_host(_rounding(model), bright) - _as_a_host(model, bright)
        assert np.sqrt(np.mean(error**2)) < 12**-0.5 and np.abs(error).max() < 3  # The first is 8 bits' own.


@pytest.mark.parametrize("scale, widths", [(2, (8, 12)), (3, (8, 12, 12)), (4, (8,)), (5, (8,))])
def test_swift_at_any_scale_and_size(cli, tmp_path, scale, widths):
    model = Model.of(scale, "swift", widths=widths, depths=(1,) * len(widths))
    params = jax.tree.map(lambda like: RNG.normal(0, 0.1, like.shape).astype("f4"), model.shapes)
    for kernel in jax.tree.leaves(params["primal"].get("polish")):
        kernel /= 2  # Its layers have four times the inputs, and should amplify no more than the others.
    file.save(path := tmp_path / "a.safetensors", file.Weights(model, params, {}))
    cli("convert", path, f"--output={tmp_path / 'a.onnx'}")
    onnx.checker.check_model(exported := onnx.load(tmp_path / "a.onnx"), full_check=True)
    for lr in (photo(17, 22)[None], photo(1, 3)[None]):
        assert difference(_as_a_host(exported, lr), np.asarray(drn_jax.load(path)(lr))) < 0.01
    bright = 255 - photo(260, 260)[None] // 3
    assert difference(_as_a_host(_rounding(exported), bright), _as_a_host(exported, bright)) < 1
