"""Fits a run to the machine and says what it will cost, before any data is touched."""

import dataclasses

import jax
import jax.numpy as jnp
from clu import parameter_overview
from ml_collections import ConfigDict

from drn_jax import runtime
from drn_jax.data.batches import Batch
from drn_jax.errors import UserError
from drn_jax.models import cost
from drn_jax.models.model import Model, count
from drn_jax.training import mesh, settings, step


@dataclasses.dataclass(frozen=True)
class Plan:
    recipe: step.Recipe
    mesh_shape: tuple[int, int]
    operations: float  # In one step of the plain network: forward, and twice that backward.
    memory: float  # Estimated bytes on each device.


def _memory(model: Model, pixels: float) -> float:
    """Bytes for a step on so many input pixels. XLA's own count is about 1.7 times the activations."""
    each = cost.per_pixel(model)
    activations = each.activations * (0.6 if model.remat else 2) + 2 * each.largest_activation
    state = 6 * 4 * count(model.shapes)  # Parameters, gradients, moments and updates.
    return pixels * activations * jnp.dtype(model.dtype).itemsize + state


def make(config: ConfigDict, devices: int | None = None, memory: int | None = None) -> Plan:
    """For this machine, unless `devices` and the `memory` of each are given."""
    compute = config.compute
    dtype = runtime.compute_dtype(compute.dtype)
    model = dataclasses.replace(settings.model(config), dtype=dtype, remat=compute.remat, scan=compute.scan)
    side = config.crop // model.scale
    shape = mesh.shape(devices or jax.device_count(), config.batch_size, side, compute.row_shards)
    examples = config.batch_size // shape[0]
    if compute.accumulate and examples % compute.accumulate:
        raise UserError(f"--config.compute.accumulate must divide the {examples} examples of each device.")

    room = (memory or runtime.device_memory()) * (0.4 if runtime.on_cpu() else 0.85)
    splits = (
        [compute.accumulate]
        if compute.accumulate
        else [n for n in range(1, examples + 1) if examples % n == 0]
    )
    # Splitting the batch costs no arithmetic, so recomputing comes last.
    options = [(model, n) for n in splits] + [(dataclasses.replace(model, remat=True), splits[-1])]
    for option, parts in options:
        needed = _memory(option, examples // parts * side**2 / shape[1])
        if needed <= room:
            break
    operations = 3 * 2 * cost.per_pixel(model).multiply_adds * side**2 * config.batch_size
    return Plan(step.Recipe.from_config(config, option, parts), shape, operations, needed)


def _duration(seconds: float) -> str:
    units = (("years", 31_557_600), ("days", 86_400), ("hours", 3600), ("minutes", 60))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{seconds / size:.0f} {name}"


def describe(plan: Plan, config: ConfigDict) -> str:
    model, total = plan.recipe.model, plan.operations * config.steps
    rate, name = (0.3e12, "a small CPU's 0.3") if runtime.on_cpu() else (1e14, "a large accelerator's 100")
    devices = 1 if runtime.on_cpu() else jax.device_count()
    return (
        f"Model:  {model}; {count(model.shapes['primal']):,} parameters in P, "
        f"{count(model.shapes['duals']):,} in the duals\n"
        f"Mesh:   {plan.mesh_shape[0]} (batch) × {plan.mesh_shape[1]} (rows) of "
        f"{jax.devices()[0].device_kind} on {jax.process_count()} host(s), in {jnp.dtype(model.dtype).name}\n"
        f"Batch:  {config.batch_size} crops of {config.crop}×{config.crop} in {plan.recipe.accumulate} "
        f"part(s){', recomputing blocks' * model.remat}; about {plan.memory / 2**30:.1f} GiB a device\n"
        f"Cost:   {config.steps:,} steps of {plan.operations / 1e12:.3g} TFLOP; roughly "
        f"{_duration(total / rate / devices)} at {name} TFLOP/s"
    )


def abstract_inputs(recipe: step.Recipe, batch_size: int, crop: int) -> tuple[step.State, Batch]:
    """The step's arguments as shapes alone."""
    sides = [crop >> i for i in reversed(range(recipe.model.stages + 1))]
    pyramid = tuple(
        jax.ShapeDtypeStruct((batch_size, side, side, recipe.model.channels), jnp.uint8) for side in sides
    )
    state = jax.eval_shape(lambda params: step.new_state(recipe, params), recipe.model.shapes)
    return state, Batch(pyramid, jax.ShapeDtypeStruct((batch_size,), bool))


def dry_run(plan: Plan, config: ConfigDict) -> str:
    """The parameters, the plan and the compiler's own count of memory."""
    inputs = abstract_inputs(plan.recipe, config.batch_size, config.crop)
    used = mesh.jit_step(plan.recipe, mesh.create(plan.mesh_shape)).lower(*inputs).compile().memory_analysis()
    table = parameter_overview.get_parameter_overview(plan.recipe.model.shapes, include_stats=False)
    memory = (used.temp_size_in_bytes + used.argument_size_in_bytes) / 2**30
    return f"{table}\n{describe(plan, config)}\nMemory: {memory:.2f} GiB a device, as compiled"
