"""An estimate, not a measurement: step times on 8 to 256 chips, from operations and collective bytes.

    python benchmarks/scaling.py [--flops=1e14 --bandwidth=4e10 --latency=1e-5]

It assumes that nothing overlaps. Gradients take one ring all-reduce in float32. Where chips share
a crop, each 3×3 convolution swaps edge rows and each channel attention's mean is all-reduced, both ways.
"""

import argparse

from drn_jax import config_files
from drn_jax.evaluation import table
from drn_jax.models import cost
from drn_jax.models.model import count
from drn_jax.training import experiment, mesh


def _seconds(name: str, chips: int, flags: argparse.Namespace) -> tuple[tuple[int, int], float, float, int]:
    config = config_files.load_config(f"configs/{name}.py")
    model = experiment.resolve(config, "", resuming=False).model
    side = config.crop // model.scale
    shape = mesh.shape(chips, config.batch_size, side)
    compute = 6 * cost.per_pixel(model).multiply_adds * side**2 * config.batch_size / chips / flags.flops
    sent, messages = 2 * 4 * count(model.shapes) * (chips - 1) / chips, 1
    for stage in range(model.stages if shape[1] > 1 else 0):
        channels = model.shapes["primal"][f"stage{stage}"]["blocks"]["conv1"]["bias"].shape[-1]
        swaps = 2 * 2 * config.model.blocks  # Two convolutions a block, forward and backward.
        sent += swaps * 2 * (side << stage) * channels * 2  # Two bfloat16 rows each.
        messages += swaps + 2 * config.model.blocks
    return shape, compute, sent / flags.bandwidth + messages * flags.latency, config.steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--flops", type=float, default=1e14, help="that one chip sustains")
    parser.add_argument("--bandwidth", type=float, default=4e10, help="bytes a second, for one chip")
    parser.add_argument("--latency", type=float, default=1e-5, help="seconds for one collective")
    flags = parser.parse_args()
    lines = [["config", "chips", "mesh", "compute, ms", "collectives, ms", "whole run, hours"]]
    for name in ("x4", "x4_pod"):
        for chips in (8, 32, 64, 256):
            shape, compute, talk, steps = _seconds(name, chips, flags)
            figures = (1e3 * compute, 1e3 * talk, steps * (compute + talk) / 3600)
            lines.append([name, str(chips), "{} × {}".format(*shape), *(f"{x:.1f}" for x in figures)])
    print(table.markdown(lines))


if __name__ == "__main__":
    main()
