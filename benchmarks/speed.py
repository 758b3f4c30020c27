"""Times our default step and predictor beside PyTorch's, in turns, on random data.

    python benchmarks/speed.py --output=speed.json [--models x4 x8 x4:L x8:L]

plain: as the official code runs: float32, eager, NCHW, a host sync each step.
tuned: channels-last, fused Adam and our allocator settings; on a GPU also bfloat16 and torch.compile.

Each contender has a process of its own, so that its memory can be told from the others'.
"""

import argparse
import importlib.metadata
import json
import math
import multiprocessing
import os
import pathlib
import re
import shutil
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

import contenders
from contenders import Work


def _peak_resident() -> int:
    """`getrusage` would count what the parent held when it forked."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[0])


def _serve(name: str, work: Work, pipe: Connection) -> None:
    """Answers each count of calls with the seconds for one, and the peak memory so far."""
    contender = contenders.ours(work) if name == "ours" else contenders.pytorch(work, name == "tuned")
    pipe.send("ready")
    while calls := pipe.recv():
        if work.gpu and calls > 1:  # Takes back the memory that it gave up for the others' turns.
            contender.call()
            contender.wait()
        began = time.perf_counter()
        for _ in range(calls):
            contender.call()
        contender.wait()
        seconds = (time.perf_counter() - began) / calls
        contender.release()
        pipe.send((seconds, contender.peak() if work.gpu else _peak_resident()))


def _race(work: Work, rounds: int) -> dict[str, dict[str, float]]:
    context, pipes, first, results = multiprocessing.get_context("spawn"), {}, {}, {}

    def turn(name: str, calls: int) -> tuple[float, int]:
        pipes[name].send(calls)
        return pipes[name].recv()

    for name in ("ours", "plain", "tuned"):
        pipes[name], theirs = context.Pipe()
        context.Process(target=_serve, args=(name, work, theirs), daemon=True).start()
        theirs.close()
        pipes[name].recv()
        first[name] = turn(name, 1)[0]
    turns = [{name: turn(name, 10 if work.gpu else 1) for name in pipes} for _ in range(rounds)]
    for name, pipe in pipes.items():
        pipe.send(0)
        times = [one[name][0] for one in turns]
        results[name] = {"seconds": statistics.median(times), "fastest": min(times), "slowest": max(times)}
        results[name]["compile_seconds"] = max(0, first[name] - statistics.median(times))
        results[name]["peak_gib"] = turns[-1][name][1] / 2**30
    return results


def _machine(gpu: bool) -> dict[str, Any]:
    """With the rate of large matrix products, in the type that we compute in."""
    import jax

    from drn_jax import runtime

    side, times = 8192 if gpu else 2048, []
    x = jax.random.normal(jax.random.key(0), (side, side), runtime.compute_dtype())
    for _ in range(12):
        began = time.perf_counter()
        (x @ x).block_until_ready()
        times.append(time.perf_counter() - began)
    versions = {name: importlib.metadata.version(name) for name in ("jax", "torch")}
    return {
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "matrix_flops": 2 * side**3 / min(times),
        **versions,
    }


def _measure(model: str, tasks: list[str], rounds: int, gpu: bool, matrix_flops: float) -> dict[str, Any]:
    from drn_jax import config as config_lib
    from drn_jax.models import cost
    from drn_jax.models.model import Model

    scale, result = int(model[1]), {}
    sizes = config_lib.paper(scale, model[3:] or "S").model
    shapes = {  # HR sizes, the same at every scale.
        "train": (32, 384, 384) if gpu else (4, 192, 192),
        "upscale": (1, 1080, 1920) if gpu else (1, 1024, 1024),
    }
    for task in tasks:
        n, height, width = shapes[task]
        work = Work(task, (scale, sizes.blocks, sizes.width), (n, height // scale, width // scale), gpu)
        flop = (
            (6 if task == "train" else 2)
            * cost.per_pixel(Model.of(scale, blocks=sizes.blocks, width=sizes.width)).multiply_adds
            * math.prod(work.lr_shape)
        )
        race = _race(work, rounds)
        for who, one in race.items():
            one["share_of_matrix_rate"] = flop / one["seconds"] / matrix_flops
            print(model, task, who, *(f"{key}={value:.3g}" for key, value in one.items()), flush=True)
        result[task] = {"input": work.lr_shape, **race}
        result |= {
            f"{task}_vs_{who}": race[who]["seconds"] / race["ours"]["seconds"] for who in ("plain", "tuned")
        }
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--output", required=True, help="JSON; the first model's results are at its top")
    parser.add_argument("--models", nargs="+", default=["x4"], choices=["x4", "x8", "x4:L", "x8:L"])
    parser.add_argument("--tasks", nargs="+", default=["train", "upscale"], choices=["train", "upscale"])
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    gpu = shutil.which("nvidia-smi") is not None and os.environ.get("JAX_PLATFORMS") != "cpu"
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "OPENBLAS_NUM_THREADS": "1"}
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")

    with tempfile.TemporaryDirectory() as cold:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cold
        machine, results = _machine(gpu), {}
        for model in flags.models:
            results[model] = _measure(model, flags.tasks, flags.rounds, gpu, machine["matrix_flops"])
            record = results[flags.models[0]] | {"machine": machine, "models": results}
            pathlib.Path(flags.output).write_text(json.dumps(record, indent=2))
            print(model, *(f"{key}={value:.2f}" for key, value in results[model].items() if "_vs_" in key))


if __name__ == "__main__":
    main()
