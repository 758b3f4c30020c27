"""Flags that several commands have."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ml_collections import ConfigDict

WEIGHTS = "a .safetensors or official .pt file, a workdir, or a name such as x4-real or drn-s-x4"


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", help="the config file that defines the weights' network, if it is your own"
    )


def config(flags: argparse.Namespace) -> ConfigDict | None:
    """That of `--config`, with the `--config.NAME=VALUE` after it."""
    if not flags.config:
        return None
    from drn_jax import config_files

    return config_files.load_config(flags.config, flags.overrides)
