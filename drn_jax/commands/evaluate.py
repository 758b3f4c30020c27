"""`drn-jax eval`"""

import argparse

from drn_jax.commands import common


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sets", nargs="+", metavar="SET_FOLDER", help="HR pictures")
    add(
        "--weights",
        action="append",
        default=[],
        help=f"{common.WEIGHTS}; also bicubic or nearest; may be repeated",
    )
    add("--predictions", action="append", default=[], help="a folder of enlarged pictures; may be repeated")
    add("--scale", type=int, help="needed when no weights give it")
    add(
        "--degradation",
        choices=(*common.DEGRADATIONS, "files"),
        help="how LR is made; files: read the set's own (default: its own pairs, or else bicubic)",
    )
    add("--self_ensemble", action="store_true", help="average the eight flips and turns")
    add("--output", metavar="DIR", help="write scores.json, the full table and figures here")
    common.add_config(parser)


def run(flags: argparse.Namespace) -> None:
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
