"""Our scores beside the paper's, as a Markdown table that also reads well in a terminal."""

import csv
import dataclasses
import importlib.resources
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from drn_jax.evaluation.methods import COUNTED_SIDE

PAPER_SETS = ("Set5", "Set14", "B100", "Urban100", "Manga109")


Scores = dict[str, Any]  # Of one method on one set, as scores.json has them.


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    scores: dict[str, tuple[float, ...]]  # By set: PSNR, SSIM and any metrics.
    parameters: float | None = None
    published: bool = False
    multiply_adds: float | None = None
    deviations: dict[str, tuple[float, ...]] = dataclasses.field(default_factory=dict)  # Among seeds.


def published(scale: int, degradation: str) -> list[Row]:
    """The rows of the authors' poster."""
    text = importlib.resources.files("drn_jax.evaluation").joinpath("published.csv").read_text()
    return [
        Row(
            line["method"],
            {name: (float(line[f"{name}_psnr"]), float(line[f"{name}_ssim"])) for name in PAPER_SETS},
            float(line["params_millions"]) * 1e6 if line["params_millions"] else None,
            published=True,
        )
        for line in csv.DictReader(text.splitlines())
        if (int(line["scale"]), line["degradation"]) == (scale, degradation)
    ]


def markdown(lines: Sequence[Sequence[str]]) -> str:
    """The first line is the heading. Every cell stays plain text."""
    special = r"[\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])"
    cells = [[re.sub(special, r"\\\g<0>", " ".join(cell.split())) for cell in line] for line in lines]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |" for line in cells)


def render(rows: Sequence[Row], sets: Sequence[str]) -> str:
    def cell(row: Row, name: str) -> str:
        if name not in row.scores:
            return "" if row.published else "not measured"
        digits = [2] + [3 if row.published else 4] * (len(row.scores[name]) - 1)
        parts = [row.scores[name], *([row.deviations[name]] if row.deviations else [])]
        return " / ".join(" ± ".join(f"{part[i]:.{n}f}" for part in parts) for i, n in enumerate(digits))

    counted = any(row.multiply_adds for row in rows)
    lines = [["method", "parameters", *["GMAC"] * counted, *sets]]
    for row in rows:
        size = f"{row.parameters / 1e6:.{1 if row.published else 2}f}M" if row.parameters else ""
        work = [f"{row.multiply_adds / 1e9:.4g}" if row.multiply_adds else ""] * counted
        lines.append([row.name + " (published)" * row.published, size, *work, *(cell(row, x) for x in sets)])
    return markdown(lines)


def _row(runs: Mapping[str, dict[str, Scores]], keys: Sequence[str]) -> Row:
    """Of one method, or the mean and sample deviation of several. `runs` has each one's scores by set."""
    first = next(iter(runs.values()))
    values = {name: np.array([[run[name][key] for key in keys] for run in runs.values()]) for name in first}
    about, pooled = next(iter(first.values())), len(runs) > 1
    return Row(
        ", ".join(runs) + f" ({len(runs)} seeds)" * pooled,
        {name: tuple(x.mean(axis=0)) for name, x in values.items()},
        about["parameters"],
        multiply_adds=about.get("multiply_adds"),
        deviations={name: tuple(x.std(axis=0, ddof=1)) for name, x in values.items() if pooled},
    )


def tables(results: Mapping[str, list[Scores]], metrics: Sequence[str], pools: Mapping[str, str]) -> str:
    """One for each scale, kind of input and protocol. Methods of one value in `pools` share a row."""
    groups: dict[tuple, dict[str, dict[str, dict[str, Scores]]]] = {}
    for name, each in results.items():
        for one in each:
            pooled = groups.setdefault((one["scale"], one["degradation"], one["protocol"]), {})
            pooled.setdefault(pools[one["method"]], {}).setdefault(one["method"], {})[name] = one
    parts = []
    for (scale, degradation, protocol), pooled in groups.items():
        rows = [_row(runs, ["psnr", "ssim", *metrics]) for runs in pooled.values()]
        names = [name for row in rows for name in row.scores]
        theirs = published(scale, "bicubic" if degradation == "files" else degradation)
        theirs = theirs if set(names) & set(PAPER_SETS) else []
        origin = "the set's own LR files" if degradation == "files" else f"{degradation} input"
        notes = [
            f"×{scale}, {origin}. PSNR / SSIM on the {protocol}"
            + "".join(f"; then {x}" for x in metrics)
            + ".",
            f" GMAC is 10⁹ multiply-adds for a {COUNTED_SIDE}×{COUNTED_SIDE} input."
            * any(row.multiply_adds for row in rows),
            " Seeds are pooled as mean ± standard deviation." * any(row.deviations for row in rows),
        ]
        columns = list(dict.fromkeys([*(PAPER_SETS if theirs else ()), *names]))
        parts += ["".join(notes), render([*theirs, *rows], columns)]
    return "\n\n".join(parts)
