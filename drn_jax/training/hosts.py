"""Several hosts as one run: finding each other, waiting for each other and stopping together."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np
from jax.experimental import multihost_utils

from drn_jax.errors import UserError


def in_cluster(environment: Mapping[str, str]) -> bool:
    """Whether a launcher started several copies of this program. Asks nobody but the environment."""
    tasks = (environment.get(name, "1") for name in ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"))
    tpu_hosts = environment.get("TPU_WORKER_HOSTNAMES", "") + environment.get("TPU_PROCESS_ADDRESSES", "")
    return any(count != "1" for count in tasks) or "," in tpu_hosts


def connect(coordinator: str | None, hosts: int | None, host: int | None, cluster: bool) -> None:
    """Joins the other hosts, if there are any. Call it before anything touches a device."""
    named = [value is not None for value in (coordinator, hosts, host)]
    if any(named):
        if not all(named) or not 0 <= host < hosts:  # type: ignore[operator]
            raise UserError("Give --coordinator=ADDRESS:PORT, --hosts=N and --host=0…N-1 together.")
        jax.distributed.initialize(
            coordinator,
            hosts,
            host,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,  # JAX would listen on every interface.
        )
    elif cluster or in_cluster(os.environ):
        jax.distributed.initialize()
    elif jax.process_count() > 1 and not jax.distributed.is_initialized():
        # A TPU pod's runtime finds its other hosts by itself.
        raise UserError("This machine is one host of a pod. Add --cluster, on every host.")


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


def add_up(values: np.ndarray) -> np.ndarray:
    """The sum of every host's `values`."""
    if jax.process_count() == 1:
        return values
    return np.asarray(multihost_utils.process_allgather(values)).sum(axis=0)


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[int], bool]]:
    """Yields a function to call after every step: it says whether SIGTERM or Ctrl-C ends the run here.

    With several hosts, JAX takes SIGTERM on any of them and has all agree on one step.
    """
    asked = threading.Event()
    together = jax.process_count() > 1

    def handle(number: int, _: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait.
        if together:
            os.kill(os.getpid(), signal.SIGTERM)
        asked.set()

    numbers = [signal.SIGINT] if together else [signal.SIGINT, signal.SIGTERM]
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handle) for number in numbers if main}
    try:
        yield (multihost_utils.reached_preemption_sync_point if together else lambda _: asked.is_set())
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
