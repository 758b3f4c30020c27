"""`drn-jax adapt`"""

import argparse
import functools

import drn_jax
from drn_jax.commands import train


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a folder of LR pictures, or a video")
    train.add_flags(parser, "configs/adapt.py", "x4-real")


def run(flags: argparse.Namespace) -> None:
    train.launch(flags, functools.partial(drn_jax.adapt, source=flags.source), adapting=True)
