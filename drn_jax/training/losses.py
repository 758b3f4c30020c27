"""The dual regression loss: Eq. 2 of the paper, of which Eq. 1 is the all-paired case."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from drn_jax.data.batches import Batch
from drn_jax.models.drn import DRN, Params


class Losses(NamedTuple):
    primal: jax.Array  # L_P
    dual: jax.Array  # L_D
    total: jax.Array


def distance(images: jax.Array, targets: jax.Array) -> jax.Array:
    """Mean L1, for each example: [N, H, W, 3] to [N]."""
    return jnp.abs(images - targets).mean(axis=(1, 2, 3))


def dual_regression(
    params: Params, batch: Batch, model: DRN, dual_weight: float, unpaired_dual: str = "loop"
) -> Losses:
    """Eq. 2: the mean over the batch of 1[paired] · L_P(P(x), y) + λ · L_D(D(P(x)), x)."""
    targets = [level.astype(jnp.float32) for level in batch.pyramid]
    sr = model.enlarge(params["primal"], targets[0])

    primal = jnp.where(batch.paired, sum(map(distance, sr, targets)), 0).mean()
    dual = _dual_term(params["duals"], sr, targets, batch.paired, model, unpaired_dual).mean()
    return Losses(primal, dual, primal + dual_weight * dual)


def _dual_term(
    duals: Params, sr: list[jax.Array], targets: list[jax.Array], paired: jax.Array, model: DRN, reading: str
) -> jax.Array:
    """L_D for each example. A paired one compares each Dᵢ(sᵢ₊₁) with its target tᵢ.

    An unpaired one has only t₀ = x, and the paper leaves open what to do between:
      loop:   D₀(… Dₙ₋₁(sₙ)) against x, as Eq. 2 is written.
      first:  D₀(s₁) against x.
      stages: that, and each other Dᵢ(sᵢ₊₁) against P's own sᵢ.
    """
    is_paired = paired[:, None, None, None]
    total, shrunk = jnp.zeros(len(paired)), sr[-1]
    for i in reversed(range(model.stages)):
        source = jnp.where(is_paired, sr[i + 1], shrunk) if reading == "loop" else sr[i + 1]
        shrunk = model.shrink(duals, i, source)
        target = jnp.where(is_paired, targets[i], jax.lax.stop_gradient(sr[i])) if i else targets[0]
        total += jnp.where(paired | (i == 0 or reading == "stages"), distance(shrunk, target), 0)
    return total
