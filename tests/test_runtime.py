import platform
import subprocess
import sys
import types

import psutil
import pytest

from drn_jax import runtime

GIB = 2**30


@pytest.fixture(autouse=True)
def _machine(monkeypatch):
    """64 GiB, and no limit."""
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: types.SimpleNamespace(total=64 * GIB, available=GIB)
    )
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (-1, -1), raising=False)
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("groups", "limits", "gib"),
    [
        ("", {}, 64),
        ("0::/", {"memory.max": 2 * GIB}, 2),
        ("0::/job/step", {"job/memory.max": 3 * GIB, "job/step/memory.max": "max"}, 3),
        ("0::/job", {"job/memory.max": "max", "other/memory.max": GIB}, 64),
        ("4:memory:/job\n3:cpu:/\n0::/", {"memory/job/memory.limit_in_bytes": 4 * GIB}, 4),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 5 * GIB}, 5),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 64),
    ],
)
def test_memory_under_control_groups(tmp_path, groups, limits, gib):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{k}": v for k, v in limits.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n".lstrip())
    assert runtime.host_memory(tmp_path) == gib * GIB


@pytest.mark.parametrize(
    ("environment", "gib"),
    [({"MEM_PER_NODE": 8192}, 8), ({"MEM_PER_NODE": 0}, 64), ({"MEM_PER_CPU": 2048, "CPUS_ON_NODE": 3}, 6)],
)
def test_memory_under_slurm(tmp_path, monkeypatch, environment, gib):
    for name, value in environment.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert runtime.host_memory(tmp_path) == gib * GIB


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="this system enforces no such limit")
def test_memory_under_ulimit(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (GIB, -1))
    assert runtime.host_memory(tmp_path) == GIB


_HEAP = """
import ctypes, resource, sys, time, types, psutil
from drn_jax import runtime

libc, size = ctypes.CDLL(None), 400 * 2**20
libc.malloc.restype = ctypes.c_void_p
total, available = (size * float(blocks) for blocks in sys.argv[1:])
psutil.virtual_memory = lambda: types.SimpleNamespace(total=total, available=available)
runtime.keep_freed_memory()
resident = lambda: psutil.Process().memory_info().rss / size
faults = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_minflt

def filled(size):
    before, block = faults(), ctypes.c_void_p(libc.malloc(size))
    ctypes.memset(block, 1, size)
    time.sleep(1)
    return block, faults() - before

start, (block, fresh) = resident(), filled(size)
libc.malloc(size // 10)  # Lies above the block, which so leaves a hole.
libc.free(block)
time.sleep(0.3)
block, again = filled(size)
libc.free(block)
filled(size + 2**20)
print(again / fresh, resident() - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set")
@pytest.mark.parametrize(("total", "available", "held"), [(10, 9, 2), (2, 9, 1), (10, 1, 1)])
def test_a_freed_block_is_reused_and_goes_only_to_make_room(total, available, held):
    """Memory is counted in blocks. It is plenty, or short by our own limit, or by other programs."""
    said = subprocess.check_output([sys.executable, "-c", _HEAP, str(total), str(available)])
    faults_again, blocks = map(float, said.split())
    assert faults_again < 0.2 and blocks == pytest.approx(held, abs=0.2)
