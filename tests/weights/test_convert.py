import json
import os

import jax
import numpy as np
import pytest
import safetensors.numpy
from helpers import FIXTURES, difference, photo

import drn_jax
from drn_jax.errors import UserError
from drn_jax.imaging import resize, scores
from drn_jax.kernels import convolution
from drn_jax.models.model import Model
from drn_jax.weights import file, lookup, official

VECTORS = FIXTURES / "vectors"
SMALL = VECTORS / "x4_b2_f4/weights.safetensors"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("name", ["x2_b2_f8", "x4_b2_f4", "x8_b1_f5"])
def test_official_files_go_both_ways_bit_for_bit(cli, torch, tmp_path, name):
    source, ours = VECTORS / name, tmp_path / "a.safetensors"
    cli("convert", source / "primal.pt", f"--dual_weights={source / 'dual.pt'}", f"--output={ours}")
    assert file.load(ours).digest() == file.load(source / "weights.safetensors").digest()
    cli("convert", ours, f"--output={tmp_path / 'a.pt'}")
    for old, new in (("primal.pt", "a.pt"), ("dual.pt", "a_dual.pt")):
        wanted = torch.load(source / old, weights_only=False)  # Or PyTorch refuses its old format.
        torch.testing.assert_close(torch.load(tmp_path / new), wanted, rtol=0, atol=0)


def test_official_files_load_strictly_and_run_no_code(torch, tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    state, path = torch.load(VECTORS / "x4_b2_f4/primal.pt", weights_only=False), tmp_path / "a.pt"
    torch.save({f"module.{name}": tensor for name, tensor in state.items()}, path)
    assert lookup.load(path, VECTORS / "x4_b2_f4/dual.pt").digest() == file.load(SMALL).digest()
    for content, message in (
        ({k: v for k, v in state.items() if k != "head.bias"}, "head.bias is missing"),
        (state | {"extra": torch.zeros(1)}, "extra is not part"),
        (state | {"head.bias": torch.zeros(9)}, "has shape"),
        ({"head.weight": Code()}, "would run code"),
    ):
        torch.save(content, path)
        with pytest.raises(UserError, match=message):
            lookup.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "sizes"), [("S4", (4, 30, 16)), ("L4", (4, 40, 20)), ("S8", (8, 30, 8)), ("L8", (8, 36, 10))]
)
def test_the_authors_duals_halve_a_picture(torch, shared, name, sizes):
    model = Model.of(sizes[0], blocks=sizes[1], width=sizes[2])
    duals = official.load_duals(shared / f"reference/official_duals/DRN{name}x_dual_model.pt", model)
    halved = jax.jit(lambda x: model.shrink(duals, 0, x))(photo()[None] * 1.0)[0]
    assert np.abs(halved - resize.shrink(photo(), 2))[2:-2, 2:-2].mean() < 4


@pytest.mark.parametrize("suffix", [".onnx", ".stablehlo"])
def test_one_export_runs_at_any_size(cli, tmp_path, suffix):
    cli("convert", "x4", f"--output={tmp_path / 'a'}{suffix}", *["--nhwc_255"] * (suffix == ".onnx"))
    data, weights = (tmp_path / f"a{suffix}").read_bytes(), lookup.load("x4")
    if suffix == ".onnx":
        pytest.importorskip("onnx").checker.check_model(data, full_check=True)
        session = pytest.importorskip("onnxruntime").InferenceSession(
            data, providers=["CPUExecutionProvider"]
        )
    for size in ((17, 23), (64, 48)):
        lr = photo(*size)[None].astype(np.float32)
        sr = (
            session.run(None, {"lr": lr})[0]
            if suffix == ".onnx"
            else jax.export.deserialize(bytearray(data)).call(lr)
        )
        with convolution.plain_only():
            wanted = jax.jit(lambda p, x: weights.model.enlarge(p, x)[-1])(weights.params["primal"], lr)
        assert difference(np.asarray(sr), wanted) < 0.01


def test_nothing_is_overwritten_unasked(cli, tmp_path):
    cli("convert", SMALL, f"--output={(path := tmp_path / 'a.safetensors')}")
    assert "Kept" in cli("convert", SMALL, f"--output={path}").err
    assert "--overwrite" in cli("convert", "x8", f"--output={path}", status=1).err
    assert "input" in cli("convert", path, f"--output={path}", "--float16", "--overwrite", status=1).err
    assert "not ×8" in cli("convert", path, "--scale=8", f"--output={tmp_path / 'b.onnx'}", status=1).err
    assert path.read_bytes() == SMALL.read_bytes()


def test_foreign_and_newer_files_are_named(tmp_path):
    for metadata, message in (
        (None, "not a drn-jax"),
        ({"drn_jax": json.dumps({"format_version": 99})}, "Upgrade"),
    ):
        safetensors.numpy.save_file({"a": np.zeros(1)}, tmp_path / "a.safetensors", metadata)
        with pytest.raises(UserError, match=message):
            lookup.load(tmp_path / "a.safetensors")


@pytest.mark.parametrize("name", lookup.SHIPPED)
def test_shipped_weights_have_duals_and_beat_bicubic(name):
    model, hr = drn_jax.load(name), photo(256, 256, top=0, left=100)
    assert len(lookup.load(name).params["duals"]) == model.model.stages
    lr = resize.shrink(hr, model.scale)
    assert (
        scores.psnr(model.upscale(lr), hr, model.scale)
        > scores.psnr(resize.enlarge(lr, model.scale), hr, model.scale) + 0.5
    )


def test_x4_s_is_the_papers_network_at_the_end_of_its_config():
    weights = lookup.load("x4-s")
    assert weights.model == Model.of(4, blocks=30, width=16)
    assert sum(x.size for x in jax.tree.leaves(weights.params["primal"])) == 4_804_065
    assert weights.notes["step"] == drn_jax.load_config("x4_s").steps
