"""Starts a network from a trained one of another scale: by its own `start_from`, or as a DRN.

DRN ×2s of width w/2 is DRN ×s of width w with one more level around it: all that lies inside has
the same shapes. So the inside is copied, the new way down is set to feed it what its own head did,
and the new way up starts as a bilinear doubling of its output.
"""

import dataclasses

import jax
import numpy as np

from drn_jax.errors import UserError
from drn_jax.models import networks
from drn_jax.models.layers import RGB_MEAN
from drn_jax.models.model import Model, Params
from drn_jax.training import start
from drn_jax.weights.file import Weights

_ONE = 100.0  # The value of a constant channel, which stands in for biases where layers have none.


def _larger(model: Model, scale: int) -> Model:
    width = model.settings["width"] if (model.network, model.channels) == (networks.PAPERS, 3) else 0
    if scale != 2 * model.scale or width % 2 or width < 8:
        raise UserError(
            f"{model} cannot grow to ×{scale}. That takes an RGB DRN of half the scale and an even width of "
            "8 or more, or a network with `start_from`."
        )
    return Model.of(scale, blocks=model.settings["blocks"], width=width // 2)


def _feed_the_inside(new: Params, old: Params) -> None:
    """The head passes RGB on, the stride averages 2×2 pixels, and the old head follows."""
    head, halve = new["head"], new["down0"]
    head["kernel"][..., :4], head["bias"][:4] = 0, [*RGB_MEAN, _ONE]  # Positive, for the LeakyReLU.
    head["kernel"][1, 1, :, :3] = np.eye(3)
    halve["conv1"]["kernel"][..., :4] = halve["conv2"]["kernel"][:] = 0
    halve["conv1"]["kernel"][1:, 1:, :4, :4] = np.eye(4) / 4
    kernel = halve["conv2"]["kernel"]
    kernel[:, :, :3] = old["head"]["kernel"]
    kernel[:, :, 3] = -np.einsum("yxcf,c->yxf", old["head"]["kernel"], RGB_MEAN) / _ONE
    kernel[1, 1, 3] += old["head"]["bias"] / _ONE


def _double_the_output(new: Params, old: Params, last: int) -> None:
    """Three channels repeat the old output 2×2 times, and the new tail smooths them."""
    expand, reduce = new[f"up{last}"]["expand"], new[f"up{last}"]["reduce"]
    expand["kernel"][..., :12] = old[f"tail{last}"]["kernel"].repeat(4, axis=-1)
    expand["bias"][:12] = old[f"tail{last}"]["bias"].repeat(4)
    reduce["kernel"][..., :3] = np.eye(reduce["kernel"].shape[2], 3)
    reduce["bias"][:3] = 0
    tail, taps = new[f"tail{last + 1}"], np.array([0.25, 0.5, 0.25])
    tail["kernel"][:] = tail["bias"][:] = 0
    tail["kernel"][:, :, :3] = np.outer(taps, taps)[..., None, None] * np.eye(3)


def grow(weights: Weights, scale: int, seed: int) -> Weights:
    """Without duals, whose number or width differs: the run fits new ones."""
    old = jax.tree.map(np.array, weights.params["primal"])
    if hasattr(weights.model.primal, "start_from"):
        model = dataclasses.replace(weights.model, scale=scale)
        known = model.primal.start_from(old, weights.model.scale)
        if model.shapes["primal"].keys() - known.keys():
            known = start.fresh(model, seed, "bicubic")["primal"] | known
        primal = {name: known[name] for name in model.shapes["primal"]}
        return Weights(model, weights.params | {"primal": primal, "duals": {}})
    model, stages = _larger(weights.model, scale), weights.model.stages
    new = start.fresh(model, seed, "bicubic")["primal"]
    for name, layer in old.items():
        if name.startswith("down"):
            new[f"down{int(name[4:]) + 1}"] = layer
        elif name != "head":
            new[name] = layer
    _feed_the_inside(new, old)
    _double_the_output(new, old, stages)
    return Weights(model, {"primal": new, "duals": {}})
