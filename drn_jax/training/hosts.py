"""Several hosts as one run: finding each other, waiting for each other and stopping together."""

import contextlib
import importlib.util
import ipaddress
import itertools
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import jax
import numpy as np
from jax.experimental import multihost_utils

from drn_jax import runtime
from drn_jax.errors import StoppedError, UserError

_BY_HAND = "--coordinator=ADDRESS:PORT, --hosts=N and --host=0…N-1"
_STOPPED_EARLY = "Stopped before training began. Run the same command to go on."
_POLL, _GRACE = 0.2, 2  # Seconds between looks for a signal, and for the other hosts to see it too.
_looks = itertools.count()  # JAX has the hosts agree on the number of a look, so all count them alike.


def in_cluster(environment: Mapping[str, str]) -> bool:
    """Whether a launcher started several copies of this program. Asks nobody but the environment."""
    tasks = (environment.get(name, "1") for name in ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"))
    tpu_hosts = environment.get("TPU_WORKER_HOSTNAMES", "") + environment.get("TPU_PROCESS_ADDRESSES", "")
    return any(count != "1" for count in tasks) or "," in tpu_hosts


def _listening_address(coordinator: str, first: bool) -> str:
    """The coordinator's address alone, if the other hosts can reach that. JAX would listen on all."""
    name, _, port = coordinator.rpartition(":")
    if not (name and port.isdecimal() and 0 < int(port) < 2**16):
        raise UserError(f"--coordinator={coordinator} must be ADDRESS:PORT, as in 10.0.0.1:8476.")
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(name.strip("[]"))
        return coordinator
    if not first or name == "localhost":
        return coordinator
    try:
        found = [ipaddress.ip_address(info[4][0]) for info in socket.getaddrinfo(name, port)]
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"{name} has no address ({error}). Give --coordinator this host's IP address."
        ) from None
    if not all(address.is_loopback for address in found):
        return coordinator
    logging.getLogger(__name__).warning(  # As on Debian, where a machine's own name is 127.0.1.1.
        "Here %s is %s, which no other machine can reach, so the coordinator listens on every interface. "
        "Give --coordinator an IP address to listen on that alone.",
        *(name, found[0]),
    )
    return f"[::]:{port}"


def _detect() -> None:
    """Has JAX find the hosts. Open MPI 5 tells of no address, so that takes a word over MPI itself."""
    method = None
    if "OMPI_COMM_WORLD_SIZE" in os.environ and "OMPI_MCA_orte_hnp_uri" not in os.environ:
        if not importlib.util.find_spec("mpi4py"):
            raise UserError(
                "Open MPI 5 does not say where the first task runs. Add --coordinator=ADDRESS:PORT with "
                "that machine's address, or install mpi4py."
            )
        method = "mpi4py"
    try:
        jax.distributed.initialize(cluster_detection_method=method)
    except ValueError as error:
        raise UserError(f"The other hosts could not be found ({error}). Name them with {_BY_HAND}.") from None


def connect(
    coordinator: str | None = None, hosts: int | None = None, host: int | None = None, cluster: bool = False
) -> None:
    """Joins the other hosts, if there are any, once. Call it before anything touches a device."""
    if jax.distributed.is_initialized():
        return
    devices = None
    if coordinator and hosts is None and host is None and "OMPI_COMM_WORLD_SIZE" in os.environ:
        hosts, host, local = (int(os.environ[f"OMPI_COMM_WORLD_{x}"]) for x in ("SIZE", "RANK", "LOCAL_RANK"))
        devices = [local]  # One GPU for each task, as when JAX finds them.
    if (coordinator, hosts, host) != (None, None, None):
        if coordinator is None or hosts is None or host not in range(hosts):
            raise UserError(f"Give {_BY_HAND} together.")
        jax.distributed.initialize(
            coordinator,
            hosts,
            host,
            devices,
            cluster_detection_method="deactivate",
            coordinator_bind_address=_listening_address(coordinator, host == 0),
        )
    elif cluster or in_cluster(os.environ):
        _detect()
    elif jax.process_count() > 1:
        # A TPU pod's runtime finds its other hosts by itself.
        raise UserError("This machine is one host of a pod. Add --cluster, on every host.")
    runtime.compile_alike_on_all_hosts()


def count() -> int:
    return jax.process_count()


def is_first() -> bool:
    """The one host that writes logs and weights."""
    return jax.process_index() == 0


def wait_for_all(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


@contextlib.contextmanager
def first_before_others(name: str) -> Iterator[None]:
    """So that what the first host prepares on a shared disk, the others find ready."""
    wait_for_all(name)
    if not is_first():
        wait_for_all(name)
    yield
    if is_first():
        wait_for_all(name)


def _gather(values: np.ndarray) -> np.ndarray:
    return np.asarray(multihost_utils.process_allgather(values)) if jax.process_count() > 1 else values[None]


def add_up(values: np.ndarray) -> np.ndarray:
    """The sum of every host's `values`."""
    return _gather(values).sum(axis=0)


def least(value: np.ndarray) -> np.ndarray:
    return _gather(value).min(axis=0)


def as_first(choice: bool) -> bool:
    """The first host's choice, where it rests on a clock or on something else of its own."""
    return bool(_gather(np.array(choice))[0])


def from_first(tree: Any) -> Any:
    """The first host's arrays, for what hosts work out alone and may round differently."""
    return multihost_utils.broadcast_one_to_all(tree)


@contextlib.contextmanager
def _handling(numbers: list[signal.Signals], handle: Callable[[int, Any], None]) -> Iterator[None]:
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handle) for number in numbers if main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _told_to_stop() -> bool:
    """JAX takes SIGTERM on any host, and has this be true on all of them at the same look."""
    return multihost_utils.reached_preemption_sync_point(next(_looks))


@contextlib.contextmanager
def stopping_at_once() -> Iterator[None]:
    """For preparation, which has nothing to save: SIGTERM on any host ends all of them, wherever they are."""

    def stop(*_: object) -> NoReturn:
        raise StoppedError(_STOPPED_EARLY)

    if jax.process_count() == 1:
        with _handling([signal.SIGTERM], stop):
            yield
        return
    done = threading.Event()

    def watch() -> None:  # The main thread may be waiting for another host, and cannot be woken.
        while not done.wait(_POLL):
            if _told_to_stop():
                print(_STOPPED_EARLY, file=sys.stderr, flush=True)
                time.sleep(_GRACE * is_first())
                os._exit(75)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
        wait_for_all("prepared")
    finally:
        done.set()
        watcher.join()
    # Each host has looked its own number of times. All make up for that, and pass over no number.
    stopping = multihost_utils.reached_preemption_sync_point(own := next(_looks))
    behind = int(_gather(np.array(own)).max()) - own
    if add_up(np.array(any([stopping, *(_told_to_stop() for _ in range(behind))]), int)):
        stop()


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yields a function to call after every step: it says whether SIGTERM or Ctrl-C ends the run here."""
    asked = threading.Event()
    together = jax.process_count() > 1

    def handle(number: int, _: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait.
        if together:
            os.kill(os.getpid(), signal.SIGTERM)
        asked.set()

    with _handling([signal.SIGINT] if together else [signal.SIGINT, signal.SIGTERM], handle):
        yield _told_to_stop if together else asked.is_set
