"""What surrounds the step: the input pipeline, the loop, and starting up.

python benchmarks/overheads.py FOLDER_OF_2K_PNGS [--only pipeline loop start]
"""

import argparse
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import common
import contenders
import jax
import numpy as np
import psutil

from drn_jax import runtime
from drn_jax.data import cache, sources
from drn_jax.data.batches import Batches
from drn_jax.imaging import files
from drn_jax.training import logs, mesh


def _shape() -> dict[str, int]:
    """The work that speed.py times."""
    return {"batch_size": 4, "crop": 192} if runtime.on_cpu() else {"batch_size": 32, "crop": 384}


def pipeline(photos: str, folder: pathlib.Path) -> None:
    batches, devices = (
        Batches(cache.pyramids(sources.folder(photos), 4), 0, 32, 384),
        mesh.create((jax.device_count(), 1)),
    )
    for steps in (20, 200):
        began = time.perf_counter()
        for batch in mesh.prefetch(lambda step: mesh.load(batches, devices, step), range(steps)):
            jax.block_until_ready(batch)
        rate, memory = 32 * steps / (time.perf_counter() - began), psutil.Process().memory_info().rss / 2**30
        print(f"Pipeline, {steps} batches: {rate:.0f} crops of 384×384 a second; {memory:.2f} GiB resident")


def loop(photos: str, folder: pathlib.Path) -> None:
    """A checkpoint's cost is spread over the default interval, which is too long to wait for."""
    every, shape = 4 if runtime.on_cpu() else 100, _shape()
    config = common.config(
        "x4.py",
        shape | {"data.train": photos, "steps": 5 * every, "log_every": every, "checkpoint_every": 4 * every},
    )
    common.run(config, folder / "loop")
    _, *calm, saving = (
        shape["batch_size"] / line["pictures_per_second"] for line in logs.read_metrics(folder / "loop")
    )
    in_loop, interval = statistics.median(calm), common.config_files.load("configs/x4.py").checkpoint_every
    save = (saving - in_loop) * every
    side, times = shape["crop"] // 4, []
    bare = contenders.ours(
        contenders.Work("train", (4, 30, 16), (shape["batch_size"], side, side), not runtime.on_cpu())
    )
    for _ in range(4):
        began = time.perf_counter()
        for _ in range(every):
            bare.call()
        bare.wait()
        times.append((time.perf_counter() - began) / every)
    share = statistics.median(times[1:]) / (in_loop + save / interval)
    print(f"Loop: {share:.1%} of the bare step's rate; a checkpoint takes {save:.1f} s")


def start(photos: str, folder: pathlib.Path) -> None:
    def command(*words: object) -> subprocess.Popen:
        environment = os.environ | {"DRN_JAX_CACHE": str(folder / "cache")}
        return subprocess.Popen(
            [sys.executable, "-m", "drn_jax.main", *map(str, words)],
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    settings = [f"--config.{k}={v}" for k, v in (_shape() | {"data.train": photos, "log_every": 1}).items()]
    files.write(folder / "small.png", np.array(sources.folder(photos)[0].read().rgb()[:120, :120]))
    for state in ("cold", "warm"):
        began, process = (
            time.perf_counter(),
            command("--config=configs/x4.py", f"--workdir={folder / state}", *settings),
        )
        while not logs.read_metrics(folder / state):
            assert process.poll() is None
            time.sleep(0.1)
        print(f"First step of DRN-S, {state}: {time.perf_counter() - began:.1f} s")
        process.kill()
        for words in (("upscale", folder / "small.png", "--overwrite"), ("--help",)):
            began = time.perf_counter()
            assert command(*words).wait() == 0
            print(f"{words[0]}, {state}: {time.perf_counter() - began:.2f} s")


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
