"""Several devices and several hosts, in real processes that talk over loopback."""

import itertools
import json
import shutil
import signal
import time

import numpy as np
import pytest
from helpers import TINY, finish, flags, free_port, python, train_command

from drn_jax.training.workdir import logs
from drn_jax.weights import lookup

_COMMANDS = (
    "import json, sys; from drn_jax.main import main; sys.exit(max(map(main, json.loads(sys.argv[1]))))"
)


def _start(commands, count, devices):
    port = free_port()

    def joined(host):
        return [f"--coordinator=127.0.0.1:{port}", f"--hosts={count}", f"--host={host}"] if count > 1 else []

    return [
        python("-c", _COMMANDS, json.dumps([commands[0] + joined(i), *commands[1:]]), devices=devices)
        for i in range(count)
    ]


def _column(workdir, name):
    return [line[name] for line in logs.read_metrics(workdir) if name in line]


def test_eight_devices_equal_one_and_the_step_lowers_for_a_pod():
    finish(python("tests/training/sharded_step.py", devices=8))


@pytest.mark.parametrize(("count", "devices"), [(1, 4), (2, 2)])
def test_every_layout_gives_the_same_run(cli, photos, tmp_path, count, devices):
    def train(name, steps):
        return train_command(tmp_path / name, photos, steps=steps, eval_every=3, data__eval=photos)

    def adapt(name):
        settings = {k: v for k, v in TINY.items() if not k.startswith("model.")} | {
            "steps": 3,
            "data.train": photos,
            "data.eval": photos,
        }
        weights = tmp_path / "one"
        return [
            "adapt",
            str(photos),
            f"--weights={weights}",
            f"--workdir={tmp_path / name}",
            "--config=configs/x4.py",
            *flags(settings),
        ]

    cli(*train("one", 3))
    shutil.copytree(tmp_path / "one", tmp_path / "one then many")
    cli(*train("one", 6))
    cli(*adapt("adapt one"))
    finish(
        *_start([train("many then one", 3), train("one then many", 6), adapt("adapt many")], count, devices)
    )
    cli(*train("many then one", 6))
    for name, wanted in (("many then one", "one"), ("one then many", "one"), ("adapt many", "adapt one")):
        for column in ("step", "loss", "dual_loss", "psnr"):
            assert (expected := _column(tmp_path / wanted, column)), (wanted, column)
            np.testing.assert_allclose(_column(tmp_path / name, column), expected, rtol=1e-4)
    assert len(list((tmp_path / "adapt many").glob("events.*"))) == 1


def test_sigterm_to_one_host_stops_both_at_a_saved_step(photos, tmp_path):
    processes = _start([train_command(tmp_path, photos, steps=100_000)], 2, 2)
    while not logs.read_metrics(tmp_path) and all(process.poll() is None for process in processes):
        time.sleep(0.1)
    processes[1].send_signal(signal.SIGTERM)
    outputs = finish(*processes, status=75)
    step = lookup.load(tmp_path).notes["step"]
    assert all(f"saved at step {step}." in output for output in outputs)
    assert _column(tmp_path, "step") == list(range(1, step + 1))


_HOSTS_ALONE = """
import sys, time
import numpy as np
from drn_jax.training import hosts
hosts.connect(sys.argv[1], 2, host := int(sys.argv[2]), False)
assert hosts.from_first({"duals": np.full(3, host + 1.0)})["duals"].tolist() == [1, 1, 1]
for seconds in (0.5, 600):
    with hosts.stopping_at_once(), hosts.first_before_others("sources"):
        if hosts.is_first():
            print("preparing", flush=True)
            time.sleep(seconds)
"""


@pytest.mark.parametrize("signalled", [0, 1])
def test_sigterm_to_either_host_ends_both_while_the_first_prepares(signalled):
    address = f"127.0.0.1:{free_port()}"
    processes = [python("-c", _HOSTS_ALONE, address, host) for host in range(2)]
    assert len(list(itertools.islice((x for x in processes[0].stdout if x == "preparing\n"), 2))) == 2
    processes[signalled].send_signal(signal.SIGTERM)
    assert "before training began" in finish(*processes, status=75)[1]
