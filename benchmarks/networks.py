"""The window-attention network beside the compact DRN at equal training time, with and without D.

    python benchmarks/networks.py DATA --output=runs/networks [--seconds=90]

It first times each network's step, which needs a quiet machine, and keeps those times in the output.
Each network then trains for the steps that fill the seconds. Without D, the steps are the same.
"""

import functools
import json
import statistics
import time

import common
import jax
from ml_collections import ConfigDict

from drn_jax.evaluation import table
from drn_jax.models.model import count
from drn_jax.training import experiment, feeding, mesh, step, train

CONFIGS = {"DRN": "compact.py:x4", "attention": "attention.py"}


def _seconds_a_step(config: ConfigDict, workdir: str) -> float:
    with train.prepare(experiment.resolve(config, workdir)) as run:
        plan, times = run.plan, []
        train_step, batch = plan.step, feeding.load(run.batches, plan.mesh, 0)
        state = jax.jit(functools.partial(step.new_state, plan.recipe))(run.first_params())
        state = mesh.replicate(state, plan.mesh)
        for _ in range(15):
            began = time.perf_counter()
            state, _ = jax.block_until_ready(train_step(state, batch))
            times.append(time.perf_counter() - began)
        return statistics.median(times)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=90)
    flags = parser.parse_args()
    parts = common.split(flags.data / "photos", flags.output)
    shared = {"data.train": parts.paired, "batch_size": 6, "crop": 96}
    if not (kept := flags.output / "step_seconds.json").exists():
        timed = {
            name: _seconds_a_step(common.config(file, shared), flags.output / f"timing-{name}")
            for name, file in CONFIGS.items()
        }
        kept.write_text(json.dumps(timed))
    tests = [common.examples(folder, 4) for folder in (parts.tuning, flags.data / "benchmark/Set5")]
    lines = [["network", "parameters", "steps", "λ", "held-out PSNR", "Set5"]]
    for name, seconds in json.loads(kept.read_text()).items():
        for weight in (0.1, 0):
            steps = round(flags.seconds / seconds)
            config = common.config(CONFIGS[name], shared | {"steps": steps, "loss.dual_weight": weight})
            weights = common.run(config, flags.output / f"{name}-{steps}-{weight}")
            psnr = [f"{common.score(weights, pictures)[0]:.2f}" for pictures in tests]
            lines.append([name, f"{count(weights.params['primal']):,}", str(steps), str(weight), *psnr])
    lines.append(["bicubic", "", "", "", *(f"{common.score(None, pictures)[0]:.2f}" for pictures in tests)])
    print(table.markdown(lines))


if __name__ == "__main__":
    main()
