"""One function for each command. Each imports only what it needs, to start quickly."""

import argparse
import dataclasses
import logging
import pathlib
from typing import TYPE_CHECKING

from etils import epath

from drn_jax.errors import UserError
from drn_jax.weights import file, lookup

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def _insisted(flags: argparse.Namespace) -> list[str]:
    """The settings of the model that the command line asks for by name."""
    typed = [text.partition("=")[0].split(".") for text in flags.overrides]
    names = [parts[-1] for parts in typed if parts[1] == "model"]
    if flags.command == "train":
        names += ["scale", "blocks", "width"] if flags.config.endswith((":S", ":L")) else ["scale"]
    return names


def _open_run(flags: argparse.Namespace) -> "tuple[ConfigDict, epath.Path, file.Weights | None] | None":
    """The config, workdir and starting weights of `train` or `adapt`; None after a dry run."""
    from drn_jax import config_files
    from drn_jax.training import hosts, settings

    config = config_files.load(flags.config, flags.overrides)
    hosts.connect(flags.coordinator, flags.hosts, flags.host, flags.cluster)
    if not hosts.is_first():
        logging.getLogger("drn_jax").setLevel(logging.ERROR)
    path = epath.Path(flags.workdir or f"runs/{config_files.run_name(flags.config)}").expanduser()
    weights = None
    if flags.weights:
        origin = lookup.locate(flags.weights)
        if (
            origin.suffix == ".safetensors"
            and pathlib.Path(origin).resolve().parent == pathlib.Path(path).resolve()
        ):
            raise UserError(
                f"The run would overwrite its starting weights, {origin}. Name another --workdir."
            )
        weights = settings.adopt(config, lookup.load(flags.weights, flags.dual_weights), _insisted(flags))
    elif flags.dual_weights:
        raise UserError("--dual_weights goes with --weights. Name the primal network's file too.")
    if flags.dry_run:
        from drn_jax.training import plan, train

        config = train.settle(config)
        print(plan.dry_run(plan.make(config), config))
        return None
    return config, path, weights


def train(flags: argparse.Namespace) -> None:
    if run := _open_run(flags):
        from drn_jax.training import train

        train.train(*run)


def adapt(flags: argparse.Namespace) -> None:
    if run := _open_run(flags):
        from drn_jax.adaptation import adapt, footage
        from drn_jax.training.train import settle

        config, path, weights = run
        assert weights
        settle(config)
        smallest = config.crop // config.model.scale
        pictures = footage.read(flags.source, config.adapt.pictures, smallest, exclude=path)
        adapt.adapt(config, path, weights, pictures)


def evaluate(flags: argparse.Namespace) -> None:
    from drn_jax.evaluation import report

    report.evaluate(
        flags.sets,
        flags.weights,
        flags.predictions,
        flags.scale,
        flags.degradation,
        flags.self_ensemble,
        flags.output,
    )


def _weights_for(scale: float | None, name: str | None) -> file.Weights:
    """Those named, or the smallest shipped network that enlarges enough."""
    real = {int(one[1:].removesuffix("-real")): one for one in lookup.SHIPPED if one.endswith("-real")}
    weights = lookup.load(name) if name else None
    most = weights.model.scale if weights else max(real)
    if scale is not None and not 1 < scale <= most:
        limit = f"{name} enlarges ×{most}" if name else "For other sizes give --height"
        raise UserError(f"--scale must be above 1 and at most {most}, not {scale:g}. {limit}.")
    return weights or lookup.load(real[min(one for one in real if one >= (scale or 4))])


def upscale(flags: argparse.Namespace) -> None:
    from drn_jax.inference import upscale
    from drn_jax.inference.predictor import Predictor

    weights = _weights_for(flags.scale, flags.weights)
    given = {field.name: getattr(flags, field.name) for field in dataclasses.fields(upscale.Options)}
    given["scale"] = float(flags.scale or weights.model.scale)
    options = upscale.Options(**given)
    predictor, identity = (
        Predictor(weights, flags.tile),
        [weights.digest(), weights.model.settings, flags.tile],
    )
    upscale.upscale(predictor, identity, flags.inputs, flags.output, flags.format, options, flags.overwrite)


def degrade(flags: argparse.Namespace) -> None:
    from drn_jax.evaluation import degrade

    degrade.degrade_folder(flags.folder, flags.scale, flags.degradation, flags.output, flags.overwrite)


def convert(flags: argparse.Namespace) -> None:
    from drn_jax.weights import convert

    convert.convert(
        flags.weights, flags.dual_weights, flags.scale, flags.output, flags.float16, flags.overwrite
    )
