"""What can be measured of Theorem 1: held-out PSNR and the train/held-out gap, with and without D.

    python benchmarks/dual_ablation.py DATA --output=runs/dual_ablation

Pictures differ in difficulty, so the gap is between gains over bicubic enlargement.
"""

import itertools
import shutil

import common
import numpy as np

from drn_jax.evaluation import table

DUAL_WEIGHTS = (0, 0.01, 0.1, 1)
FEW = 2  # Pictures in the small training set.


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    parts = common.split(flags.data / "photos", flags.output)
    (small := flags.output / "photos/small").mkdir(exist_ok=True)
    for path in sorted(parts.unpaired.iterdir())[:FEW]:
        shutil.copyfile(path, small / path.name)
    held_out = common.examples(parts.tuning, 4, 12)
    held_out_bicubic = common.score(None, held_out)[0]

    def spread(values: np.ndarray) -> str:
        return f"{values.mean():.3f} ± {values.std(ddof=1):.3f}"

    lines = [["training pictures", "λ", "held-out PSNR", "change from λ = 0", "train/held-out gap"]]
    for folder, weight in itertools.product((small, parts.paired), DUAL_WEIGHTS):
        seen, scores = common.examples(folder, 4, 8), []
        for seed in range(flags.seeds):
            settings = {"steps": flags.steps, "seed": seed, "data.train": folder, "loss.dual_weight": weight}
            config = common.config("demo.py", settings | {"model.width": 4, "crop": 64})
            weights = common.run(config, flags.output / f"{folder.name}-{weight}-{seed}")
            scores.append([common.score(weights, pictures)[0] for pictures in (seen, held_out)])
        train, test = np.array(scores).T
        if weight == 0:
            without = test
        gap = (train - common.score(None, seen)[0]) - (test - held_out_bicubic)
        lines.append(
            [str(len(list(folder.iterdir()))), str(weight), spread(test), spread(test - without), spread(gap)]
        )
    print(f"Mean ± standard deviation over {flags.seeds} seeds, in dB.\n\n{table.markdown(lines)}")


if __name__ == "__main__":
    main()
