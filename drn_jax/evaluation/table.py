"""Our scores beside the paper's, as a Markdown table that also reads well in a terminal."""

import csv
import dataclasses
import importlib.resources
import re
from collections.abc import Sequence

PAPER_SETS = ("Set5", "Set14", "B100", "Urban100", "Manga109")


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    scores: dict[str, tuple[float, float]]  # PSNR and SSIM, by set.
    parameters: float | None = None
    published: bool = False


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
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def render(rows: Sequence[Row], sets: Sequence[str]) -> str:
    def cell(row: Row, name: str) -> str:
        if name not in row.scores:
            return "" if row.published else "not measured"
        return "{:.2f} / {:.{}f}".format(*row.scores[name], 3 if row.published else 4)

    lines = [["method", "parameters", *sets]]
    for row in rows:
        size = f"{row.parameters / 1e6:.{1 if row.published else 2}f}M" if row.parameters else ""
        lines.append([row.name + " (published)" * row.published, size, *(cell(row, name) for name in sets)])
    return markdown(lines)
