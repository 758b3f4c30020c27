"""Brings batches to the devices. Each host cuts only the examples that its devices hold."""

import concurrent.futures
import contextlib
import functools
import os
from collections.abc import Callable, Generator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from drn_jax import runtime
from drn_jax.data import workers
from drn_jax.data.batches import Batch, Batches
from drn_jax.training.mesh import batch_sharding

_MOST_WORKERS = 32
_WORKER_MEMORY = 100 * 2**20  # An interpreter with NumPy and SciPy.
_FEW_CROPS = 2000  # Are cut sooner than workers start.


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
        yield from pool.map(make, steps, buffersize=threads + 2)


def feed(batches: Batches, mesh: Mesh, steps: range) -> Generator[Batch]:
    """The batch of each step in order, on the devices, cut ahead by a worker for each core."""
    held = len(_held(batches.size, mesh))
    size = held * batches.example_bytes
    count = min(
        os.process_cpu_count() or 1,
        _MOST_WORKERS,
        runtime.host_memory() // 8 // (_WORKER_MEMORY + 2 * size + sum(lr.nbytes for lr in batches.unpaired)),
        runtime.device_memory() // 50 * len(mesh.local_devices) // size,  # Each has a batch waiting there.
    )
    if count < 2 or held * len(steps) < _FEW_CROPS or os.name != "posix":
        yield from prefetch(functools.partial(load, batches, mesh), steps)
        return
    with contextlib.closing(workers.Workers(batches, count, held)) as cut:
        yield from prefetch(functools.partial(load, batches, mesh, cut=cut), steps, count)
