"""Run by test_devices.py in a process with eight virtual devices."""

import dataclasses
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath
from jax.sharding import AbstractMesh, AxisType, Mesh

from drn_jax import config as config_lib
from drn_jax import runtime
from drn_jax.data.batches import Batch
from drn_jax.errors import UserError
from drn_jax.models.model import Model
from drn_jax.training import mesh, plan, start, step
from drn_jax.training.workdir import checkpoints

runtime.cache_compilations()
config = config_lib.defaults()
config.optimizer.schedule_steps = 10
recipe = step.Recipe.from_config(config, Model.of(4, blocks=1, width=4))
rng = np.random.default_rng(0)
batch = Batch(
    tuple(rng.integers(256, size=(8, n, n, 3), dtype=np.uint8) for n in (8, 16, 32)), np.arange(8) > 2
)
state = jax.device_get(step.new_state(recipe, start.fresh(recipe.model, 0, "pytorch")))


def run(devices):
    """The losses, and Adam's first moments, which are the gradients."""
    compiled = mesh.jit_step(recipe, devices).lower(state, batch).compile()
    after, losses = jax.device_get(compiled(mesh.replicate(state, devices), batch))
    moments = jax.tree.leaves([chain[0].mu for chain in after.optimizer.values()])
    return [*losses.values(), *moments], compiled.as_text()


alone, _ = run(Mesh(np.array([jax.devices()[:1]]), mesh.AXES))
for shape in ((8, 1), (2, 4)):
    together, program = run(mesh.create(shape))
    for ours, wanted in zip(together, alone, strict=True):
        assert np.linalg.norm(ours - wanted) <= 1e-4 * np.linalg.norm(wanted), shape
    assert "all-reduce" in program
    if shape == (8, 1):
        assert not any(name in program for name in ("all-gather", "all-to-all", "collective-permute"))

with pytest.raises(UserError, match="multiple of 8"):
    config.batch_size = 12
    plan.options(config, recipe.model)

large = step.Recipe.from_config(
    config, dataclasses.replace(Model.of(4, blocks=40, width=20), dtype=jnp.bfloat16)
)
pod = AbstractMesh(mesh.shape(256, 32, 96), mesh.AXES, axis_types=(AxisType.Auto,) * 2)
traced = mesh.jit_step(large, pod).trace(plan.Plan(large, pod, 32).state_shapes, large.batch_shapes(32))
text = traced.lower(lowering_platforms=("tpu",)).as_text()
assert "num_partitions = 256" in text and "bf16" in text and "drn_forward" not in text

compiled = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
with tempfile.TemporaryDirectory() as folder:
    spread, saved = mesh.replicate(state, mesh.create((8, 1))), checkpoints.Checkpoints(epath.Path(folder))
    saved.saver(1, spread)()
    assert not [event for event in compiled if event.startswith("/jax/core/compile/")]
    assert jax.tree.all(jax.tree.map(np.array_equal, saved.restore(state), state))
