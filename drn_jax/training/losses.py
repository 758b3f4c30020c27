"""The loss: Eq. 2 of the paper, of which Eq. 1 is the all-paired case.

    mean over the batch of   1[paired] · L_P(P(x), y)  +  λ · L_D(D(P(x)), x)

A term is a function from a `loop` to a loss for each example, [N]: one of this file, or of
`config.loss.terms`. The setting `loss.NAME_weight` adds it to the sum, and to the logs as `NAME_loss`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

_SMALL_ERROR = 40  # Squared grey levels, or 32 dB. Without it, a blank crop would outweigh its batch.
_FAINT = 2  # Grey levels.


class Loop(NamedTuple):
    """One batch's way through P. Pyramids end with their finest image, so `sr[-1]` matches `targets[-1]`."""

    targets: list[jax.Array]  # t₀ … tₙ, where t₀ is the input x.
    sr: list[jax.Array]  # P(x): s₀ … sₙ, or as many of the finest as P gives.
    paired: jax.Array  # bool [N]. Where it is False, only t₀ means anything.
    shrink: Callable[[int, jax.Array], jax.Array]  # shrink(i, image) is Dᵢ(image).
    reading: str = "loop"  # Of Eq. 2 for an unpaired example: see `dual`.

    @property
    def lr(self) -> jax.Array:
        return self.targets[0]

    @property
    def hr(self) -> jax.Array:
        return self.targets[-1]


def distance(images: jax.Array, targets: jax.Array) -> jax.Array:
    """Mean L1, for each example: [N, H, W, C] to [N]."""
    return jnp.abs(images - targets).mean(axis=(1, 2, 3))


def primal(loop: Loop) -> jax.Array:
    """1[paired] · Σᵢ L1(sᵢ, tᵢ)"""
    return jnp.where(loop.paired, sum(map(distance, loop.sr[::-1], loop.targets[::-1], strict=False)), 0)


def dual(loop: Loop) -> jax.Array:
    """Σᵢ L1(Dᵢ(sᵢ₊₁), tᵢ) for a paired example. An unpaired one has only x, and the paper leaves open:

    loop:   L1(D₀(… Dₙ₋₁(sₙ)), x), as Eq. 2 is written.
    first:  L1(D₀(s₁), x).
    stages: that, and each other Dᵢ(sᵢ₊₁) against P's own sᵢ.
    """
    x, (s, halved) = loop.targets[0], _halved(loop)
    paired = sum(map(distance, halved, loop.targets, strict=False))

    if loop.reading == "loop":
        returned = halved[-1]
        for i in reversed(range(len(halved) - 1)):
            returned = loop.shrink(i, returned)
        unpaired = distance(returned, x)
    elif loop.reading == "first":
        unpaired = distance(halved[0], x)
    else:
        unpaired = sum(map(distance, halved, [x, *jax.lax.stop_gradient(s[1:])], strict=False))  # type: ignore[assignment]
    return jnp.where(loop.paired, paired, unpaired)


def _halved(loop: Loop) -> tuple[list[jax.Array], list[jax.Array]]:
    """s₀ … sₙ, and Dᵢ(sᵢ₊₁) for each i < n, which also stands in for an sᵢ that P does not give."""
    s, halved = list(loop.sr), []  # type: ignore[var-annotated]
    for i in reversed(range(len(loop.targets) - 1)):
        halved.insert(0, loop.shrink(i, s[-1 - len(halved)]))
        if len(s) == len(halved):
            s.insert(0, halved[0])
    return s, halved


def squared(loop: Loop) -> jax.Array:
    """Not in the paper. L1 leaves out a stroke that is less likely than not; this draws it faintly."""
    return loop.paired * jnp.square(loop.sr[-1] - loop.targets[-1]).mean(axis=(1, 2, 3))


def log_squared(loop: Loop) -> jax.Array:
    """`squared` as a mean of PSNRs counts it, so that the hardest crops do not outweigh all others."""
    return jnp.log1p(squared(loop) / _SMALL_ERROR)


def ripple(loop: Loop) -> jax.Array:
    """Against the faint grid of a network's cells, which costs almost nothing in the other terms.

    The error's third differences are blind to smooth shading, and their logarithm pulls little on an edge.
    """
    e = (loop.sr[-1] - loop.hr).mean(axis=3)
    down = e[:, 3:] - 3 * e[:, 2:-1] + 3 * e[:, 1:-2] - e[:, :-3]  # jnp.diff slows the step by a third.
    across = e[..., 3:] - 3 * e[..., 2:-1] + 3 * e[..., 1:-2] - e[..., :-3]
    return loop.paired * sum(jnp.log1p(jnp.abs(d) / _FAINT).mean(axis=(1, 2)) for d in (down, across))
