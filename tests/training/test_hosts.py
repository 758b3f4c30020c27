"""What hosts ask of JAX on hardware and clusters that are not here. Nothing connects."""

import dataclasses
import importlib.util
import itertools
import socket

import jax
import numpy as np
import pytest
from helpers import train_command

from drn_jax import runtime
from drn_jax.errors import UserError
from drn_jax.training import hosts, mesh

_OPEN_MPI = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_LOCAL_RANK": "1"}


@pytest.fixture
def asked(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **options: calls.append((args, options)))
    return calls


def test_a_cluster_is_known_by_its_environment_alone():
    assert hosts.in_cluster({"SLURM_STEP_NUM_TASKS": "4"})
    assert hosts.in_cluster({"TPU_WORKER_HOSTNAMES": "a,b"})
    assert not hosts.in_cluster({"SLURM_NTASKS": "4", "TPU_WORKER_HOSTNAMES": "localhost"})


@pytest.mark.parametrize(
    ("name", "resolves_to", "bound"),
    [
        ("10.0.0.1", None, "10.0.0.1"),
        ("127.0.0.1", None, "127.0.0.1"),
        ("[::1]", None, "[::1]"),
        ("localhost", "127.0.0.1", "localhost"),
        ("node1", "10.0.0.1", "node1"),
        ("node1", "127.0.1.1", "[::]"),
    ],
)
def test_the_coordinator_listens_where_the_others_can_reach_it(asked, monkeypatch, name, resolves_to, bound):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(0, 0, 0, "", (resolves_to, 8476))])
    hosts.connect(f"{name}:8476", 2, 0, False)
    assert asked[0][1]["coordinator_bind_address"] == f"{bound}:8476"


@pytest.mark.parametrize(
    "flags", [("node1", 2, 0), ("node1:port", 2, 1), ("a:1", 2, 2), ("a:1", None, None), (None, 2, 0)]
)
def test_hosts_named_amiss(asked, flags):
    with pytest.raises(UserError, match="ADDRESS:PORT"):
        hosts.connect(*flags, False)
    assert not asked


def test_open_mpi_5(asked, monkeypatch):
    for name, value in _OPEN_MPI.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("OMPI_MCA_orte_hnp_uri", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="--coordinator.*mpi4py"):
        hosts.connect(None, None, None, False)
    hosts.connect("10.0.0.1:8476", None, None, False)
    assert asked.pop()[0] == ("10.0.0.1:8476", 4, 3, [1])
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "mpi4py")
    hosts.connect(None, None, None, False)
    assert asked == [((), {"cluster_detection_method": "mpi4py"})]


def test_a_cluster_that_jax_cannot_find(cli, photos, tmp_path, monkeypatch):
    def initialize(**_):
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    assert "--hosts=N" in cli(*train_command(tmp_path, photos), "--cluster", status=1).err


@pytest.mark.parametrize(
    ("backend", "count", "own", "off"),
    [("gpu", 2, False, True), ("gpu", 2, True, False), ("gpu", 1, False, False), ("tpu", 2, False, False)],
)
def test_gpu_hosts_do_not_keep_separate_compilation_caches(monkeypatch, backend, count, own, off):
    changes = {}
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "process_count", lambda: count)
    monkeypatch.setattr(jax.config, "update", changes.__setitem__)
    if own:
        monkeypatch.setenv("DRN_JAX_CACHE", "elsewhere")  # So JAX's folder is no longer ours.
    runtime.compile_alike_on_all_hosts()
    assert changes == ({"jax_enable_compilation_cache": False} if off else {})


@dataclasses.dataclass(frozen=True)
class Chip:
    id: int
    coords: tuple
    device_kind: str = "TPU v4"
    platform: str = "tpu"
    slice_index: int = 0
    core_on_chip: int = 0
    process_index: int = 0


@pytest.mark.parametrize("sizes", [(16, 4), (32, 2), (64, 1)])
def test_chips_that_share_a_crop_are_neighbours_on_a_tpu(monkeypatch, sizes):
    places = np.random.default_rng(0).permutation(list(itertools.product(range(4), repeat=3))).tolist()
    monkeypatch.setattr(jax, "devices", lambda: [Chip(i, tuple(place)) for i, place in enumerate(places)])
    grid = np.array([[chip.coords for chip in row] for row in mesh.create(sizes).devices])
    assert grid.shape == (*sizes, 3) and len(np.unique(grid.reshape(-1, 3), axis=0)) == 64
    assert ((np.ptp(grid, axis=1) > 0).sum(axis=1) <= 1).all()  # Each crop's chips lie along one axis.


def test_a_crop_stays_on_one_gpu_host(monkeypatch):
    cards = [Chip(i, (), "NVIDIA H100", "gpu", slice_index=i % 2) for i in range(16)]
    monkeypatch.setattr(jax, "devices", lambda: cards)
    assert [{card.slice_index for card in row} for row in mesh.create((4, 4)).devices] == [{0}, {0}, {1}, {1}]
