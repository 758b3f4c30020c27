"""`drn-jax train`"""

import argparse
import logging
import pathlib
from typing import TYPE_CHECKING

from drn_jax.commands import common
from drn_jax.errors import UserError

if TYPE_CHECKING:
    from etils import epath
    from ml_collections import ConfigDict

    from drn_jax.weights import file


def add_flags(parser: argparse.ArgumentParser, config: str | None = None, weights: str | None = None) -> None:
    add = parser.add_argument
    add("--config", default=config, required=not config, help="a config file, such as configs/x4.py:L")
    add("--workdir", help="where the run is kept and resumed from (default: runs/<config>)")
    add(
        "--weights",
        default=weights,
        help=f"start from these: {common.WEIGHTS}" + f" (default: {weights})" * bool(weights),
    )
    add("--dual_weights", help="the duals that go with an official .pt")
    add("--dry_run", action="store_true", help="print parameters, operations, memory and mesh; touch no data")
    add("--cluster", action="store_true", help="find the other hosts from the cluster, as on a TPU pod")
    add("--coordinator", metavar="ADDRESS:PORT", help="the first host, when naming hosts by hand")
    add("--hosts", type=int, help="how many hosts there are")
    add("--host", type=int, help="which of them this is, from 0")
    parser.epilog = "Any setting in drn_jax/config.py can be overridden, as in --config.data.train=FOLDER."


def _insisted(flags: argparse.Namespace) -> list[str]:
    """The settings of the model that the command line asks for by name."""
    typed = [text.partition("=")[0].split(".") for text in flags.overrides]
    names = [parts[-1] for parts in typed if parts[1] == "model"]
    if flags.command == "train":
        names += ["scale", "blocks", "width"] if flags.config.endswith((":S", ":L")) else ["scale"]
    return names


def open_run(flags: argparse.Namespace) -> "tuple[ConfigDict, epath.Path, file.Weights | None] | None":
    """The config, workdir and starting weights of `train` or `adapt`; None after a dry run."""
    from etils import epath

    from drn_jax import config_files
    from drn_jax.training import hosts, settings
    from drn_jax.weights import lookup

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


def run(flags: argparse.Namespace) -> None:
    if opened := open_run(flags):
        from drn_jax.training import train

        train.train(*opened)
