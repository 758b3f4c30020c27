"""Spreads a step over devices: examples along one axis of a mesh, rows of a crop along the other."""

import collections
import concurrent.futures
import functools
import os
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from drn_jax.data.batches import Batch, Batches
from drn_jax.errors import UserError
from drn_jax.training import step

AXES = ("batch", "rows")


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
    """Explicit axes, JAX's default, cannot follow the pixel shuffle's reshape."""
    devices = np.array(jax.devices()).reshape(sizes)  # Neighbours, on one host if they can, share a crop.
    return Mesh(devices, AXES, axis_types=(AxisType.Auto,) * 2)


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


def load(batches: Batches, mesh: Mesh, at_step: int) -> Batch:
    """One global batch on the devices. This host cuts only the examples that its devices hold."""
    shardings = batch_sharding(mesh, len(batches.sides))
    indices = shardings.paired.addressable_devices_indices_map((batches.size,)).values()
    held = {range(batches.size)[index[0]] for index in indices}
    parts = {places: batches(at_step, places) for places in held}

    def assemble(sharding: NamedSharding, *arrays: np.ndarray) -> jax.Array:
        local = dict(zip(parts, arrays, strict=True))
        return jax.make_array_from_callback(
            (batches.size, *arrays[0].shape[1:]),
            sharding,
            lambda index: local[range(batches.size)[index[0]]][:, *index[1:]],  # type: ignore[index]
        )

    return jax.tree.map(assemble, shardings, *parts.values())


def prefetch(make: Callable[[int], Batch], steps: range) -> Generator[Batch]:
    """`make(step)` for each step in order, a few steps ahead, on threads."""
    threads = min(8, os.cpu_count() or 1)
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        pending: collections.deque = collections.deque()
        for i in steps:
            pending.append(pool.submit(make, i))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
