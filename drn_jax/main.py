"""The command line: flags, dispatch, and errors turned into messages.

Nothing heavy is imported until a command runs, so that `--help` answers at once.
"""

import argparse
import atexit
import errno
import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence

from drn_jax import __version__
from drn_jax.commands import adapt, convert, degrade, evaluate, train, upscale
from drn_jax.errors import StoppedError, UserError

_COMMANDS = {
    "train": (train, "train or resume (the command when none is named)"),
    "adapt": (adapt, "adapt weights to LR pictures that have no HR version"),
    "eval": (evaluate, "score weights or another tool's pictures, as the paper does"),
    "upscale": (upscale, "enlarge pictures, folders and videos"),
    "degrade": (degrade, "make LR pictures from HR ones"),
    "convert": (convert, "write weights in another format"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("drn-jax", description="Dual Regression Networks for super-resolution.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        module.add_flags(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    return parser


def _parse(argv: list[str]) -> argparse.Namespace:
    if argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help", "--version"):
        argv = ["train", *argv]
    rest, overrides, words = [], [], iter(argv)
    for word in words:
        if word.startswith("--config."):
            overrides.append(word if "=" in word else f"{word}={next(words, '')}")
        else:
            rest.append(word)
    parser = _parser()
    flags = parser.parse_args(rest or ["--help"], argparse.Namespace(overrides=overrides))
    if overrides and not getattr(flags, "config", None):
        parser.error(f"{overrides[0]} changes a setting of --config=FILE, which is not given")
    return flags


def _import_jax() -> None:
    """Keeps the collector off the objects that JAX makes as it loads, which live as long as the process."""
    if "jax" not in sys.modules:
        gc.disable()
        importlib.import_module("jax")
        gc.freeze()
        gc.enable()
    atexit.register(gc.freeze)  # Collecting the rest on the way out takes as long as a small picture.


def _run(flags: argparse.Namespace) -> None:
    # NumPy's products here are small, and its waiting threads would take cores from XLA's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if flags.command not in ("train", "adapt"):  # Which plan for the 75% of a GPU that JAX takes at once.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    _import_jax()
    from tqdm.contrib.logging import logging_redirect_tqdm

    from drn_jax import progress, runtime

    runtime.keep_freed_memory()
    runtime.cache_compilations()
    log = logging.getLogger("drn_jax")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    try:
        with logging_redirect_tqdm([log], progress.Bar):
            _COMMANDS[flags.command][0].run(flags)
    except Exception as error:
        if not runtime.is_out_of_memory(error):
            raise
        remedy = "Give a smaller --tile, or stop" if flags.command == "upscale" else "Stop"
        raise UserError(f"The memory ran out. {remedy} other programs that use the device.") from None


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
