"""What surrounds the step: the input pipeline, the loop, and starting up.

python benchmarks/overheads.py FOLDER_OF_2K_PNGS [--only pipeline loop start]
"""

import argparse
import contextlib
import itertools
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from typing import Any
from unittest import mock

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the command does.

import common
import contenders
import jax
import numpy as np
import psutil

from drn_jax import config as config_lib
from drn_jax import runtime
from drn_jax.data import cache, mix, sources
from drn_jax.data.batches import Batches
from drn_jax.imaging.io import files
from drn_jax.training import feeding, mesh
from drn_jax.training.workdir import logs


def _shape() -> dict[str, int]:
    """The work that speed.py times."""
    return {"batch_size": 4, "crop": 192} if runtime.on_cpu() else {"batch_size": 32, "crop": 384}


def _spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def pipeline(photos: str, folder: pathlib.Path) -> None:
    """Crops a second as the loop gets them, on one core and on all, in turns."""
    pyramids, devices = cache.pyramids(sources.folder(photos), 4), mesh.create((jax.device_count(), 1))
    cores = sorted(os.sched_getaffinity(0))

    def rate(batches: Batches, steps: int, allowed: list[int]) -> float:
        for thread in psutil.Process().threads():
            os.sched_setaffinity(thread.id, allowed)
        with contextlib.closing(feeding.feed(batches, devices, range(10**6))) as fed:
            marks = [
                time.perf_counter() for _ in map(jax.block_until_ready, itertools.islice(fed, 10 + steps))
            ]
        return batches.size * steps / (marks[-1] - marks[9])

    for name, crop, degradation, candidates, steps in (
        ("x4", 384, "bicubic", 1, 300),
        ("x4_fast", 192, "bicubic", 8, 300),
        ("x4_fast with mild", 192, "mild", 8, 60),
        ("x4_fast with wild", 192, "wild", 8, 40),
    ):
        batches = Batches(pyramids, 0, 32, crop, mix.degradation(degradation, None), candidates=candidates)
        one, every = np.array(
            [[rate(batches, steps, some) for some in (cores[:1], cores)] for _ in range(3)]
        ).T
        print(
            f"{name}: {np.median(one):.0f} crops a second on one core and {np.median(every):.0f} on "
            f"{len(cores)}, {_spread(list(every / one), '.2f')} times as many"
        )


def loop(photos: str, folder: pathlib.Path) -> None:
    """At each log line the bare step takes a turn, so that a drift in the machine's speed meets both.

    The default intervals are too long to wait for: log lines come far more often, and the cost of one
    checkpoint is spread over the default number of steps.
    """
    every, turns, shape = 3 if runtime.on_cpu() else 100, 12, _shape()
    intervals = {"steps": (turns + 2) * every, "log_every": every, "checkpoint_every": (turns + 1) * every}
    sizes = (shape["batch_size"], shape["crop"] // 4, shape["crop"] // 4)
    bare = contenders.ours(contenders.Work("train", (4, 30, 16), sizes, not runtime.on_cpu()))
    write, marks = logs.Logs.scalars, []

    def write_and_take_a_turn(*line: Any) -> None:
        write(*line)
        began = time.perf_counter()
        for _ in range(every):
            bare.call()
        bare.wait()
        marks.append((began, time.perf_counter()))

    with mock.patch.object(logs.Logs, "scalars", write_and_take_a_turn):
        common.run(common.config("x4.py", shape | intervals | {"data.train": photos}), folder / "loop")
    # Before its log line, a checkpoint tries a step. The last turn has such a trial and a save.
    *looped, _, saving = (began - ended for (_, ended), (began, _) in itertools.pairwise(marks))
    save = saving - statistics.median(looped)
    saved = save * every / config_lib.defaults().checkpoint_every
    shares = [(end - start) / (one + saved) for (start, end), one in zip(marks[1:], looped, strict=False)]
    print(f"Loop: {_spread(shares, '.1%')} of the bare step's rate; a checkpoint takes {save:.1f} s")


def start(photos: str, folder: pathlib.Path) -> None:
    """Cold is with nothing in our cache: no kernel, no compiled program and no decoded picture."""

    def command(cache_name: str, *words: object) -> subprocess.Popen:
        return subprocess.Popen(
            [sys.executable, "-m", "drn_jax.main", *map(str, words)],
            env=os.environ | {"DRN_JAX_CACHE": str(folder / cache_name)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def first_step() -> None:
        workdir, settings = tempfile.mkdtemp(dir=folder), _shape() | {"data.train": photos, "log_every": 1}
        overrides = (f"--config.{name}={value}" for name, value in settings.items())
        with command("train", "--config=configs/x4.py", f"--workdir={workdir}", *overrides) as process:
            while not logs.read_metrics(workdir):
                assert process.poll() is None
                time.sleep(0.1)
            process.kill()

    def upscale() -> None:
        assert command("upscale", "upscale", folder / "small.png", "--overwrite").wait() == 0

    def usage() -> None:
        assert command("help", "--help").wait() == 0

    files.write(folder / "small.png", np.array(sources.folder(photos)[0].read().rgb()[:120, :120]))
    for name, run in {"First step of DRN-S": first_step, "Upscaling 120×120": upscale, "Help": usage}.items():
        cold, *warm = timeit.repeat(run, number=1, repeat=4)
        print(f"{name}: {cold:.2f} s cold, {_spread(warm, '.2f')} s warm")


def main() -> None:
    parts = {part.__name__: part for part in (pipeline, loop, start)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    flags = parser.parse_args()
    runtime.keep_freed_memory()
    runtime.cache_compilations()
    with tempfile.TemporaryDirectory() as folder:
        for name in flags.only:
            parts[name](flags.photos, pathlib.Path(folder))


if __name__ == "__main__":
    main()
