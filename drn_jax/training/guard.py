"""Keeps one bad step from ruining a run, and tells when a run is ruined anyway."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_MEMORY = 100  # Steps over which the usual loss and gradient are averaged.
_SETTLING = 10  # Steps before that average is steady enough to be compared with.
_COLLAPSE = 4  # A usual loss this many times its lowest is a collapse.


class Guard(NamedTuple):
    accepted: jax.Array
    skipped: jax.Array
    streak: jax.Array  # Steps skipped since the last accepted one.
    usual_norm: jax.Array
    usual_loss: jax.Array
    lowest_loss: jax.Array  # The lowest that `usual_loss` has been.

    @classmethod
    def new(cls) -> Guard:
        return cls(*jnp.zeros(3, jnp.int32), *jnp.array([0, 0, jnp.inf], jnp.float32))

    def judge(self, loss: jax.Array, norm: jax.Array, spike: float) -> tuple[jax.Array, Guard]:
        """Whether to apply a step with this loss and gradient norm, and the guard after it."""
        # One grey level is added, so that a run of blank crops does not set the bar at zero.
        ordinary = (norm <= spike * (self.usual_norm + 1)) & (loss <= spike * (self.usual_loss + 1))
        accept = jnp.isfinite(loss + norm) & (ordinary | (self.accepted == 0))
        accepted = self.accepted + accept

        def average(usual: jax.Array, now: jax.Array) -> jax.Array:
            return jnp.where(accept, usual + (now - usual) / jnp.clip(accepted, 1, _MEMORY), usual)

        usual_loss = average(self.usual_loss, loss)
        return accept, Guard(
            accepted=accepted,
            skipped=self.skipped + ~accept,
            streak=jnp.where(accept, 0, self.streak + 1),
            usual_norm=average(self.usual_norm, norm),
            usual_loss=usual_loss,
            lowest_loss=jnp.where(accepted < _SETTLING, jnp.inf, jnp.minimum(self.lowest_loss, usual_loss)),
        )

    def trouble(self, patience: int) -> str | None:
        """Why the run should stop, if it should. Call it on the host."""
        if self.streak >= patience:
            return f"the last {self.streak} steps had gradients that were not finite or wildly large"
        if self.usual_loss > _COLLAPSE * (self.lowest_loss + 1):
            return f"the loss rose from {self.lowest_loss:.3g} to {self.usual_loss:.3g}"
        return None
