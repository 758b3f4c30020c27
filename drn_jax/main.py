"""The command line: flags, dispatch, and errors turned into messages.

Nothing heavy is imported until a command runs, so that `--help` answers at once.
"""

import argparse
import errno
import logging
import os
import sys
from collections.abc import Sequence

from drn_jax import __version__
from drn_jax.errors import StoppedError, UserError

_WEIGHTS = "a .safetensors or official .pt file, a workdir, or a shipped name such as x4 or x4-real"
_DEGRADATIONS = ("bicubic", "nearest", "bd", "jpeg")
_FORMATS = ("png", "jpg", "jpeg", "webp", "tif", "tiff", "gif", "mp4", "mkv", "mov", "webm")


def _add_run_flags(
    parser: argparse.ArgumentParser, config: str | None = None, weights: str | None = None
) -> None:
    add = parser.add_argument
    add("--config", default=config, required=not config, help="a config file, such as configs/x4.py:L")
    add("--workdir", help="where the run is kept and resumed from (default: runs/<config>)")
    add(
        "--weights",
        default=weights,
        help=f"start from these: {_WEIGHTS}" + f" (default: {weights})" * bool(weights),
    )
    add("--dual_weights", help="the duals that go with an official .pt")
    add("--dry_run", action="store_true", help="print parameters, operations, memory and mesh; touch no data")
    add("--cluster", action="store_true", help="find the other hosts from the cluster, as on a TPU pod")
    add("--coordinator", metavar="ADDRESS:PORT", help="the first host, when naming hosts by hand")
    add("--hosts", type=int, help="how many hosts there are")
    add("--host", type=int, help="which of them this is, from 0")
    parser.epilog = "Any setting in drn_jax/config.py can be overridden, as in --config.data.train=FOLDER."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("drn-jax", description="Dual Regression Networks for super-resolution.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    _add_run_flags(command("train", "train or resume (the command when none is named)"))
    adapt = command("adapt", "adapt weights to LR pictures that have no HR version")
    adapt.add_argument("source", help="a folder of LR pictures, or a video")
    _add_run_flags(adapt, "configs/adapt.py", "x4-real")

    add = command("eval", "score weights or another tool's pictures, as the paper does").add_argument
    add("sets", nargs="+", metavar="SET_FOLDER", help="HR pictures")
    add(
        "--weights", action="append", default=[], help=f"{_WEIGHTS}; also bicubic or nearest; may be repeated"
    )
    add("--predictions", action="append", default=[], help="a folder of enlarged pictures; may be repeated")
    add("--scale", type=int, help="needed when no weights give it")
    add(
        "--degradation",
        choices=(*_DEGRADATIONS, "files"),
        help="how LR is made; files: read the set's own (default: its own pairs, or else bicubic)",
    )
    add("--self_ensemble", action="store_true", help="average the eight flips and turns")
    add("--output", metavar="DIR", help="write scores.json, the full table and figures here")

    add = command("upscale", "enlarge pictures, folders and videos").add_argument
    add("inputs", nargs="+", metavar="IMAGE_FOLDER_OR_VIDEO")
    add("--weights", help=f"{_WEIGHTS} (default: the -real ones for --scale)")
    add(
        "--scale", type=float, help="any factor above 1, up to 8 or that of --weights (default: 4, or theirs)"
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
    add("--tile", type=int, help="work in tiles of this many input pixels (default: when needed)")
    add("--self_ensemble", action="store_true", help="average the eight flips and turns")
    add("--start", type=float, default=0.0, metavar="SECONDS", help="video: begin here")
    add("--duration", type=float, metavar="SECONDS", help="video: only this much")
    add("--crf", type=int, default=18, help="video: quality, from 0 (best) to 51 (default: 18)")
    add(
        "--deinterlace",
        choices=("auto", "off", "frames", "fields"),
        default="auto",
        help="video: where it is found, never, always, or always and with a frame for each field",
    )
    add("--overwrite", action="store_true", help="replace outputs that exist")

    add = command("degrade", "make LR pictures from HR ones").add_argument
    add("folder", metavar="HR_FOLDER")
    add("--scale", type=int, required=True)
    add("--degradation", choices=_DEGRADATIONS, default="bicubic")
    add("--output", metavar="DIR", required=True)
    add("--overwrite", action="store_true", help="replace outputs that exist")

    add = command("convert", "write weights in another format").add_argument
    add("weights", help=_WEIGHTS)
    add("--dual_weights", help="the duals that go with an official .pt")
    add("--scale", type=int, help="refuse weights of any other scale")
    add("--float16", action="store_true", help=".safetensors: round to half the size")
    add("--output", metavar="FILE", required=True, help=".safetensors, .pt, .onnx or .stablehlo")
    add("--overwrite", action="store_true", help="replace outputs that exist")
    return parser


def _parse(argv: list[str]) -> argparse.Namespace:
    if argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help", "--version"):
        argv = ["train", *argv]
    rest, overrides, words = [], [], iter(argv)
    for word in words:
        if word.startswith("--config.") and argv[0] in ("train", "adapt"):
            overrides.append(word if "=" in word else f"{word}={next(words, '')}")
        else:
            rest.append(word)
    return _parser().parse_args(rest or ["--help"], argparse.Namespace(overrides=overrides))


def _run(flags: argparse.Namespace) -> None:
    # NumPy's products here are small, and its waiting threads would take cores from XLA's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tqdm.contrib.logging import logging_redirect_tqdm

    from drn_jax import commands, runtime

    runtime.keep_freed_memory()
    runtime.cache_compilations()
    log = logging.getLogger("drn_jax")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    with logging_redirect_tqdm([log]):
        getattr(commands, {"eval": "evaluate"}.get(flags.command, flags.command))(flags)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status: 0 only if everything asked for was done."""
    flags = _parse(list(sys.argv[1:] if argv is None else argv))
    try:
        _run(flags)
        return 0
    except StoppedError as stop:
        print(stop, file=sys.stderr)
        return 75  # EX_TEMPFAIL: try again.
    except KeyboardInterrupt:
        message, status = "Interrupted. The same command goes on from what was saved.", 130
    except UserError as error:
        message, status = f"Error: {error}", 1
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "Make room and run the same command again; what was saved before is whole."
        message, status = (f"Error: {error}. {advice if full else 'Check the path and its permissions.'}", 1)
    print(message, file=sys.stderr, flush=True)
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        os._exit(status)  # A normal exit would wait for hosts that are waiting for this one.
    return status


if __name__ == "__main__":
    sys.exit(main())
