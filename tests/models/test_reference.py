"""The networks and the step against values that the official PyTorch code computed in float64."""

import contextlib
import functools

import jax
import numpy as np
import pytest
from helpers import FIXTURES, difference, relative

from drn_jax import config as config_lib
from drn_jax.data.batches import Batch
from drn_jax.errors import UserError
from drn_jax.kernels import convolution
from drn_jax.models import cost
from drn_jax.models.model import Model, count
from drn_jax.training import step
from drn_jax.weights import file, official


@pytest.mark.parametrize(
    ("scale", "variant", "primal", "dual", "gmac"),
    [
        (4, "S", 4_804_065, 864, 109.9),
        (4, "L", 9_825_893, 1080, 224.8),
        (8, "S", 5_403_000, 432, 198.0),
        (8, "L", 10_004_018, 540, 366.5),
    ],
)
def test_sizes(scale, variant, primal, dual, gmac):
    sizes = config_lib.paper(scale, variant).model
    model = Model.of(sizes.scale, blocks=sizes.blocks, width=sizes.width)
    assert count(model.shapes["primal"]) == primal
    assert [count(one) for one in model.shapes["duals"].values()] == [dual] * model.stages
    each = cost.per_pixel(model)  # The reference also counts one addition for each bias.
    assert (each.multiply_adds + each.activations) * 96**2 / 1e9 == pytest.approx(gmac, abs=0.15)


@pytest.mark.parametrize(
    ("sizes", "word"),
    [((3, 1, 8), "scale"), ((4, 1, 3), "channel attention"), ((2, 1, 7), "channel attention")],
)
def test_impossible_sizes(sizes, word):
    with pytest.raises(UserError, match=word):
        Model.of(sizes[0], blocks=sizes[1], width=sizes[2])


@pytest.mark.parametrize(
    ("name", "fast"), [("x2_b2_f8", True), ("x4_b2_f4", True), ("x8_b1_f5", True), ("x4_b2_f4", False)]
)
def test_outputs_gradients_and_five_steps(name, fast):
    weights = file.load(FIXTURES / "vectors" / name / "weights.safetensors")
    expected, model = np.load(FIXTURES / "vectors" / name / "expected.npz"), weights.model
    pyramid = tuple(expected[f"pyramid/{i}"] for i in range(model.stages + 1))
    batch = Batch(pyramid, np.ones(len(pyramid[0]), bool))
    config = config_lib.defaults()
    config.optimizer.schedule_steps = config.steps
    recipe = step.Recipe.from_config(config, model)

    @jax.jit
    def everything(state):
        sr = model.enlarge(state.params["primal"], pyramid[0].astype(np.float32))
        shrunk = [model.shrink(state.params["duals"], i, sr[i + 1]) for i in range(model.stages)]
        return (
            sr,
            shrunk,
            step.gradients(recipe, state.params, batch, jax.random.key(0))[0],
            *step.train_step(recipe, state, batch),
        )

    state, runs = jax.jit(functools.partial(step.new_state, recipe))(weights.params), []
    with contextlib.nullcontext() if fast else convolution.plain_only():
        for _ in range(5):
            runs.append(everything(state))
            state = runs[-1][3]

    sr, shrunk, grads = jax.device_get(runs[0][:3])
    for key, images in (("primal_output", sr), ("dual_output", shrunk)):
        for i, image in enumerate(images):
            assert difference(image, expected[f"{key}/{i}"]) < 0.01
    networks = {"primal": grads["primal"]} | {f"dual{i}": g for i, g in grads["duals"].items()}
    ours = {f"{n}/{k}": v for n, g in networks.items() for k, v in official.to_state_dict(g, model).items()}
    assert {f"grad_norm/{key}" for key in ours} == {key for key in expected if key.startswith("grad_norm/")}
    for key, grad in ours.items():
        assert np.linalg.norm(grad) == pytest.approx(expected[f"grad_norm/{key}"], rel=1e-4), key
        if f"grad/{key}" in expected and expected[f"grad_norm/{key}"]:
            assert relative(grad, expected[f"grad/{key}"]) < 1e-4, key
    losses = [[run[4][name] for name in ("primal_loss", "dual_loss", "loss")] for run in runs]
    np.testing.assert_allclose(losses, expected["losses"], rtol=1e-5)
