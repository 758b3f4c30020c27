"""The parts of a config that the code defines: the network's fields and the loss's terms."""

import copy
import dataclasses
import json
import logging
from collections.abc import Collection
from typing import Any

from ml_collections import ConfigDict

from drn_jax import config as config_lib
from drn_jax.errors import UserError
from drn_jax.models import networks
from drn_jax.models.model import Model
from drn_jax.training import growth, losses
from drn_jax.weights.file import Weights

_OF_EVERY_NETWORK = ("network", "scale", "channels", "init")


def _set_model(config: ConfigDict, settings: dict[str, Any]) -> None:
    with config.unlocked():  # Through JSON, so that the values equal those that a workdir recorded.
        config.model = ConfigDict(json.loads(json.dumps(settings, default=lambda _: None)), type_safe=False)


def use_network(config: ConfigDict, name: str) -> None:
    """Gives `config.model` the settings of that network, and takes away those that are only another's."""
    fields, given = networks.settings(name), config.model.to_dict()
    others = {*networks.settings(networks.PAPERS), *networks.settings(config.model.network)}
    kept = {k: v for k, v in given.items() if k in fields or k in _OF_EVERY_NETWORK or k not in others}
    for key, value in kept.items():
        if not networks.is_storable(value):
            raise UserError(f"config.model.{key} is stored with the weights: use a number, text or a tuple.")
    defaults = {k: v for k, v in fields.items() if v is not dataclasses.MISSING}
    _set_model(config, defaults | kept | {"network": name})


def optional(config: ConfigDict) -> dict[str, Any]:
    """Settings that a config need not hold, each with a value of its type, or None for any type."""
    fields = dict.fromkeys(f"model.{name}" for name in networks.settings(config.model.network))
    return fields | {f"loss.{name}_weight": 0.0 for name in losses.terms()}


def model(config: ConfigDict) -> Model:
    return Model.of(**{name: value for name, value in config.model.items() if name != "init"})


def checked(config: ConfigDict) -> ConfigDict:
    """A copy with the network's own defaults filled in. Refuses settings that cannot work."""
    config = copy.deepcopy(config)
    use_network(config, config.model.network)
    model(config)
    for name in config.loss:
        if name.endswith("_weight") and name.removesuffix("_weight") not in losses.terms():
            raise UserError(
                f"loss.{name} names no term of drn_jax/training/losses.py, which has "
                f"{', '.join(losses.terms())}. Add the function there, or correct the name."
            )
    config_lib.validate(config)
    return config


def adopt(config: ConfigDict, weights: Weights, insisted: Collection[str] = ("scale",)) -> Weights:
    """Makes `config.model` that of the starting weights, grown first if the config says so.

    The `insisted` settings of `config.model` are the user's own choice, which the weights must fit.
    """
    if config.model.init == "grow" and 2 * weights.model.scale == config.model.scale:
        weights = growth.grow(weights, config.seed)
    before, theirs = config.model.to_dict(), weights.model
    _set_model(
        config,
        {"init": config.model.init, "network": theirs.network, "channels": theirs.channels} | theirs.settings,
    )
    for name in insisted:
        if name in before and before[name] != config.model.get(name):
            raise UserError(
                f"The starting weights are {theirs}, but the config asks for model.{name}={before[name]}. "
                "Name weights and a config of the same shape."
            )
    if config.model.to_dict() != before:
        logging.getLogger(__name__).info("The starting weights make the model %s.", theirs)
    return weights
