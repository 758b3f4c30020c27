"""What depends on the machine: the compute type, its memory and the compilation cache."""

import ctypes
import functools
import importlib.util
import os
import pathlib
import platform
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import psutil
from jax.typing import DTypeLike

from drn_jax import storage

_GROWTH = 2**27  # Bytes by which the process grows between looks at the memory that is left.


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _has_bfloat16(device: Any) -> bool:
    """Below compute capability 8, XLA stores bfloat16 but convolves in float32, in twice the memory."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return device.platform != "cpu" and not (major.isdecimal() and int(major) < 8)


def compute_dtype(name: str = "auto", device: Any = None) -> DTypeLike:
    """The type of activations: `auto` is bfloat16 on accelerators that have it, and otherwise float32."""
    if name == "auto":
        return jnp.bfloat16 if _has_bfloat16(device or jax.local_devices()[0]) else jnp.float32
    return jnp.dtype(name)


def is_out_of_memory(error: BaseException) -> bool:
    exhausted = "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
    return isinstance(error, MemoryError) or isinstance(error, jax.errors.JaxRuntimeError) and exhausted


def _cgroup_limits(root: pathlib.Path) -> Iterator[int]:
    """Of this process's control group and of each above it. A container sees its own as the top one."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):  # Version 2, or version 1.
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = pathlib.PurePosixPath(group.lstrip("/"))
            for folder in (own, *own.parents):
                path = root / "sys/fs/cgroup" / controllers / folder / name
                if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdecimal():
                    yield int(text)


def host_memory(root: pathlib.Path = pathlib.Path("/")) -> int:
    """Bytes that this process may use: the machine's, or less under a container, Slurm or `ulimit -v`."""
    per_node, per_cpu, cpus = (
        int(os.environ.get(f"SLURM_{name}") or 0) for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    limits = [psutil.virtual_memory().total, *_cgroup_limits(root), (per_node or per_cpu * cpus) * 2**20]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)  # No limit is written as 0 or -1.


def device_memory() -> int:
    """Bytes that one device can use. CPU devices share the host's memory."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["bytes_limit"]
    return host_memory() // jax.local_device_count()


def _compilations() -> str:
    return os.fspath(storage.cache_root() / "xla")


def cache_compilations() -> None:
    """Keeps compiled programs on disk, unless the caller has already told JAX where to."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", _compilations())
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def compile_alike_on_all_hosts() -> None:
    """Turns our compilation cache off for several GPU hosts. Call it before anything is compiled.

    Only JAX's first process writes to it, so on separate disks that one would skip compiling while
    the others wait for its share of the autotuning. A cache that the user names is taken to be shared.
    """
    ours = jax.config.values["jax_compilation_cache_dir"] in (None, _compilations())
    if ours and jax.process_count() > 1 and jax.default_backend() == "gpu":
        jax.config.update("jax_enable_compilation_cache", False)


def _expects_cpu() -> bool:
    """`on_cpu`, as far as can be told without starting JAX's backend and its threads."""
    if asked := os.environ.get("JAX_PLATFORMS"):
        return asked.split(",")[0] == "cpu"
    return not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


@functools.cache
def _release_when_short() -> None:
    """Starts a thread that gives back the heap's free pages if we grow into the last quarter of the memory.

    A freed block is often a few bytes too small for the next of its size, so several come to lie unused.
    Calls take turns among them, which is why giving them back any sooner would slow every step.
    """
    libc, process, memory = ctypes.CDLL(None), psutil.Process(), host_memory()

    def watch(least: int) -> None:
        while True:
            time.sleep(0.1)
            least = min(least, resident := process.memory_info().rss)
            if resident > least + _GROWTH:
                least = resident
                if min(memory - resident, psutil.virtual_memory().available) < memory / 4:
                    libc.malloc_trim(ctypes.c_size_t(0))

    threading.Thread(target=watch, args=(process.memory_info().rss,), daemon=True).start()


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks rather than return them. Call it before threads start.

    XLA:CPU allocates its scratch memory anew for every call, and faulting fresh pages in takes a
    third of a training step. This changes the whole process, so only our own programs call it.
    Beside an accelerator it does nothing, since the threads that feed one would queue for a single arena.
    """
    if _expects_cpu() and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # From <malloc.h>.
        for option, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
        _release_when_short()
