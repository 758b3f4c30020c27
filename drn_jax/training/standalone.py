"""Eq. 2 for a training loop of your own."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from drn_jax import signatures
from drn_jax.errors import UserError
from drn_jax.imaging import pyramid, resize
from drn_jax.training import losses


def _shrunk(hr: jax.Array, height: int, width: int) -> jax.Array:
    """By MATLAB's bicubic, as in training."""
    rows, columns = (
        resize.bicubic(np.eye(old)[..., None], new, old)[..., 0].astype(np.float32)
        for old, new in zip(hr.shape[1:3], (height, width), strict=True)
    )
    return jnp.einsum("ay,bx,nyxc->nabc", rows, columns, hr, precision="highest")


def _takes_a_level(shrink: Callable) -> bool:
    parameters = signatures.parameters(shrink).values()
    return sum(one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD for one in parameters) == 2


def dual_regression_loss(
    sr: jax.Array | Sequence[jax.Array],
    lr: jax.Array,
    hr: jax.Array | None,
    shrink: Callable | Sequence[Callable],
    paired: jax.Array | None = None,
    dual_weight: float = 0.1,
) -> jax.Array:
    """The mean over the batch of 1[paired] · L_P + λ · L_D. Images are [N, H, W, C].

    Args:
      sr: P(lr), as one image or as a pyramid that ends with it.
      lr: the input.
      hr: the target, from which those of the sizes between are made. None if no example is paired.
      shrink: the duals, one for each prime factor of the scale and coarsest first, as `shrink(i, image)`
        or as a list of functions. One function `shrink(image)` serves every step, or goes the whole way.
      paired: bool [N]. By default all are. Where it is False, `hr` is not read.
      dual_weight: λ.
    """
    images = list(sr) if isinstance(sr, Sequence) else [sr]
    (n, height, width, channels), lr = lr.shape, jnp.asarray(lr, jnp.float32)
    scale = images[-1].shape[1] // height
    shape, sizes = (n, scale * height, scale * width, channels), pyramid.sizes(scale)
    if scale < 2 or images[-1].shape != shape or (hr is not None and hr.shape != shape):
        raise UserError(
            f"sr and hr must have one shape, that of lr ({lr.shape}) at a whole scale of 2 or more."
        )
    if hr is None and paired is not None:
        raise UserError("`paired` needs `hr`. Give zeros for the examples that have none.")
    if isinstance(shrink, Sequence):
        duals = list(shrink)
    elif _takes_a_level(shrink):
        duals = [lambda image, i=i: shrink(i, image) for i in range(len(sizes) - 1)]  # type: ignore[misc]
    else:
        whole_way = jax.eval_shape(lambda: shrink(images[-1])).shape == lr.shape
        duals = [shrink] * (1 if whole_way else len(sizes) - 1)
    if len(duals) not in (1, len(sizes) - 1):
        raise UserError(
            f"×{scale} takes a dual for each of the factors {pyramid.factors(scale)}, or one in all."
        )

    paired = jnp.full(n, hr is not None) if paired is None else jnp.asarray(paired, bool)
    hr = jnp.where(paired[:, None, None, None], jnp.zeros(shape) if hr is None else hr, 0).astype(jnp.float32)
    targets = [lr, *(_shrunk(hr, size * height, size * width) for size in sizes[1:-1]), hr]
    loop = losses.Loop(targets, images, paired, lambda i, image: duals[i](image))
    closed = loop._replace(targets=[lr, hr], sr=images[-1:]) if len(duals) == 1 else loop
    return jnp.mean(losses.primal(loop) + dual_weight * losses.dual(closed))
