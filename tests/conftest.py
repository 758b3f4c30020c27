import logging
import os
import signal
import socket
import types

import pytest

os.environ["OPENBLAS_NUM_THREADS"] = "1"
signal.signal(
    signal.SIGINT, signal.default_int_handler
)  # A shell's background jobs ignore it, and pass that on.
for launcher in (
    "SLURM_STEP_NUM_TASKS",
    "OMPI_COMM_WORLD_SIZE",
    "TPU_WORKER_HOSTNAMES",
    "TPU_PROCESS_ADDRESSES",
):
    os.environ.pop(launcher, None)


def pytest_addoption(parser):
    parser.addoption("--accelerator", action="store_true", help="run on the GPU or TPU that JAX finds")


def pytest_configure(config):
    """Processes that tests start stay on the CPU, since an accelerator serves one process."""
    if config.getoption("--accelerator"):
        # Resuming is compared bit for bit.
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_deterministic_ops=true"
        from drn_jax import runtime

        if runtime.on_cpu():
            raise pytest.UsageError('JAX finds no accelerator. Install "jax[cuda13]" or "jax[tpu]".')
        # The bounds are float32's. Tests of bfloat16 ask for it by name.
        has, real = runtime._has_bfloat16, runtime.jax.Device
        runtime._has_bfloat16 = lambda device: not isinstance(device, real) and has(device)
    os.environ["JAX_PLATFORMS"] = "cpu"


@pytest.fixture(scope="session", autouse=True)
def _cache(request):
    """Compiled programs are shared among the tests, and kept out of the user's own cache."""
    from drn_jax import runtime

    os.environ["DRN_JAX_CACHE"] = str(request.config.cache.mkdir("drn-jax"))
    runtime.cache_compilations()


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost"), f"A test reached for {host}."
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
def logged():
    """The package's warnings, as they come."""
    messages, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("drn_jax").addHandler(handler)
    yield messages
    logging.getLogger("drn_jax").removeHandler(handler)


@pytest.fixture
def shared():
    from helpers import SHARED

    if not (SHARED / "data").is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    from helpers import photo

    from drn_jax.imaging.io import files

    folder = tmp_path_factory.mktemp("photos")
    for i in range(5):
        files.write(folder / f"{i}.png", photo(48 + i, 56, 60 * i, 170))
    return folder


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, checks its status, and returns what it printed."""
    from drn_jax import main

    def run(*words, status=0):
        capsys.readouterr()
        actual = main.main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert actual == status, out + err
        return types.SimpleNamespace(out=out, err=err)

    return run
