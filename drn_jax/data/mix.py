"""What a run's batches are made of: paired crops, unpaired ones and drawn pages."""

import functools
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from drn_jax.data import cache, drawing, drawn
from drn_jax.data.batches import Batches
from drn_jax.errors import UserError
from drn_jax.imaging import catalogue, damage, degradations

_PAGES = 24


def degradation(name: str, estimated: degradations.Degrade | None) -> degradations.Degrade | None:
    """What `data.degradation` names. None is bicubic, which the cache holds ready."""
    if name != "estimate":
        return None if name == "bicubic" else catalogue.DEGRADATIONS[name]
    if estimated is None:
        raise UserError("This config estimates a degradation from LR pictures: use it with `drn-jax adapt`.")
    return catalogue.of_rgb8(estimated)


def _drawn_pages(config: ConfigDict, count: int) -> Batches:
    """Adapting to photos alone would undo what the weights know of print and line art."""
    model, degrade = config.model, functools.partial(damage.wild, video=False)  # Video needs an extra.
    pyramids = cache.pyramids(drawn.pages(str(_PAGES)), model.scale, config.data.cache, model.channels)
    return Batches(pyramids, config.seed, count, config.crop, catalogue.of_rgb8(degrade), (), 0, 3)


def batches(
    config: ConfigDict, pyramids: list, degrade: degradations.Degrade | None, unpaired: Sequence[np.ndarray]
) -> Batches:
    share, size = config.adapt.unpaired_share if unpaired else 0, config.batch_size
    count = min(max(round(share * size), share > 0), size - 1)
    pages = min(round(config.adapt.drawn_share * size), size - count - 1)
    fitting = config.crop <= drawing.SIDE and config.model.channels in (1, 3)
    mixed_in = _drawn_pages(config, pages) if unpaired and pages and fitting else None
    return Batches(
        pyramids, config.seed, size, config.crop, degrade, unpaired, count, config.data.candidates, mixed_in
    )
