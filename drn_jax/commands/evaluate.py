"""`drn-jax eval`"""

import argparse

from drn_jax.commands import common


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sets", nargs="+", metavar="SET", help="a folder of HR pictures, or Set5, Set14, B100 or Urban100")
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
        help="how LR is made, such as bicubic, nearest, bd or jpeg; files: read the set's own "
        "(default: its own pairs, or else bicubic)",
    )
    add("--white", type=float, help="the value of white in 16-bit and float pictures, such as 4095")
    add("--self_ensemble", action="store_true", help="average the eight flips and turns")
    add("--output", metavar="DIR", help="write scores.json, the full table and figures here")
    common.add_config(parser)


def run(flags: argparse.Namespace) -> None:
    from drn_jax.evaluation import methods, report, sets

    found, config = sets.find(flags.sets), common.config(flags)
    white = flags.white or (config.data.white if config else None)
    chosen = methods.choose(flags.weights, flags.predictions, flags.scale, flags.self_ensemble, white, config)
    metrics = dict(config.metrics) if config else {}
    print(report.run(found, chosen, metrics, flags.degradation, white, flags.output)[1])
