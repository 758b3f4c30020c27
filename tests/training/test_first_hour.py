"""What real hardware would bring out: memory, precision, folders that are not shared, and fast steps."""

import types

import jax
import jax.numpy as jnp
import pytest
from flax import linen as nn
from helpers import ROOT, TINY, finish, flags, free_port, python, train_command

import drn_jax
from drn_jax import runtime
from drn_jax.data import selection
from drn_jax.errors import UserError
from drn_jax.inference import windows
from drn_jax.kernels import convolution
from drn_jax.models.layers import Conv
from drn_jax.models.model import Model
from drn_jax.training import experiment, mesh, pacing, plan


class Hungry(nn.Module):
    """Its memory is in no convolution, so only the compiler can count it."""

    @nn.compact
    def __call__(self, lr):
        x = lr[..., None] * self.param("gains", nn.initializers.normal(), (256,))
        x = jnp.sort(x, axis=-1).mean(axis=-1)
        return (x + Conv(3)(lr) + nn.Dense(3)(lr)).repeat(2, 1).repeat(2, 2)


def _plans(*overrides):
    config = drn_jax.load_config("x4", [*flags({"model.scale": 2, "batch_size": 4, "crop": 32}), *overrides])
    config.model.network = Hungry
    resolved = experiment.resolve(config, "nowhere")
    return plan.options(resolved.config, resolved.model)


def test_the_compilers_count_chooses_the_split(monkeypatch):
    monkeypatch.setitem(plan._ROOM, "cpu", 1.0)
    monkeypatch.setitem(plan._ROOM, "accelerator", 1.0)
    plans = _plans()
    assert [one.recipe.accumulate for one in plans] == [1, 2, 4]
    assert plans[0].memory > plans[1].memory > plans[2].memory > 10 * plan._least_memory(plans[0])
    assert [plan.fitting(plans, one.memory) for one in plans] == plans
    assert plan.fitting(plans, plans[0].memory - 1) is plans[1]
    with pytest.raises(UserError, match="Lower --config.crop"):
        plan.fitting(plans, plans[2].memory - 1)


def test_recomputing_comes_last():
    resolved = experiment.resolve(drn_jax.load_config("x4", flags(TINY)), "nowhere")
    ways = [
        (one.recipe.accumulate, one.recipe.model.remat)
        for one in plan.options(resolved.config, resolved.model)
    ]
    assert ways == [(1, False), (2, False), (4, False), (4, True)]


def _exhausted(*_, **__):
    raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm.")


def test_a_step_that_cannot_fit_is_refused_before_a_download(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(mesh, "jit_step", _exhausted)
    monkeypatch.delattr(selection, "choose")
    assert "Lower --config.crop" in cli(*train_command(tmp_path, "tfds:div2k"), status=1).err


def test_running_out_of_memory_names_the_remedy(cli, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(plan.Plan, "step", _exhausted)
    assert "--config.compute.accumulate=2" in cli(*train_command(tmp_path, photos), status=1).err


@pytest.mark.parametrize(
    ("platform", "capability", "wanted"),
    [
        ("gpu", "7.5", "float32"),
        ("gpu", "8.0", "bfloat16"),
        ("gpu", "12.0", "bfloat16"),
        ("tpu", "", "bfloat16"),
    ],
)
def test_auto_takes_bfloat16_only_where_device_and_network_have_it(platform, capability, wanted):
    device, compute = (
        types.SimpleNamespace(platform=platform, compute_capability=capability),
        drn_jax.load_config("x4").compute,
    )
    assert jnp.dtype(plan.computed(Model.of(4), compute, device).dtype) == wanted
    assert plan.computed(Model.of(2, Hungry), compute, device).dtype == jnp.float32


@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_only_when_it_is_allowed(allowed):
    one = _plans(f"--config.compute.tf32={allowed}")[0]
    with convolution.plain_only():
        text = (
            mesh.jit_step(one.recipe, one.mesh).lower(one.state_shapes, one.recipe.batch_shapes(4)).as_text()
        )
    products = [line for line in text.splitlines() if "convolution(" in line or "dot_general" in line]
    assert {"HIGHEST" in line for line in products} == {not allowed}
    assert ("float32, with TF32" in plan.describe_work(one, 1)) == allowed


def test_hosts_with_folders_of_their_own_are_refused_at_the_start(photos, tmp_path, monkeypatch):
    joined = [*train_command("run", photos), f"--coordinator=127.0.0.1:{free_port()}", "--hosts=2"]
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    homes = [tmp_path / name for name in "ab"]
    for home in homes:
        home.mkdir()
    outputs = finish(
        *(python("-m", "drn_jax.main", *joined, f"--host={i}", cwd=homes[i]) for i in range(2)), status=1
    )
    assert all("not the same folder on every host" in said and "Model:" not in said for said in outputs)


@pytest.mark.parametrize(("between", "cost"), [(0.5, 3.0), (19, 2.0), (38, 20.0), (3000, 20.0)])
def test_pauses_keep_to_their_share_at_any_speed(between, cost):
    now, taken = [0.0], 0
    budget = pacing.Budget(0.0125, lambda: now[0])
    for _ in range(20_000):
        now[0] += between
        if budget.spare >= 0:
            with budget.pause():
                now[0], taken = now[0] + cost, taken + 1
    assert (taken - 1) * cost <= 0.0125 * now[0]
    assert taken == 20_000 or taken * cost > 0.011 * now[0]


def test_no_write_follows_one_that_failed():
    background, written = pacing.Background(), []
    for work in (
        lambda: written.append(1),
        lambda: 1 / 0,
        lambda: written.append(2),
        lambda: written.append(3),
    ):
        background.submit(work)
    with pytest.raises(ZeroDivisionError):
        background.is_idle(None)
    assert written == [1]


def test_an_accelerator_compiles_few_programs_for_mixed_sizes(monkeypatch):
    def programs():
        chosen, seen = windows.Windows(), set()
        for size in jax.random.randint(jax.random.key(0), (200, 2), 100, 1000).tolist():
            window = tuple(size) if chosen.as_it_is(tuple(size)) else chosen.holding(tuple(size), 1e9)
            assert window[0] >= size[0] and window[1] >= size[1]
            seen.add(window)
        return len(seen)

    monkeypatch.setattr(runtime, "on_cpu", lambda: True)
    assert programs() > 15
    monkeypatch.setattr(runtime, "on_cpu", lambda: False)
    assert programs() <= 3


def test_the_allocator_is_left_alone_beside_an_accelerator(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    monkeypatch.delattr(runtime.ctypes, "CDLL")
    runtime.keep_freed_memory()
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(runtime.platform, "libc_ver", lambda: ("glibc", ""))
    with pytest.raises(AttributeError):
        runtime.keep_freed_memory()
