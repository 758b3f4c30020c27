import dataclasses
import functools

import jax
import numpy as np
import pytest
from helpers import FIXTURES, difference, photo, relative

from drn_jax import config as config_lib
from drn_jax.data.batches import Batch
from drn_jax.imaging import resize, scores
from drn_jax.inference.predictor import Predictor
from drn_jax.training import growth, losses, optimizers, step
from drn_jax.training import terms as terms_lib
from drn_jax.weights import file, lookup


def _flat(tree):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(jax.device_get(tree))])


@pytest.fixture(scope="module")
def setup():
    weights = file.load(FIXTURES / "vectors/x4_b2_f4/weights.safetensors")
    config = config_lib.defaults()
    config.optimizer.schedule_steps = 10
    rng = np.random.default_rng(0)
    pyramid = tuple(rng.integers(256, size=(4, side, side, 3), dtype=np.uint8) for side in (4, 8, 16))
    return step.Recipe.from_config(config, weights.model), weights.params, Batch(pyramid, np.arange(4) > 0)


def test_masked_targets_and_accumulation_change_no_gradient(setup):
    recipe, params, batch = setup
    gradients = jax.jit(functools.partial(step.gradients, recipe, key=jax.random.key(0)))
    wanted = _flat(gradients(params, batch))

    def spoiled(example):
        targets = [
            np.where(np.arange(4)[:, None, None, None] == example, 255 - x, x) for x in batch.pyramid[1:]
        ]
        return _flat(gradients(params, batch._replace(pyramid=(batch.pyramid[0], *targets))))

    assert (spoiled(0) == wanted).all()
    assert (spoiled(1) != wanted).any()
    in_parts = jax.jit(
        functools.partial(step.gradients, dataclasses.replace(recipe, accumulate=2), key=jax.random.key(0))
    )
    assert relative(_flat(in_parts(params, batch)), wanted) < 1e-5


@pytest.mark.parametrize("remat", [False, True])
def test_a_bfloat16_step_follows_float32s(setup, remat):
    recipe, params, _ = setup
    crops = [photo(32, 32, 50 * i) for i in range(4)]
    batch = Batch(tuple(np.stack([resize.shrink(x, n) for x in crops]) for n in (4, 2, 1)), np.arange(4) > 0)

    def stepped(**model):
        ours = dataclasses.replace(recipe, model=dataclasses.replace(recipe.model, **model))
        train_step, state, seen = (
            jax.jit(functools.partial(step.train_step, ours)),
            step.new_state(ours, params),
            [],
        )
        for _ in range(3):
            state, terms = train_step(state, batch)
            seen.append(float(terms["loss"]))
        assert state.guard.accepted == 3 and {x.dtype.name for x in jax.tree.leaves(state.params)} == {
            "float32"
        }
        return seen, _flat(state.optimizer["primal"][0].mu)

    (wanted, gradient), (seen, rounded) = stepped(), stepped(dtype=jax.numpy.bfloat16, remat=remat)
    assert seen[0] > seen[1] > seen[2] and seen == pytest.approx(wanted, rel=2**-8)
    assert 1e-5 < relative(rounded, gradient) < 2**-5


def test_the_unpaired_dual_term(setup):
    recipe, params, batch = setup
    model, lr = recipe.model, batch.pyramid[0].astype(np.float32)

    @jax.jit
    def both(params):
        s, d = model.enlarge(params["primal"], lr), functools.partial(model.shrink, params["duals"])
        first = abs(d(0, s[1]) - lr).mean()
        wanted = {
            "loop": abs(d(0, d(1, s[2])) - lr).mean(),
            "first": first,
            "stages": first + abs(d(1, s[2]) - s[1]).mean(),
        }
        loop = losses.Loop([level * 1.0 for level in batch.pyramid], s, np.zeros(4, bool), d)
        return {
            name: terms_lib.weighted(loop._replace(reading=name), recipe.terms, recipe.weights)
            for name in wanted
        }, wanted

    ours, wanted = jax.device_get(both(params))
    for name, dual in wanted.items():
        assert ours[name] == pytest.approx(
            {"primal_loss": 0, "dual_loss": float(dual), "loss": 0.1 * dual}, rel=1e-5
        )


def test_the_papers_schedule():
    settings = config_lib.defaults().optimizer
    settings.schedule_steps = 1000
    rates = [optimizers.schedule(settings)(i) for i in (0, 500, 1000, 5000)]
    np.testing.assert_allclose(rates, [1e-4, (1e-4 + 1e-7) / 2, 1e-7, 1e-7], rtol=1e-4)


def test_a_grown_network_starts_as_the_old_one_doubled():
    small, hr = lookup.load("x4"), photo(256, 256, top=0, left=100)
    lr = resize.shrink(hr, 8)
    grown = Predictor(growth.grow(small, 8, 0)).upscale(lr)
    doubled = resize.enlarge(Predictor(small).upscale(lr), 2)
    assert scores.psnr(grown, doubled, 8) > 38
    assert difference(grown, doubled) < difference(grown, resize.enlarge(lr, 8))
