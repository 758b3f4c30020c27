"""Resolves a config, once, against its starting weights and the run that it may continue."""

import dataclasses
import logging
import os
import pathlib
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from drn_jax import config as config_lib
from drn_jax import config_checks, config_files
from drn_jax.config import Preset
from drn_jax.errors import UserError
from drn_jax.inference.predictor import Predictor
from drn_jax.models import networks
from drn_jax.models.model import Model
from drn_jax.training import growth, terms
from drn_jax.training.workdir import record
from drn_jax.weights import lookup
from drn_jax.weights.file import Weights

_log = logging.getLogger(__name__)
type Start = str | os.PathLike[str] | Weights | Predictor  # What a run may be given to start from.
_OF_EVERY_NETWORK = ("network", "dual", "scale", "channels")
_HEEDED_BY = {"weight_decay": ("adamw", "muon"), "b2": ("adam", "adamw", "muon")}


@dataclasses.dataclass(frozen=True)
class Experiment:
    config: ConfigDict  # Locked, and just what the run applies and records.
    model: Model
    path: epath.Path
    weights: Weights | None  # To start from.
    start: dict[str, str]  # Their "digest", and their "name" if they are shipped. Empty without any.
    earlier: dict[str, Any] | None  # The record of the run to resume.


def _own_model(settings: dict[str, Any]) -> Model:
    """Preset sizes are those of the paper's network. A class of the user's keeps defaults of its own."""
    network = settings["network"]
    fields, papers = networks.settings(network), networks.class_of(networks.PAPERS)

    def applies(name: str) -> bool:
        if name not in fields or isinstance(network, str) or fields[name] is networks.MISSING:
            return name in fields
        return issubclass(network, papers) and fields[name] == networks.settings(papers).get(name)

    kept = {
        k: v for k, v in settings.items() if k in _OF_EVERY_NETWORK or not isinstance(v, Preset) or applies(k)
    }
    return Model.of(**kept)


def _adopted(settings: dict[str, Any], theirs: Model, whose: str) -> Model:
    """`theirs`, which must fit whatever the user stated. The duals may be others."""
    stated = {k: v for k, v in settings.items() if k != "dual" and not isinstance(v, Preset)}
    found = {"network": networks.PAPERS, "channels": 3} | theirs.settings
    for name, value in stated.items():
        value = networks.stored_name(networks.by_name(value)) if name == "network" else value
        if name not in found or found[name] != (tuple(value) if isinstance(value, list) else value):
            raise UserError(
                f"{whose} {theirs}, but the config asks for model.{name}={value}. Name weights and a config "
                "of the same shape."
            )
    return Model.of(theirs.scale, theirs.network, theirs.channels, settings["dual"], **dict(theirs.sizes))


def _opened(
    start: Start, dual_weights: epath.PathLike | None, config: ConfigDict, path: epath.Path
) -> Weights:
    if isinstance(start, Predictor | Weights):
        return start.weights if isinstance(start, Predictor) else start
    origin = lookup.locate(start)
    if (
        origin.suffix == ".safetensors"
        and pathlib.Path(origin).resolve().parent == pathlib.Path(path).resolve()
    ):
        raise UserError(f"The run would overwrite its starting weights, {origin}. Name another --workdir.")
    return lookup.load(start, dual_weights, config=config)


def _settle_optimizer(
    settings: ConfigDict, model: Model, steps: int, earlier: dict[str, Any] | None, tuning: bool
) -> None:
    defaults, before = config_lib.defaults().optimizer, earlier["optimizer"] if earlier else {}
    for name, optimizers in _HEEDED_BY.items():
        if settings.name not in optimizers and settings[name] != defaults[name]:
            if not isinstance(settings[name], Preset):
                raise UserError(
                    f"optimizer.{name}={settings[name]} would have no effect: only "
                    f"{' and '.join(optimizers)} apply it. Name one of those, or leave it out."
                )
            _log.info("The recipe's optimizer.%s does not apply to this optimizer.", name)
            settings[name] = defaults[name]
    rate: float = settings.learning_rate
    if tuning and isinstance(rate, Preset):
        settings.learning_rate = min(rate, getattr(model.primal, "tuning_rate", rate))
    settings.schedule_steps = settings.schedule_steps or before.get("schedule_steps", steps)
    if settings.adam_layers == "auto":
        settings.adam_layers = before.get("adam_layers", getattr(model.primal, "adam_layers", ""))


def resolve(
    config: ConfigDict | epath.PathLike,
    workdir: epath.PathLike,
    weights: Start | None = None,
    dual_weights: epath.PathLike | None = None,
    adapting: bool = False,
    resuming: bool = True,
) -> Experiment:
    """Refuses what cannot work, and a resumed run that differs. It reads the workdir, and writes nothing."""
    config, path = config_checks.checked(config_files.opened(config)), epath.Path(workdir).expanduser()
    terms.named(config.loss)
    if dual_weights and not weights:
        raise UserError("--dual_weights goes with --weights. Name the primal network's file too.")
    earlier = record.earlier_run(path) if resuming else None
    for name, value in earlier["pinned"].items() if earlier else ():
        config_lib.assign(config, name, value)
    settings = {name: value for name, value in config.model.items() if name != "init"}
    if not adapting:  # A config for training is for one scale.
        settings["scale"] = int(settings["scale"])

    first, start = None, earlier["start"] if earlier else {}
    if weights is not None:
        first = _opened(weights, dual_weights, config, path)
        shipped = {"name": weights} if isinstance(weights, str) and weights in lookup.SHIPPED else {}
        # A release may have replaced shipped weights since the run began.
        if not (shipped and shipped.items() <= start.items()):
            if config.model.init == "grow" and first.model.scale != settings["scale"]:
                first = growth.grow(first, settings["scale"], config.seed)
            if earlier:
                record.check_start(path, earlier, first.digest())
            start = start or {"digest": first.digest()} | shipped
    elif config.model.init == "grow" and not earlier:
        raise UserError("This config grows a network from one of another scale: name that with --weights.")

    if earlier and start:
        stored = {name: value for name, value in earlier["model"].items() if name != "init"}
        model = _adopted(settings, Model.from_stored(stored, config.model), f"The run in {path} is of")
    elif first:
        model = _adopted(settings, first.model, "The starting weights are")
        if model.dual is not first.model.dual:
            first = Weights(model, first.params | {"duals": {}}, first.notes)
    else:
        model = _own_model(settings)
    whole = {name: getattr(model, name) for name in _OF_EVERY_NETWORK} | dict(model.sizes)
    config.model = ConfigDict(whole | {"init": config.model.init}, type_safe=False)
    if config.crop % model.scale:
        raise UserError(f"--config.crop={config.crop} must be a multiple of the scale, {model.scale}.")
    tuning = bool(start) and config.model.init != "grow"
    _settle_optimizer(config.optimizer, model, config.steps, earlier, tuning)
    if earlier:
        record.check_config(path, earlier, config)
    return Experiment(config.lock(), model, path, first, start, earlier)
