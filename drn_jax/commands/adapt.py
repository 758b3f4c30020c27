"""`drn-jax adapt`"""

import argparse

from drn_jax.commands import train


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a folder of LR pictures, or a video")
    train.add_flags(parser, "configs/adapt.py", "x4-real")


def run(flags: argparse.Namespace) -> None:
    if opened := train.open_run(flags):
        from drn_jax.adaptation import adapt, footage
        from drn_jax.training.train import settle

        config, path, weights = opened
        assert weights
        settle(config)
        smallest = config.crop // config.model.scale
        pictures = footage.read(flags.source, config.adapt.pictures, smallest, exclude=path)
        adapt.adapt(config, path, weights, pictures)
