"""Runs a 3×3 convolution, a pixel shuffle and a 1×1 convolution as one.

With no activation between them, their weights multiply out. That saves half to three quarters of
their work, and DRN's largest activation.
"""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp


def folded(x: jax.Array, expand: Mapping, reduce: Mapping, convolve: Callable[..., jax.Array]) -> jax.Array:
    """`expand` and `reduce` are the two layers' parameters, and `convolve` takes (x, kernel, bias)."""
    n, height, width, channels = x.shape

    def mix(weights: jax.Array) -> jax.Array:
        cells = weights.reshape(*weights.shape[:-1], -1, 4)
        return jnp.einsum("...cp,cf->...pf", cells, reduce["kernel"][0, 0], precision="highest")

    kernel = mix(expand["kernel"]).reshape(3, 3, channels, -1)
    x = convolve(x, kernel, (mix(expand["bias"]) + reduce["bias"]).ravel())
    return x.reshape(n, height, width, 2, -1).swapaxes(2, 3).reshape(n, 2 * height, 2 * width, -1)
