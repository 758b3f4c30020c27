"""The share of a fast run that saving and validating take, with its workdir in a slow emulated bucket.

    python -m benchmarks.pauses [--steps=20000 --latency=0.1]

A step takes milliseconds, and both are asked for every 200 steps. The first pause of each kind, which
compiles, and the last, which ends the run, are left out. It needs the `test` extra.
"""

import argparse
import collections
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks import stand_ins

SETTINGS = {"model.scale": 2, "model.blocks": 1, "model.width": 8, "batch_size": 4, "crop": 32}
SETTINGS |= {"eval_every": 200, "checkpoint_every": 200, "optimizer.learning_rate": 1e-3}


def _measure(steps: int) -> None:
    import drn_jax
    from drn_jax import runtime, storage
    from drn_jax.training import run
    from drn_jax.training.workdir import checkpoints

    calls, sent = collections.defaultdict(list), collections.Counter()

    def timed(owner: type, name: str) -> None:
        method = getattr(owner, name)

        def wrapper(*arguments: Any, **options: Any) -> Any:
            began, result = time.perf_counter(), method(*arguments, **options)
            calls[name].append((began, time.perf_counter(), bool(result)))
            return result

        setattr(owner, name, wrapper)

    def write(path: Any, data: bytes, method: Callable = storage.write) -> None:
        sent[os.fspath(path)] += len(data)
        method(path, data)

    timed(run._Pauses, "save"), timed(run._Pauses, "validate"), timed(checkpoints.Checkpoints, "_save")
    storage.write = write
    runtime.keep_freed_memory()
    config = drn_jax.load_config(
        "demo", [f"--config.{k}={v}" for k, v in (SETTINGS | {"steps": steps}).items()]
    )
    drn_jax.train(config, "gs://bucket/run")

    whole = calls["validate"][-1][0] - calls["save"][0][1]
    saving, validating = (sum(end - began for began, end, _ in calls[k][1:-1]) for k in ("save", "validate"))
    upload = sum(end - began for began, end, _ in calls["_save"]) / len(calls["_save"])
    print(
        f"{whole:.0f} s at {1e3 * whole / steps:.1f} ms a step, with {len(calls['save'])} of each asked "
        f"for.\n{len(calls['_save'])} checkpoints, of {upload:.1f} s each in the background, held the steps "
        f"up for {saving / whole:.1%}.\n{sum(done for *_, done in calls['validate'])} validations took "
        f"{validating / whole:.1%}."
    )
    events = {name: size for name, size in sent.items() if "tfevents" in name}
    stored = sum(storage.epath.Path(name).stat().length for name in events)
    print(f"{sum(events.values()):,} bytes of events were sent, and {stored:,} are stored.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--latency", type=float, default=0.1, help="seconds that each request waits")
    flags = parser.parse_args()
    with stand_ins.bucket(flags.latency) as environment:  # Its clients read that when they are imported.
        code = f"from benchmarks import pauses; pauses._measure({flags.steps})"
        subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)


if __name__ == "__main__":
    main()
