"""`drn-jax convert`"""

import argparse

from drn_jax.commands import common


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("weights", help=common.WEIGHTS)
    add("--dual_weights", help="the duals that go with an official .pt")
    add("--scale", type=int, help="refuse weights of any other scale")
    add("--float16", action="store_true", help=".safetensors: round to half the size")
    add("--nhwc_255", action="store_true", help=".onnx: [N, H, W, C] from 0 to 255, not NCHW from 0 to 1")
    add("--output", metavar="FILE", required=True, help=".safetensors, .pt, .onnx or .stablehlo")
    add("--overwrite", action="store_true", help="replace outputs that exist")
    common.add_config(parser)


def run(flags: argparse.Namespace) -> None:
    from drn_jax.tools import convert

    convert.convert(
        flags.weights,
        flags.dual_weights,
        flags.scale,
        flags.output,
        flags.float16,
        flags.overwrite,
        common.config(flags),
        flags.nhwc_255,
    )
