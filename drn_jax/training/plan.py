"""Fits a run to the machine, by the compiler's count of memory, and says what it will cost."""

import dataclasses
import functools
import logging
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from clu import parameter_overview
from jax.sharding import Mesh
from ml_collections import ConfigDict

from drn_jax import runtime
from drn_jax.data.batches import Batch
from drn_jax.errors import UserError
from drn_jax.models import cost
from drn_jax.models.model import Model, count, path_name
from drn_jax.training import hosts, mesh, step

_log = logging.getLogger(__name__)
_ROOM = {
    "cpu": 0.4,
    "accelerator": 0.92,
}  # Of the memory. The rest is for batches, validation and the system.
OUT_OF_MEMORY = "Lower --config.crop or --config.batch_size, or use more devices"


@dataclasses.dataclass(frozen=True)
class Plan:
    recipe: step.Recipe
    mesh: Mesh
    batch_size: int
    _programs: dict[str, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def state_shapes(self) -> step.State:
        return jax.eval_shape(functools.partial(step.new_state, self.recipe), self.recipe.model.shapes)

    def compiled(self, dtype: str = "uint8") -> Any:
        """The step, for batches of this type."""
        if dtype not in self._programs:
            batch = self.recipe.batch_shapes(self.batch_size, dtype)
            self._programs[dtype] = (
                mesh.jit_step(self.recipe, self.mesh).lower(self.state_shapes, batch).compile()
            )
        return self._programs[dtype]

    def step(self, state: step.State, batch: Batch) -> tuple[step.State, step.Losses]:
        return self.compiled(batch.pyramid[0].dtype.name)(state, batch)

    @functools.cached_property
    def memory(self) -> float:
        """Bytes on each device. Infinite if the compiler itself finds that they are too many."""
        try:
            used = self.compiled().memory_analysis()
        except jax.errors.JaxRuntimeError as error:
            if runtime.is_out_of_memory(error):
                return math.inf
            raise
        held = used.temp_size_in_bytes + used.argument_size_in_bytes + used.output_size_in_bytes
        return held - used.alias_size_in_bytes


def computed(model: Model, compute: ConfigDict, device: Any = None) -> Model:
    """The model as `config.compute` has it run, as far as its network can."""
    asked = {
        "dtype": runtime.compute_dtype(compute.dtype, device),
        "remat": compute.remat,
        "scan": compute.scan,
    }
    for name in ("dtype", "remat", "scan"):
        if not model.heeds(name) and compute[name] not in ("auto", "float32", False):
            _log.warning("compute.%s has no effect, since the network has no field of that name.", name)
    heeded = {name: value for name, value in asked.items() if model.heeds(name)}
    return dataclasses.replace(model, **heeded, precision="tensorfloat32" if compute.tf32 else "highest")


def _options(recipe: step.Recipe, examples: int, parts: int) -> Iterator[step.Recipe]:
    """Fastest first. Splitting the batch costs no arithmetic, so recomputing comes last."""
    if parts and examples % parts:
        raise UserError(f"--config.compute.accumulate must divide the {examples} examples of each device.")
    splits = [parts] if parts else [n for n in range(1, examples + 1) if examples % n == 0]
    yield from (dataclasses.replace(recipe, accumulate=n) for n in splits)
    if recipe.model.heeds("remat") and not recipe.model.remat:
        yield dataclasses.replace(
            recipe, model=dataclasses.replace(recipe.model, remat=True), accumulate=splits[-1]
        )


def options(config: ConfigDict, model: Model, devices: Mesh | None = None) -> list[Plan]:
    """The ways to run a step on this machine, or on these `devices`. Nothing is compiled yet."""
    if devices is None:
        side = config.crop // model.scale
        devices = mesh.create(
            mesh.shape(jax.device_count(), config.batch_size, side, config.compute.row_shards)
        )
    recipe = step.Recipe.from_config(config, computed(model, config.compute, devices.devices.flat[0]))
    examples = config.batch_size // devices.devices.shape[0]
    return [
        Plan(one, devices, config.batch_size) for one in _options(recipe, examples, config.compute.accumulate)
    ]


def _least_memory(plan: Plan) -> float:
    """A step keeps about each activation once. This only saves compiling what is far too large."""
    model, recipe = plan.recipe.model, plan.recipe
    pixels = plan.batch_size * (recipe.crop // model.scale) ** 2 / plan.mesh.size / recipe.accumulate
    return 0 if model.remat else pixels * cost.per_pixel(model).activations * jnp.dtype(model.dtype).itemsize


def fitting(plans: list[Plan], memory: int | None = None) -> Plan:
    """The first that fits in the `memory` of a device, which by default is this machine's."""
    memory = memory or 2**20 * int(hosts.least(np.array(runtime.device_memory() // 2**20)))
    room = memory * _ROOM["cpu" if runtime.on_cpu() else "accelerator"]
    for plan in plans[:-1]:
        if _least_memory(plan) <= room:
            if plan.memory <= room:
                return plan
            _log.info("A batch in %d part(s) does not fit. Compiling the next way.", plan.recipe.accumulate)
    if plans[-1].memory > memory:
        raise UserError(
            f"A step in {plans[-1].recipe.accumulate} part(s) needs more than the {memory / 2**30:.1f} GiB "
            f"that a device has. {OUT_OF_MEMORY}."
        )
    return plans[-1]


def _duration(seconds: float) -> str:
    units = (("years", 31_557_600), ("days", 86_400), ("hours", 3600), ("minutes", 60))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{seconds / size:.0f} {name}"


def operations(plan: Plan) -> float:
    """In one step of the plain P: forward, and twice that backward."""
    model = plan.recipe.model
    return (
        3 * 2 * cost.per_pixel(model).multiply_adds * (plan.recipe.crop // model.scale) ** 2 * plan.batch_size
    )


def describe_work(plan: Plan, steps: int) -> str:
    """What is known before compiling."""
    model, (examples, rows) = plan.recipe.model, plan.mesh.devices.shape
    rate, name = (0.3e12, "a small CPU's 0.3") if runtime.on_cpu() else (1e14, "a large accelerator's 100")
    seconds = operations(plan) * steps / rate / (1 if runtime.on_cpu() else plan.mesh.size)
    return (
        f"Model:  {model}; {count(model.shapes['primal']):,} parameters in P, "
        f"{count(model.shapes['duals']):,} in the duals\n"
        f"Mesh:   {examples} (batch) × {rows} (rows) of {jax.devices()[0].device_kind} on {hosts.count()} "
        f"host(s), in {jnp.dtype(model.dtype).name}{', with TF32' * (model.precision != 'highest')}\n"
        f"Cost:   {steps:,} steps of {operations(plan) / 1e12:.3g} TFLOP; roughly {_duration(seconds)} at "
        f"{name} TFLOP/s"
    )


def describe_memory(plan: Plan) -> str:
    recipe = plan.recipe
    return (
        f"Batch:  {plan.batch_size} crops of {recipe.crop}×{recipe.crop} in {recipe.accumulate} part(s)"
        f"{', recomputing blocks' * recipe.model.remat}; {plan.memory / 2**30:.2f} GiB a device, as compiled"
    )


def dry_run(config: ConfigDict, model: Model) -> str:
    """The parameters and the plan."""
    plan = fitting(options(config, model))
    shapes = {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(model.shapes)}
    table = parameter_overview.get_parameter_overview(shapes, include_stats=False)
    return "\n".join([table, describe_work(plan, config.steps), describe_memory(plan)])
