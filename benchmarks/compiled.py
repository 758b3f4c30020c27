"""Compiles the step and the predictor for GPUs that need not be there. Nothing runs, and nothing is timed.

    pip install "jax[cuda12]"
    python benchmarks/compiled.py --output=compiled.json [--rows 'x4 on 1' ...]

The status is 1 if a plan would overflow its card. A row takes a minute or two for each split of the batch
that it tries, and rows that the output already holds for this code are not repeated.
"""

import argparse
import functools
import hashlib
import json
import os
import pathlib
from typing import Any
from unittest import mock

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_autotune_level=0"  # It needs a card.

import hlo
import jax
import numpy as np
from jax.experimental import topologies

import drn_jax
from drn_jax import config_files, runtime
from drn_jax.evaluation import table
from drn_jax.inference import forward
from drn_jax.inference.predictor import for_prediction
from drn_jax.models.model import Model
from drn_jax.training import experiment, mesh, plan

# An H100 SXM, as XLA's GpuTargetConfigProto describes it.
_H100 = """
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 29 }
gpu_device_info {
  name: "NVIDIA H100 80GB HBM3"  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  driver_version: "13.0.0"  runtime_version: "12.9.0"  dnn_version: "9.29.0"
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84942979072  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_core: 233472  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  threads_per_warp: 32  threads_per_core_limit: 2048  threads_per_block_limit: 1024
  thread_dim_limit_x: 1024  thread_dim_limit_y: 1024  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}"""
# A GeForce RTX 2080 Ti, of compute capability 7.5, which has no bfloat16.
_2080_TI = """
platform_name: "CUDA"  device_description_str: "NVIDIA GeForce RTX 2080 Ti"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  name: "NVIDIA GeForce RTX 2080 Ti"  cuda_compute_capability { major: 7 minor: 5 }
  driver_version: "13.0.0"  runtime_version: "12.9.0"  dnn_version: "9.10.2"
  core_count: 68  fpus_per_core: 64  clock_rate_ghz: 1.545
  device_memory_size: 11811160064  memory_bandwidth: 616000000000  l2_cache_size: 5767168
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_core: 65536  shared_memory_per_block: 49152  shared_memory_per_block_optin: 65536
  threads_per_warp: 32  threads_per_core_limit: 1024  threads_per_block_limit: 1024
  thread_dim_limit_x: 1024  thread_dim_limit_y: 1024  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}"""
_JAX_SHARE = 0.75  # Of a card's memory, which JAX takes by default.
_CONFIGS = {"x4": "x4.py", "x4:L": "x4.py:L", "x8": "x8.py", "x8:L": "x8.py:L", "x4_fast": "x4_fast.py"}


def _cards(shape: tuple[int, int], card: str = _H100) -> jax.sharding.Mesh:
    cards = topologies.get_topology_desc("card", "cuda", target_config=card, topology=f"1x1x{np.prod(shape)}")
    return jax.sharding.Mesh(
        np.reshape(cards.devices, shape), mesh.AXES, axis_types=(jax.sharding.AxisType.Auto,) * 2
    )


def _step(name: str, cards: int, gigabytes: float, *overrides: str, card: str = _H100) -> dict[str, Any]:
    config = config_files.load_config(f"configs/{_CONFIGS[name]}", overrides)
    resolved, room = experiment.resolve(config, "", resuming=False), int(_JAX_SHARE * gigabytes * 1e9)
    shape = mesh.shape(cards, config.batch_size, config.crop // config.model.scale, config.compute.row_shards)
    fitted = plan.fitting(plan.options(resolved.config, resolved.model, _cards(shape, card)), room)
    return hlo.report(fitted.compiled()) | {
        "room_gib": room / 2**30,
        "dtype": np.dtype(fitted.recipe.model.dtype).name,
        "parts": fitted.recipe.accumulate,
        "remat": fitted.recipe.model.remat,
    }


def _predictor(padded: bool) -> dict[str, Any]:
    """DRN-S to 1080p, at its exact size as a picture or a video runs, or padded as among many sizes."""
    model, size = for_prediction(Model.of(4), "bfloat16"), np.array([270, 480])
    lr = np.zeros((1, *((368, 512) if padded else size), 3), np.float32)
    place = forward.place(model, size, np.stack([0 * size, size]), None) if padded else None
    run = jax.jit(
        functools.partial(forward.run, model, rounded=True), in_shardings=mesh.replicated(_cards((1, 1)))
    )
    return hlo.report(run.lower({"primal": model.shapes["primal"]}, lr, place).compile())


ROWS = {
    f"{name} on {cards}": functools.partial(_step, name, cards, 80) for name in _CONFIGS for cards in (1, 8)
}
ROWS["x4 on 8, rows in 4"] = functools.partial(_step, "x4", 8, 80, "--config.compute.row_shards=4")
ROWS["x4 on a 2080 Ti"] = functools.partial(_step, "x4", 1, 11 * 2**30 / 1e9, card=_2080_TI)
ROWS["predictor"] = functools.partial(_predictor, False)
ROWS["predictor, padded"] = functools.partial(_predictor, True)
for _name in ("x4", "x8:L"):
    ROWS |= {f"{_name} in {size} GB": functools.partial(_step, _name, 1, size) for size in (8, 16, 24)}


def _code() -> str:
    """Of what decides the programs."""
    package = pathlib.Path(drn_jax.__file__).parent
    paths = sorted([*package.rglob("*.py"), *package.parent.glob("configs/*.py")])
    return hashlib.sha256(
        b"".join(path.read_bytes() for path in paths) + jax.__version__.encode()
    ).hexdigest()


def _table(rows: dict[str, dict]) -> str:
    lines = [["program", "type", "parts", "kernels", "GB moved", "GiB / room", "collectives", "MB sent"]]
    for name, row in rows.items():
        memory = " / ".join(f"{row[k]:.1f}" for k in ("memory_gib", "room_gib") if k in row)
        shared = ", ".join(f"{count} {kind}" for kind, count in row["collectives"].items())
        sent = f"{row['collective_megabytes']:.0f}" if shared else ""
        lines.append(
            [
                name,
                row.get("dtype", "bfloat16"),
                str(row.get("parts", "")),
                str(row["kernels"]),
                f"{row['gigabytes']:.1f}",
                memory,
                shared,
                sent,
            ]
        )
    return table.markdown(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--output", type=pathlib.Path, required=True)
    parser.add_argument(
        "--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help="; ".join(ROWS)
    )
    flags = parser.parse_args()
    result = {"code": _code(), "jax": jax.__version__, "rows": {}}
    if (
        flags.output.exists()
        and (earlier := json.loads(flags.output.read_text())).get("code") == result["code"]
    ):
        result = earlier
    rows = result["rows"]
    with mock.patch.object(runtime, "on_cpu", lambda: False):  # So that the accelerators' paths are traced.
        for name in (name for name in flags.rows if name not in rows):
            rows[name] = ROWS[name]()
            jax.clear_caches()
            result["gigabytes"] = rows.get("x4 on 1", {}).get("gigabytes")
            flags.output.write_text(json.dumps(result, indent=2))
    print(_table(rows))
    if over := [name for name, row in rows.items() if row["memory_gib"] > row.get("room_gib", np.inf)]:
        raise SystemExit(f"These plans overflow their cards: {'; '.join(over)}.")


if __name__ == "__main__":
    main()
