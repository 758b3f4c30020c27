"""Runs a 3×3 convolution, a pixel shuffle and a 1×1 convolution as one.

With no activation between them, their weights multiply out. That saves half to three quarters of
their work, and DRN's largest activation.
"""

import functools
from collections.abc import Callable, Mapping

import flax
import jax
import jax.numpy as jnp
from flax import linen as nn

from drn_jax.kernels import convolution


def _unfolded(variables: Mapping, x: jax.Array) -> jax.Array:
    def layer(x: jax.Array, name: str) -> jax.Array:
        params = variables["params"][name]
        bias = params["bias"].astype(x.dtype)
        return convolution.convolve(x, params["kernel"].astype(x.dtype), bias, 1, False, None)

    n, height, width, _ = x.shape
    x = layer(x, "expand").reshape(n, height, width, -1, 2, 2).transpose(0, 1, 4, 2, 5, 3)
    return layer(x.reshape(n, 2 * height, 2 * width, -1), "reduce")


def stands_for(module: nn.Module, variables: Mapping, x: jax.Array) -> bool:
    """Whether the module, run plainly, is just those three steps, operation for operation."""
    layers = {
        name: set(layer) for name, layer in variables.get("params", {}).items() if isinstance(layer, Mapping)
    }
    if len(variables) > 1 or layers != dict.fromkeys(("expand", "reduce"), {"kernel", "bias"}):
        return False
    if [variables["params"][name]["kernel"].shape[:2] for name in ("expand", "reduce")] != [(3, 3), (1, 1)]:
        return False
    arguments = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), (dict(variables), x))
    try:
        with convolution.plain_only():
            ours, wanted = (
                str(jax.make_jaxpr(f)(*arguments)) for f in (functools.partial(module.apply), _unfolded)
            )
    except TypeError, flax.errors.InvalidRngError:  # Its shapes are others, or it draws random numbers.
        return False
    return ours == wanted


def folded(x: jax.Array, params: Mapping, convolve: Callable[..., jax.Array]) -> jax.Array:
    """`params` has the layers `expand` and `reduce`, and `convolve` takes (x, kernel, bias)."""
    expand, reduce = params["expand"], params["reduce"]
    n, height, width, channels = x.shape

    def mix(weights: jax.Array) -> jax.Array:
        cells = weights.reshape(*weights.shape[:-1], -1, 4)
        return jnp.einsum("...cp,cf->...pf", cells, reduce["kernel"][0, 0], precision="highest")

    kernel = mix(expand["kernel"]).reshape(3, 3, channels, -1)
    x = convolve(x, kernel, (mix(expand["bias"]) + reduce["bias"]).ravel())
    return x.reshape(n, height, width, 2, -1).swapaxes(2, 3).reshape(n, 2 * height, 2 * width, -1)
