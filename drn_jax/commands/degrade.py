"""`drn-jax degrade`"""

import argparse


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="HR_FOLDER")
    add("--scale", type=int, required=True)
    add("--degradation", default="bicubic", help="such as bicubic, nearest, bd or jpeg")
    add("--white", type=float, help="the value of white in 16-bit and float pictures, such as 4095")
    add("--output", metavar="DIR", required=True)
    add("--overwrite", action="store_true", help="replace outputs that exist")


def run(flags: argparse.Namespace) -> None:
    from drn_jax.tools import degrade

    degrade.degrade_folder(
        flags.folder, flags.scale, flags.degradation, flags.output, flags.overwrite, flags.white
    )
