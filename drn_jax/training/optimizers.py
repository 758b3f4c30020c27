"""The learning-rate schedule and the Optax chain. P and D each get a state of their own."""

import jax
import optax
from ml_collections import ConfigDict

from drn_jax.models.drn import Params

_MUON_ADAM_SHARE = 0.25  # Beside Muon, Adam runs at this share of the learning rate.


def schedule(settings: ConfigDict) -> optax.Schedule:
    """Warms up, then falls over `schedule_steps` and stays at its final rate."""
    peak, final, steps = (settings.learning_rate, settings.final_learning_rate, settings.schedule_steps)
    if settings.schedule == "cosine":
        fall = optax.cosine_decay_schedule(peak, steps, alpha=final / peak)
    else:
        fall = optax.linear_schedule(peak, final, steps - int(0.3 * steps), int(0.3 * steps))
    warmup = settings.warmup_steps + 1
    return lambda step: fall(step) * jax.numpy.minimum(1, (step + 1) / warmup)


def _muon_matrices(params: Params) -> Params:
    """Muon takes each 3×3 kernel between features as a (9·C_in, C_out) matrix; None is Adam's."""

    def axes(x: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        if x.ndim < 4 or x.shape[-4:-2] != (3, 3) or min(x.shape[-2:]) <= 3:
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(x.ndim - 4, x.ndim - 1)), x.ndim - 1)

    return jax.tree.map(axes, params)


def create(settings: ConfigDict) -> optax.GradientTransformation:
    """From `config.optimizer`."""
    rate = schedule(settings)
    if settings.name == "adam":
        return optax.chain(optax.scale_by_adam(0.9, settings.b2, 1e-8), optax.scale_by_learning_rate(rate))
    return optax.contrib.muon(
        rate,
        beta=0.9,
        weight_decay=settings.weight_decay,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=_muon_matrices,
        adam_learning_rate=lambda step: _MUON_ADAM_SHARE * rate(step),
        adam_b2=settings.b2,
    )
