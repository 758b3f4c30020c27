"""Spreads a step over devices: examples along one axis of a mesh, rows of a crop along the other."""

import functools
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from drn_jax.data.batches import Batch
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

    def spread(x: Any) -> jax.Array:
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):  # As in an optimizer that adds noise.
            return jax.random.wrap_key_data(spread(jax.random.key_data(x)), impl=jax.random.key_impl(x))
        return jax.make_array_from_callback(x.shape, replicated(mesh), lambda _: np.array(x))

    return jax.tree.map(spread, tree)
