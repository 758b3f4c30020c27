"""Runs `Double` as one convolution.

Its 3×3 convolution, pixel shuffle and 1×1 have no activation between them, so their weights
multiply out. That saves half to three quarters of its work, and the network's largest activation.
"""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from drn_jax.kernels import convolution
from drn_jax.models.blocks import Double
from drn_jax.models.layers import convolve, pixel_shuffle


def _unfolded(params: Mapping, x: jax.Array) -> jax.Array:
    x = convolve(x, params["expand"]["kernel"], params["expand"]["bias"])
    return convolve(pixel_shuffle(x), params["reduce"]["kernel"], params["reduce"]["bias"])


def _folded(params: Mapping, x: jax.Array) -> jax.Array:
    n, height, width, channels = x.shape
    expand, reduce = params["expand"], params["reduce"]

    def mix(weights: jax.Array) -> jax.Array:
        cells = weights.reshape(*weights.shape[:-1], channels, 4)
        return jnp.einsum("...cp,cf->...pf", cells, reduce["kernel"][0, 0], precision="highest")

    kernel = mix(expand["kernel"]).reshape(3, 3, channels, -1)
    x = convolve(x, kernel, (mix(expand["bias"]) + reduce["bias"]).ravel())
    return x.reshape(n, height, width, 2, -1).swapaxes(2, 3).reshape(n, 2 * height, 2 * width, -1)


def _intercept(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
    module = context.module
    if isinstance(module, Double) and context.method_name == "__call__" and len(args) == 1:
        params, (x,) = module.variables.get("params", {}), args
        layout = {name: set(layer) for name, layer in params.items()}
        if layout == {"expand": {"kernel", "bias"}, "reduce": {"kernel", "bias"}}:
            # An edited `Double` traces to another program, and then runs as written.
            written = jax.make_jaxpr(lambda x: call(x, **kwargs))(x)
            with contextlib.suppress(TypeError, ValueError):  # Its shapes may not fit ours.
                if str(written) == str(jax.make_jaxpr(lambda x: _unfolded(params, x))(x)):
                    return _folded(params, x)
    return call(*args, **kwargs)


def folding() -> contextlib.AbstractContextManager:
    """Inside this, every `Double` that still computes what the paper's does is folded."""
    if convolution.fast_paths_allowed():
        return nn.intercept_methods(_intercept)
    return contextlib.nullcontext()
