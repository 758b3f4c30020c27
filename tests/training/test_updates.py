"""What one step does to each network, against the arithmetic written out."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn

import drn_jax
from drn_jax import config as config_lib
from drn_jax.data.batches import Batch
from drn_jax.errors import UserError
from drn_jax.imaging import resize
from drn_jax.training import experiment, optimizers, start, step

RNG = np.random.default_rng(0)
BATCH = Batch(tuple(RNG.integers(256, size=(4, n, n, 3), dtype=np.uint8) for n in (4, 8)), np.ones(4, bool))


class Net(nn.Module):
    @nn.compact
    def __call__(self, lr):
        x = nn.Dense(8, name="squeeze")(nn.Dense(8, name="head")(lr / 255))
        return (lr + nn.Dense(3, name="tail")(x)).repeat(2, 1).repeat(2, 2)


class Critic(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(nn.BatchNorm(False, momentum=0.5)(x)[:, 0, 0])[:, 0]


def _steps(count=1, **settings):
    """The recipe, the states and the losses, under plain descent at a rate of 0.01."""
    config = drn_jax.load_config("x4")
    config.model.network, config.model.scale, config.crop = Net, 2, 8
    config.optimizer.name, config.optimizer.learning_rate = optax.sgd, 0.01
    for name, value in settings.items():
        config_lib.assign(config, name.replace("__", "."), value)
    resolved = experiment.resolve(config, "nowhere")
    recipe = step.Recipe.from_config(resolved.config, resolved.model)
    states, seen = [jax.jit(functools.partial(step.new_state, recipe))(start.fresh(recipe.model, 0, ""))], []
    train_step = jax.jit(functools.partial(step.train_step, recipe))
    for _ in range(count):
        state, values = train_step(states[-1], BATCH)
        states, seen = [*states, state], [*seen, values]
    return recipe, *jax.device_get((states, seen))


def _flat(tree):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)])


def test_the_moving_average():
    _, states, _ = _steps(14, optimizer__ema=0.5)
    mean = _flat(states[0].params)
    for i, state in enumerate(states[1:], 1):
        decay = min(0.5, i / (i + 10))
        mean = decay * mean + (1 - decay) * _flat(state.params)
        np.testing.assert_allclose(_flat(state.ema), mean, atol=1e-6)
    assert np.abs(mean - _flat(states[-1].params)).max() > 1e-3


def test_clipping_is_by_the_norm_over_p_and_d():
    moves = [
        np.diff([_flat(s.params) for s in _steps(optimizer__clip=clip)[1]], axis=0) for clip in (0, 0.5, 1e6)
    ]
    assert np.linalg.norm(moves[0]) > 0.01 and (moves[0] == moves[2]).all()
    np.testing.assert_allclose(moves[1], moves[0] * 0.005 / np.linalg.norm(moves[0]), atol=1e-6)


def test_adamw_decays_all_but_what_is_frozen():
    common = {"optimizer__freeze": "^head|duals/0/conv1", "optimizer__ema": 0.3}
    (first, plain), (_, decayed) = (
        _steps(optimizer__name=name, optimizer__weight_decay=decay, **common)[1]
        for name, decay in (("adam", 0), ("adamw", 2))
    )
    for group, name, rate in (("primal", "head", 0), ("primal", "tail", 0.02)):
        old, a, b = (state.params[group][name]["kernel"] for state in (first, plain, decayed))
        np.testing.assert_allclose(a - b, rate * old, atol=1e-6)
        assert (old == b).all() == (old == decayed.ema[group][name]["kernel"]).all() == (not rate)
    kept = jax.tree.map(np.array_equal, first.params["duals"]["0"], decayed.params["duals"]["0"])
    assert kept == {"conv1": {"kernel": True}, "conv2": {"kernel": False}}
    for pattern, count in (("stage0", "no"), ("kernel|bias", "every")):
        with pytest.raises(UserError, match=f"matches {count} parameter"):
            _steps(optimizer__freeze=pattern)


def test_only_the_papers_network_keeps_its_small_layers_from_muon():
    def taken(network):
        config = drn_jax.load_config("x4_fast")
        config.model.network = network
        resolved = experiment.resolve(config, "nowhere")
        matrix = functools.partial(optimizers._matrix, adams=resolved.config.optimizer.adam_layers)
        leaves = jax.tree.leaves_with_path(resolved.model.shapes["primal"])
        return {path[-2].key for path, leaf in leaves if matrix(path, leaf)}

    assert taken("drn") == {"conv1", "conv2", "expand"} and taken(Net) == {"squeeze"}


@pytest.mark.parametrize(
    "term", [lambda loop: loop.paired * -1e3, lambda loop: -(loop.sr[-1] ** 2).mean() / 100]
)
def test_a_loss_below_zero_trains(term):
    _, states, seen = _steps(15, loss__terms={"low": term}, loss__low_weight=1.0)
    assert max(values["loss"] for values in seen) < 0
    assert states[-1].guard.accepted == 15 and states[-1].guard.trouble(1) is None


def test_a_term_of_the_wrong_shape_is_named():
    with pytest.raises(UserError, match=r"wide gives the shape \(4, 8, 8, 3\)"):
        _steps(loss__terms={"wide": lambda loop: loop.sr[-1]}, loss__wide_weight=1.0)


def test_each_network_descends_its_own_loss():
    def fooling(loop, critic):
        return critic(loop.sr[-1]) ** 2

    def judging(loop, critic):
        return (critic(loop.sr[-1]) - 3) ** 2 + loop.shrink(0, loop.hr).mean()

    settings = {"loss__primal_weight": 0.0, "loss__dual_weight": 0.0, "loss__c_weight": 2.0}
    critic = drn_jax.Term(fooling, Critic(), objective=judging, optimizer=optax.sgd(0.1))
    _, (old, new), _ = _steps(loss__terms={"c": critic}, **settings)

    def verdict(primal, params):
        sr = Net().apply({"params": primal}, BATCH.pyramid[0] * 1.0)
        return Critic().apply(old.terms["c"] | {"params": params}, sr, mutable=["batch_stats"])

    both = old.params["primal"], old.terms["c"]["params"]
    ours = jax.jit(jax.grad(lambda *a: 2 * jnp.mean(verdict(*a)[0] ** 2), 0))(*both)
    theirs = jax.jit(jax.grad(lambda *a: jnp.mean((verdict(*a)[0] - 3) ** 2), 1))(*both)
    np.testing.assert_allclose(_flat(new.params["primal"]), _flat(both[0]) - 0.01 * _flat(ours), atol=1e-6)
    np.testing.assert_allclose(
        _flat(new.terms["c"]["params"]), _flat(both[1]) - 0.1 * _flat(theirs), atol=1e-5
    )
    np.testing.assert_allclose(_flat(new.terms["c"]["batch_stats"]), _flat(verdict(*both)[1]), rtol=1e-5)
    assert (
        np.abs(_flat(ours)).max() > 1e-4 and (_flat(new.params["duals"]) == _flat(old.params["duals"])).all()
    )

    _, (_, frozen), _ = _steps(
        loss__terms={"c": drn_jax.Term(lambda loop, net: net(loop.sr[-1]).mean(), nn.Dense(2))}, **settings
    )
    _, (first,), _ = _steps(
        0, loss__terms={"c": drn_jax.Term(lambda loop, net: net(loop.sr[-1]).mean(), nn.Dense(2))}, **settings
    )
    assert (_flat(frozen.terms) == _flat(first.terms)).all() and (
        _flat(frozen.params) != _flat(first.params)
    ).any()


def _pool(x, factor):
    return x.reshape(len(x), x.shape[1] // factor, factor, -1, factor, x.shape[-1]).mean(axis=(2, 4))


def test_the_loss_for_a_loop_of_ones_own():
    lr, s1, sr, hr = (RNG.uniform(0, 255, (2, 2 * n, 3 * n, 5)) for n in (1, 2, 6, 6))
    t1 = resize.bicubic(hr[0], 4, 6)
    hr[1] = np.nan
    primal = abs(sr[0] - hr[0]).mean() + abs(s1[0] - t1).mean()
    dual = abs(_pool(sr, 3)[0] - t1).mean() + abs(_pool(s1, 2)[0] - lr[0]).mean()
    closed, paired = abs(_pool(sr, 6) - lr).mean(axis=(1, 2, 3)), np.array([True, False])
    duals = [functools.partial(_pool, factor=factor) for factor in (2, 3)]
    for shrink in (duals, lambda i, x: duals[i](x)):
        loss = functools.partial(
            drn_jax.dual_regression_loss, lr=lr, hr=hr, shrink=shrink, paired=paired, dual_weight=0.3
        )
        value, gradient = jax.jit(jax.value_and_grad(loss))([s1, sr])
        assert value == pytest.approx((primal + 0.3 * (dual + closed[1])) / 2, rel=1e-5)
        assert np.isfinite(_flat(gradient)).all()
    assert drn_jax.dual_regression_loss(sr, lr, None, lambda x: _pool(x, 6)) == pytest.approx(
        0.1 * closed.mean(), rel=1e-5
    )
    with pytest.raises(UserError, match="one shape"):
        drn_jax.dual_regression_loss(sr, lr, hr[:, 1:], duals)
