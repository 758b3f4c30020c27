"""What a user waits for beside the network: starting, a picture, a folder and a clip, in one run.

    python benchmarks/waiting.py CLIP [--weights=x4-real] [--count=24] [--repeats=3] [--cpu]

The inputs are CLIP's first frames at 640×360, each time with warm caches. A folder's or a clip's rate is
that of the frames past the first few, so that starting does not count in it. Run it on idle cores.
"""

import argparse
import itertools
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import av
import numpy as np

import drn_jax
from drn_jax import runtime
from drn_jax.evaluation import table
from drn_jax.imaging.io import files

HEIGHT, WIDTH, FEW = 360, 640, 2


def _cpu_time() -> float:
    return sum(os.times()[:4])


def _inputs(clip: str, folder: pathlib.Path, count: int) -> np.ndarray:
    """Writes `FEW` frames and `FEW + count`, as folders and as clips, and gives the first."""
    with av.open(clip) as source:
        decoded = itertools.islice(itertools.cycle(source.decode(video=0)), FEW + count)
        frames = [frame.to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24") for frame in decoded]
    for name, some in (("few", frames[:FEW]), ("many", frames)):
        with av.open(str(folder / f"{name}.mp4"), "w") as container:
            stream = container.add_stream("libx264", 25, width=WIDTH, height=HEIGHT)
            for i, frame in enumerate(some):
                files.write(folder / name / f"{i}.png", frame)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode(None))
    files.write(folder / "one.png", frames[0])
    return frames[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip")
    parser.add_argument("--weights", default="x4-real")
    parser.add_argument("--count", type=int, default=24)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="count CPU seconds, as on a busy machine")
    flags = parser.parse_args()
    runtime.keep_freed_memory()
    clock, scratch = _cpu_time if flags.cpu else time.perf_counter, tempfile.TemporaryDirectory()
    folder = pathlib.Path(scratch.name)
    lr, model = _inputs(flags.clip, folder, flags.count), drn_jax.load(flags.weights)
    sr = model.upscale(lr)

    def python(*words: object) -> Callable:
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # As the command sets it.
        command = [sys.executable, *map(str, words)]
        return lambda: subprocess.run(command, check=True, capture_output=True, env=environment)

    def upscale(name: str) -> Callable:
        return python(
            "-m", "drn_jax.main", "upscale", folder / name, f"--weights={flags.weights}", "--overwrite"
        )

    parts = {
        "starting JAX": python("-c", "import jax; jax.numpy.zeros(1).block_until_ready()"),
        "starting, and loading the weights": python("-c", f"import drn_jax; drn_jax.load({flags.weights!r})"),
        "reading a PNG": lambda: files.read(folder / "one.png"),
        "the network": lambda: model.upscale(lr),
        "writing a PNG": lambda: files.write(folder / "result.png", sr),
        "the whole command on a picture": upscale("one.png"),
    }
    batches = {name: upscale(name) for name in ("few", "many", "few.mp4", "many.mp4")}
    parts["the whole command on a picture"]()  # Fills the cache of compiled programs.
    times: dict[str, list[float]] = {}
    for _, (name, part) in itertools.product(range(flags.repeats), (parts | batches).items()):
        start = clock()
        part()
        times.setdefault(name, []).append(clock() - start)
    took = {name: float(np.median(values)) for name, values in times.items()}

    lines = [[name, f"{took[name]:.2f}", f"{took[name] / took['starting JAX']:.2f}"] for name in parts]
    print(table.markdown([["part", "seconds", "over starting JAX"], *lines]), end="\n\n")
    lines = [["input", "seconds a frame", "of the network's rate"]]
    for name, suffix in (("a folder, to PNG", ""), ("a clip, to H.264", ".mp4")):
        each = (took[f"many{suffix}"] - took[f"few{suffix}"]) / flags.count
        lines.append([name, f"{each:.2f}", f"{took['the network'] / each:.0%}"])
    print(table.markdown(lines))
    scratch.cleanup()


if __name__ == "__main__":
    main()
