"""`drn-jax train`"""

import argparse
import contextlib
import logging
from collections.abc import Callable, Iterator

import drn_jax
from drn_jax.commands import common


def add_flags(parser: argparse.ArgumentParser, config: str | None = None, weights: str | None = None) -> None:
    add = parser.add_argument
    add("--config", default=config, required=not config, help="a config file, such as configs/x4.py:L")
    add("--workdir", help="where the run is kept and resumed from (default: runs/<config>)")
    add(
        "--weights",
        default=weights,
        help=f"start from these: {common.WEIGHTS}" + f" (default: {weights})" * bool(weights),
    )
    add("--dual_weights", help="the duals that go with an official .pt")
    add("--dry_run", action="store_true", help="print parameters, operations, memory and mesh; touch no data")
    add("--cluster", action="store_true", help="find the other hosts from the cluster, as on a TPU pod")
    add("--coordinator", metavar="ADDRESS:PORT", help="the first host, when naming hosts by hand")
    add("--hosts", type=int, help="how many hosts there are")
    add("--host", type=int, help="which of them this is, from 0")
    parser.epilog = "Any setting in drn_jax/config.py can be overridden, as in --config.data.train=FOLDER."


def _is_minor(record: logging.LogRecord) -> bool:
    return record.levelno < logging.ERROR and not record.exc_info


@contextlib.contextmanager
def _without_orbax_tracebacks() -> Iterator[None]:
    """Orbax logs tracebacks of what it then raises, which gets a message of ours."""
    log = logging.getLogger("absl")
    log.addFilter(_is_minor)
    try:
        yield
    finally:
        log.removeFilter(_is_minor)


def launch(flags: argparse.Namespace, function: Callable, adapting: bool) -> None:
    """Calls `drn_jax.train`, or what has its arguments."""
    from drn_jax import config_files
    from drn_jax.training import experiment, hosts, plan

    hosts.connect(flags.coordinator, flags.hosts, flags.host, flags.cluster)  # A config may touch a device.
    if not hosts.is_first():
        logging.getLogger("drn_jax").setLevel(logging.ERROR)
    config = config_files.load_config(flags.config, flags.overrides)
    workdir = flags.workdir or f"runs/{config_files.run_name(flags.config)}"
    arguments = {"workdir": workdir, "weights": flags.weights, "dual_weights": flags.dual_weights}
    if flags.dry_run:
        resolved = experiment.resolve(config, **arguments, adapting=adapting, resuming=False)
        print(plan.dry_run(resolved.config, resolved.model))
    else:
        with _without_orbax_tracebacks():
            function(config, **arguments)


def run(flags: argparse.Namespace) -> None:
    launch(flags, drn_jax.train, adapting=False)
