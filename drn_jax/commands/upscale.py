"""`drn-jax upscale`"""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from drn_jax.commands import common
from drn_jax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from drn_jax.weights.file import Weights

_FORMATS = ("png", "jpg", "jpeg", "webp", "tif", "tiff", "gif", "mp4", "mkv", "mov", "webm")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="IMAGE_FOLDER_OR_VIDEO")
    add("--weights", help=f"{common.WEIGHTS} (default: the -real ones for --scale)")
    add(
        "--scale",
        type=float,
        help="from 1, which only cleans, to 8 or that of --weights (default: 4, or theirs)",
    )
    add("--output", help="a folder, or the one output file (default: beside the input)")
    add(
        "--format",
        type=lambda text: text.lower().lstrip("."),
        choices=_FORMATS,
        help="of the outputs it fits",
    )
    add("--quality", type=int, help="JPEG and WebP: from 1 to 100 (default: 95, and lossless WebP)")
    add("--height", type=int, help="resize the result to this many rows")
    add("--width", type=int, help="or to this many columns; with --height too, to fit that box")
    add("--denoise", type=float, default=1.0, help="from 0, which gives all the grain back, to 1 (default)")
    add("--white", type=float, help="16-bit and float pictures: the value of white, such as 4095")
    add("--tile", type=int, help="work in tiles of this many input pixels (default: when needed)")
    add("--self_ensemble", action="store_true", help="average the eight flips and turns")
    add("--start", type=float, default=0.0, metavar="SECONDS", help="video: begin here")
    add("--duration", type=float, metavar="SECONDS", help="video: only this much")
    add("--crf", type=int, default=18, help="video: quality, from 0 (best) to 51 (default: 18)")
    add(
        "--deinterlace",
        choices=("auto", "off", "frames", "fields", "film"),
        default="auto",
        help="video: where it is found, never, always, with a frame for each field, or undo 3:2 pulldown",
    )
    add("--overwrite", action="store_true", help="replace outputs that exist")
    common.add_config(parser)


def _weights_for(scale: float | None, name: str | None, config: ConfigDict | None) -> Weights:
    """Those named, or the smallest shipped network that enlarges enough."""
    from drn_jax.weights import lookup

    real = {int(one[1:].removesuffix("-real")): one for one in lookup.SHIPPED if one.endswith("-real")}
    weights = lookup.load(name, config=config) if name else None
    most = weights.model.scale if weights else max(real)
    if scale is not None and not 1 <= scale <= most:
        limit = f"{name} enlarges ×{most}" if name else "For other sizes give --height or --width"
        raise UserError(f"--scale must be at least 1 and at most {most}, not {scale:g}. {limit}.")
    return weights or lookup.load(real[min(one for one in real if one >= (scale or 4))])


def run(flags: argparse.Namespace) -> None:
    from drn_jax.inference.predictor import Predictor
    from drn_jax.tools import upscale

    weights = _weights_for(flags.scale, flags.weights, common.config(flags))
    given = {field.name: getattr(flags, field.name) for field in dataclasses.fields(upscale.Options)}
    given["scale"] = float(flags.scale or weights.model.scale)
    options = upscale.Options(**given)
    predictor, identity = (
        Predictor(weights, flags.tile),
        [weights.digest(), weights.model.settings, flags.tile],
    )
    upscale.upscale(predictor, identity, flags.inputs, flags.output, flags.format, options, flags.overwrite)
