"""The 3×3 convolution of `winograd.cc` as a differentiable JAX function, for one CPU device."""

import ctypes
import functools
import hashlib
import logging
import os
import pathlib
import subprocess
from collections.abc import Callable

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
    library = storage.cache_root() / "kernels" / f"winograd-{key[:16]}.so"
    if not library.exists():
        logging.getLogger(__name__).info("Compiling the CPU convolution, once.")
        with storage.replacing(library) as partial:
            run([*compiler, "-shared", "-fPIC", "-I", jax.ffi.include_dir(), _SOURCE, "-o", partial])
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


def convolve_within(
    x: jax.Array, kernel: jax.Array, bias: jax.Array, relu: bool, extent: jax.Array
) -> jax.Array:
    """Convolves the top left `extent` (rows, columns) of x and leaves zeros around it."""
    call = jax.ffi.ffi_call("drn_forward", _float32(*x.shape[:3], kernel.shape[-1]))
    return call(x, kernel, bias, extent, relu=relu)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def convolve(x: jax.Array, kernel: jax.Array, bias: jax.Array, relu: bool) -> jax.Array:
    """[N, H, W, C_in] and [3, 3, C_in, C_out] to [N, H, W, C_out], in float32."""
    return convolve_within(x, kernel, bias, relu, jnp.array(x.shape[1:3], jnp.int32))


def _forward(x: jax.Array, kernel: jax.Array, bias: jax.Array, relu: bool) -> tuple[jax.Array, tuple]:
    y = convolve(x, kernel, bias, relu)
    return y, (x, kernel, y if relu else None)


def _backward(relu: bool, saved: tuple, dy: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel, y = saved
    y = y if relu else dy  # Not read without a ReLU.
    mirrored = kernel[::-1, ::-1].swapaxes(2, 3)
    dx = jax.ffi.ffi_call("drn_input_gradient", _float32(*x.shape))(dy, y, mirrored, relu=relu)
    shapes = _float32(*kernel.shape), _float32(kernel.shape[-1])
    return dx, *jax.ffi.ffi_call("drn_kernel_gradient", shapes)(dy, y, x, relu=relu)


convolve.defvjp(_forward, _backward)
