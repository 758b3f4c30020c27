"""What depends on the machine: the compute type, its memory and the compilation cache."""

import ctypes
import os
import platform

import jax
import jax.numpy as jnp
import psutil
from jax.typing import DTypeLike

from drn_jax import storage


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compute_dtype(name: str = "auto") -> DTypeLike:
    """The type of activations: `auto` is bfloat16 on accelerators and float32 on CPU."""
    if name == "auto":
        return jnp.float32 if on_cpu() else jnp.bfloat16
    return jnp.dtype(name)


def device_memory() -> int:
    """Bytes that one device can use. CPU devices share the machine's memory."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["bytes_limit"]
    return psutil.virtual_memory().total // jax.local_device_count()


def cache_compilations() -> None:
    """Keeps compiled programs on disk, unless the caller has already told JAX where to."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", os.fspath(storage.cache_root() / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks rather than return them. Call it before threads start.

    XLA:CPU allocates its scratch memory anew for every call, and faulting fresh pages in takes a
    third of a training step. This changes the whole process, so only our own programs call it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # From <malloc.h>.
        for option, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
