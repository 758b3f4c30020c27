"""Kills a run again and again with SIGKILL, and checks that it ends as an undisturbed one does.

    python benchmarks/kills.py PHOTOS [--kills=30]

Kills come while pictures are decoded, at random moments of training, and inside saves.
A fifth of them hit one host of a two-host run.
"""

import argparse
import contextlib
import os
import pathlib
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from drn_jax.training.workdir import logs
from drn_jax.weights import lookup

SETTINGS = {
    **{"model.scale": 2, "model.blocks": 1, "model.width": 8, "batch_size": 4, "crop": 32, "data.eval": ""},
    **{"optimizer.ema": 0.9, "log_every": 5, "checkpoint_every": 20},
}


def _start(photos: str, folder: pathlib.Path, hosts: int, steps: int) -> list[subprocess.Popen]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    settings = SETTINGS | {"steps": steps, "data.train": photos, "data.cache": folder / "cache"}
    command = [sys.executable, "-m", "drn_jax.main", "--config=configs/x4.py", f"--workdir={folder / 'run'}"]
    command += [f"--config.{name}={value}" for name, value in settings.items()]
    command += [f"--coordinator=127.0.0.1:{port}", f"--hosts={hosts}"] if hosts > 1 else []
    folder.mkdir(exist_ok=True)
    with (folder / "log").open("a") as log:
        return [
            subprocess.Popen(command + [f"--host={i}"] * (hosts > 1), stdout=log, stderr=log)
            for i in range(hosts)
        ]


def _finish(processes: list[subprocess.Popen], folder: pathlib.Path) -> tuple[str, list]:
    if any([process.wait() for process in processes]):
        sys.exit(f"A run failed:\n{(folder / 'log').read_text()[-3000:]}")
    return lookup.load(folder / "run").digest(), [
        (line["step"], line["loss"]) for line in logs.read_metrics(folder / "run")
    ]


def _moment(kind: str, folder: pathlib.Path) -> Callable[[], bool]:
    """A test for whether the time to kill has come."""

    def found(pattern: str) -> set[pathlib.Path]:
        with contextlib.suppress(FileNotFoundError):
            return set(folder.glob(pattern))
        return set()

    decoded, events = found("cache/*"), found("run/events.*")

    def stepping() -> bool:  # A new event file, which has grown past its two opening records.
        return any(path.stat().st_size > 200 for path in found("run/events.*") - events)

    return {
        "decoding": lambda: len(found("cache/*")) > len(decoded) + 3,
        "training": stepping,
        "saving": lambda: stepping() and bool(found("run/checkpoints/*tmp*")),
    }[kind]


def _trial(photos: str, root: pathlib.Path, hosts: int, kills: int, rng: random.Random) -> bool:
    steps, folder = 20 * kills, root / f"killed-{hosts}"
    wanted = _finish(_start(photos, root / f"calm-{hosts}", hosts, steps), root / f"calm-{hosts}")
    for i in range(kills):
        kind = "decoding" if i < kills // 6 else ("training", "saving")[i % 2]
        has_come, processes = _moment(kind, folder), _start(photos, folder, hosts, steps)
        while not has_come():
            if any(process.poll() is not None for process in processes):
                sys.exit(f"The run ended before kill {i + 1}:\n{(folder / 'log').read_text()[-3000:]}")
            time.sleep(0.01)
        time.sleep(rng.uniform(0, {"decoding": 0.02, "training": 1, "saving": 0.3}[kind]))
        victim = rng.randrange(hosts)
        processes[victim].kill()
        time.sleep(1 if hosts > 1 else 0)  # Then a scheduler would take the survivor down.
        for process in processes:
            process.kill()
            process.wait()
        left = sorted(path.name for path in folder.glob("run/checkpoints/*"))
        print(f"Killed host {victim} of {hosts} while {kind}; checkpoints: {left}", flush=True)
    same = _finish(_start(photos, folder, hosts, steps), folder) == wanted
    print(
        f"{hosts} host(s), {kills} kills: weights and losses are {'as' if same else 'NOT as'} without them."
    )
    return same


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", help="a folder of 60 pictures or more")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    rng, shares = random.Random(flags.seed), {1: flags.kills - flags.kills // 5, 2: flags.kills // 5}
    with tempfile.TemporaryDirectory() as root:
        sys.exit(
            not all(
                [
                    _trial(flags.photos, pathlib.Path(root), *share, rng)
                    for share in shares.items()
                    if share[1]
                ]
            )
        )


if __name__ == "__main__":
    main()
