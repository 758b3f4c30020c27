"""The compiled programs that enlarge a picture: at its exact size, or on a canvas."""

import dataclasses
import functools
import logging
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from drn_jax.inference import tiles
from drn_jax.models import canvas
from drn_jax.models.model import Model, Params

REACH_TOLERANCE = 0.05  # Grey levels.


class Place(NamedTuple):
    """Where a padded picture or a tile lies in its window. See `canvas.Canvas`."""

    extent: np.ndarray
    core: np.ndarray
    means: list | None
    use_means: bool


class Result(NamedTuple):
    sr: jax.Array
    finite: jax.Array
    means: list


@functools.partial(jax.jit, static_argnums=(0, 4))
def run(model: Model, params: Params, lr: jax.Array, place: Place | None, rounded: bool = False) -> Result:
    """P's largest image. If it is `rounded` to uint8, only a quarter as much leaves the device."""
    view = None
    if place:  # The rows and columns that round a picture up to the network's `multiple` count as picture.
        rows, extent = (-(-n // model.multiple) * model.multiple for n in (lr.shape[1], place.extent))
        view = canvas.Canvas(rows, extent, *place[1:])  # type: ignore[arg-type]
    with canvas.using(view):
        sr = model.enlarge(params["primal"], lr, params.get("statistics"))[-1]
    finite = jnp.isfinite(sr.sum())
    sr = (jnp.clip(sr, 0, 255) + 0.5).astype(jnp.uint8) if rounded else sr
    return Result(sr, finite, view.measured if view else [])


def place(model: Model, extent: np.ndarray, core: np.ndarray, means: list | None) -> Place:
    """Zeros stand in for means that are not given, so that one program serves with and without."""
    return Place(extent, core, blank_means(model) if means is None else means, means is not None)


@functools.cache
def blank_means(model: Model) -> list:
    lr, box = np.zeros((1, 16, 16, model.channels), np.float32), np.zeros((2, 2), np.int32)
    unknown = Place(box[0], box, None, False)
    means = jax.eval_shape(functools.partial(run, model), model.shapes, lr, unknown).means
    return jax.tree.map(lambda mean: np.zeros(mean.shape, mean.dtype), means)


def reach_error(model: Model, params: Params) -> float:
    """Checks a network's `reach`: the most grey levels by which a padded tile differs from the whole.

    A network that keeps the claim gives rounding alone, under `REACH_TOLERANCE`. Use trained weights,
    since layers that start at zero hide their faults.
    """
    model, reach = dataclasses.replace(model, dtype=jnp.float32), model.primal.reach
    size, window = (21, 2 * reach + 27), (32, 2 * reach + 40 + model.multiple)
    shading = np.linspace(0, 150, size[1])[:, None]  # So that a part's mean is not the whole's.
    lr = (np.random.default_rng(0).uniform(0, 100, (*size, model.channels)) + shading).astype(np.float32)
    params = {name: part for name, part in params.items() if name != "duals"}
    exact = np.asarray(run(model, params, lr[None], None).sr[0])

    errors, means = [], None
    for tile in (tiles.whole(size), tiles.grid(size, (1, 2), reach, model.multiple)[1]):
        seen, core = tiles.cut(lr, tile.seen), tile.core - tile.seen[0]
        where = place(model, np.array(seen.shape[:2]), core, means)
        sr, _, means = jax.device_get(run(model, params, tiles.pad(seen, window)[None], where))
        errors.append(
            np.abs(tiles.cut(sr[0], core * model.scale) - tiles.cut(exact, tile.core * model.scale)).max()
        )
    return float(np.max(errors))


def keeps_its_reach(model: Model, params: Params) -> bool:
    """Whether the network declares a `reach` that is true: an edit may have made it false."""
    if not hasattr(model.primal, "reach"):
        return False
    if (error := reach_error(model, params)) > REACH_TOLERANCE:
        logging.getLogger(__name__).warning(
            "%s declares a `reach`, but padding and tiles move its pixels by %.2f grey levels, so it is "
            "ignored. Use the Conv and spatial_mean of models/layers.py, or remove it.",
            *(model, error),
        )
    return not error > REACH_TOLERANCE
