"""Spreads a step over devices: examples along one axis of a mesh, rows of a crop along the other."""

import collections
import concurrent.futures
import contextlib
import functools
import os
from collections.abc import Callable, Generator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from drn_jax import runtime
from drn_jax.data import workers
from drn_jax.data.batches import Batch, Batches
from drn_jax.errors import UserError
from drn_jax.training import step

AXES = ("batch", "rows")
_MOST_WORKERS = 32
_WORKER_MEMORY = 100 * 2**20  # An interpreter with NumPy and SciPy.
_FEW_CROPS = 2000  # Are cut sooner than workers start.


def shape(devices: int, batch_size: int, lr_rows: int, row_shards: int = 0) -> tuple[int, int]:
    """How many devices lie along each axis."""
    rows = row_shards or (devices // batch_size if devices % batch_size == 0 else 1)
    if devices % rows or lr_rows % rows:
        raise UserError(
            f"{rows} devices cannot share one crop: that number must divide the {devices} devices and "
            f"the input's {lr_rows} rows. Change --config.batch_size, crop or compute.row_shards."
        )
    if batch_size % (devices // rows):
        raise UserError(
            f"{devices // rows} devices do not divide a batch of {batch_size}. Set --config.batch_size "
            f"to a multiple of {devices // rows}."
        )
    return devices // rows, rows


def create(sizes: tuple[int, int]) -> Mesh:
    """Follows a TPU's topology, so that neighbours in the mesh are neighbours on the wire."""
    types = (AxisType.Auto,) * 2  # Explicit axes, JAX's default, cannot follow the pixel shuffle's reshape.
    devices = jax.devices()
    # `make_mesh` refuses several slices, and each GPU host is one. The devices of a slice share crops.
    if len({getattr(device, "slice_index", 0) for device in devices}) > 1:
        grid = np.array(sorted(devices, key=lambda device: device.slice_index)).reshape(sizes)
        return Mesh(grid, AXES, axis_types=types)
    try:
        return jax.make_mesh(sizes, AXES, types, devices=devices)
    except NotImplementedError:  # As for 32 × 2 on a cube of 4 × 4 × 4 chips.
        grid = mesh_utils.create_device_mesh(sizes, devices, allow_split_physical_axes=True)
        return Mesh(grid, AXES, axis_types=types)


def replicated(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, P())


def batch_sharding(mesh: Mesh | AbstractMesh, levels: int) -> Batch:
    return Batch((NamedSharding(mesh, P(*AXES)),) * levels, NamedSharding(mesh, P("batch")))


def jit_step(recipe: step.Recipe, mesh: Mesh | AbstractMesh) -> Any:
    """`train_step` with the state on every device, updated in place, and the batch split."""
    return jax.jit(
        functools.partial(step.train_step, recipe),
        in_shardings=(replicated(mesh), batch_sharding(mesh, recipe.model.stages + 1)),
        out_shardings=replicated(mesh),
        donate_argnums=0,
    )


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Puts host arrays, which must be the same on every host, on every device."""
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(np.shape(x), replicated(mesh), lambda _: np.array(x)), tree
    )


def _held(size: int, mesh: Mesh) -> list[int]:
    """The places in a batch of the examples that this host's devices hold."""
    indices = batch_sharding(mesh, 0).paired.addressable_devices_indices_map((size,)).values()
    return sorted({place for index in indices for place in range(size)[index[0]]})


def load(
    batches: Batches, mesh: Mesh, at_step: int, cut: Callable[[int, Sequence[int]], Batch] | None = None
) -> Batch:
    """One global batch on the devices. This host cuts only its own examples, by `cut` if that is given."""
    places = _held(batches.size, mesh)

    def assemble(sharding: NamedSharding, local: np.ndarray) -> jax.Array:
        def part(index: Any) -> np.ndarray:
            examples = range(batches.size)[index[0]]
            first = places.index(examples[0])
            return local[first : first + len(examples), *index[1:]]

        return jax.make_array_from_callback((batches.size, *local.shape[1:]), sharding, part)

    return jax.tree.map(assemble, batch_sharding(mesh, len(batches.sides)), (cut or batches)(at_step, places))


def prefetch(make: Callable[[int], Batch], steps: range, threads: int = 1) -> Generator[Batch]:
    """`make(step)` for each step in order, a few steps ahead, on threads."""
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        pending: collections.deque = collections.deque()
        for i in steps:
            pending.append(pool.submit(make, i))
            if len(pending) > threads + 2:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def feed(batches: Batches, mesh: Mesh, steps: range) -> Generator[Batch]:
    """The batch of each step in order, on the devices, cut ahead by a worker for each core."""
    held = len(_held(batches.size, mesh))
    size = held * batches.example_bytes
    count = min(
        workers.cores(),
        _MOST_WORKERS,
        runtime.host_memory() // 8 // (_WORKER_MEMORY + 2 * size + sum(lr.nbytes for lr in batches.unpaired)),
        runtime.device_memory() // 50 * len(mesh.local_devices) // size,  # Each has a batch waiting there.
    )
    if count < 2 or held * len(steps) < _FEW_CROPS or os.name != "posix":
        yield from prefetch(functools.partial(load, batches, mesh), steps)
        return
    with contextlib.closing(workers.Workers(batches, count, held)) as cut:
        yield from prefetch(functools.partial(load, batches, mesh, cut=cut), steps, count)
