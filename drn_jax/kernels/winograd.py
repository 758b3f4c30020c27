"""The 3×3 convolution of `winograd.cc` and its gradients as JAX functions, for one CPU device."""

import ctypes
import functools
import hashlib
import logging
import os
import pathlib
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from drn_jax import storage

_SOURCE = pathlib.Path(__file__).with_suffix(".cc")
_TARGETS = ("drn_forward", "drn_input_gradient", "drn_kernel_gradient")


def _build() -> pathlib.Path:
    """Compiles the library once for each source, JAX version, compiler and processor."""
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-O3", "-march=native"]
    run: Callable = functools.partial(subprocess.run, check=True, capture_output=True)
    features = run([*compiler, "-dM", "-E", "-xc++", os.devnull]).stdout
    key = hashlib.sha256(_SOURCE.read_bytes() + features + jax.__version__.encode()).hexdigest()
    folder = storage.cache_root() / "kernels"

    def name(library: pathlib.Path) -> str:  # With its digest, since loading a damaged one kills the process.
        return f"winograd-{key[:16]}-{hashlib.sha256(library.read_bytes()).hexdigest()[:16]}.so"

    for library in folder.glob(f"winograd-{key[:16]}-*.so"):
        if library.name == name(library):
            return library
    logging.getLogger(__name__).info("Compiling the CPU convolution, once.")
    with tempfile.TemporaryDirectory() as scratch:
        built = pathlib.Path(scratch, "winograd.so")
        run([*compiler, "-shared", "-fPIC", "-I", jax.ffi.include_dir(), _SOURCE, "-o", built])
        storage.write(library := folder / name(built), built.read_bytes())
    return library


@functools.cache
def available() -> bool:
    """Builds and registers the kernels. False where there is no working C++ compiler."""
    try:
        library = ctypes.CDLL(str(_build()))
    except (OSError, subprocess.CalledProcessError) as error:
        logging.getLogger(__name__).info(
            "Using XLA's convolution: the faster one needs a C++17 compiler (%s).", error
        )
        return False
    for name in _TARGETS:
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library[name]), platform="cpu")
    return True


def _float32(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def _call(name: str, results: Any) -> Callable:
    return jax.ffi.ffi_call(name, results, vmap_method="sequential")


def forward(
    x: jax.Array, kernel: jax.Array, bias: jax.Array, relu: bool, extent: jax.Array | None = None
) -> jax.Array:
    """[N, H, W, C_in] and [3, 3, C_in, C_out] to [N, H, W, C_out], in float32.

    With an `extent` (rows, columns), it convolves that much of the top left and leaves zeros around it.
    """
    extent = jnp.array(x.shape[1:3], jnp.int32) if extent is None else extent
    return _call("drn_forward", _float32(*x.shape[:3], kernel.shape[-1]))(x, kernel, bias, extent, relu=relu)


def backward(dy: jax.Array, y: jax.Array, x: jax.Array, kernel: jax.Array, relu: bool) -> tuple:
    """The gradients of x, the kernel and the bias."""
    y = y if relu else dy  # Not read without a ReLU.
    mirrored = kernel[::-1, ::-1].swapaxes(2, 3)
    dx = _call("drn_input_gradient", _float32(*x.shape))(dy, y, mirrored, relu=relu)
    shapes = _float32(*kernel.shape), _float32(kernel.shape[-1])
    return dx, *_call("drn_kernel_gradient", shapes)(dy, y, x, relu=relu)
