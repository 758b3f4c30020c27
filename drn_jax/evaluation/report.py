"""The `eval` command: scores every method on every set, and writes tables and figures."""

import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from etils import epath

from drn_jax import progress, storage
from drn_jax.errors import UserError
from drn_jax.evaluation import methods, sets, table
from drn_jax.evaluation.methods import Method
from drn_jax.imaging import figures, files, resize, scores

Scores = dict[str, Any]  # The mean "psnr" and "ssim", and both for each of the "images".


def _figure(example: sets.Example, results: dict[str, np.ndarray], scale: int) -> np.ndarray:
    results = {"bicubic": resize.enlarge(example.lr, scale)} | results
    views = {
        f"{name}\n{scores.psnr(sr, example.hr, scale):.2f} dB / {scores.ssim(sr, example.hr, scale):.4f}": sr
        for name, sr in results.items()
    }
    return figures.close_ups(
        example.hr, views | {"HR\nPSNR / SSIM": example.hr}, f"{example.name}, x{scale}", 16 * scale
    )


def score(
    examples: Iterable[sets.Example], contenders: Sequence[Method], figure_folder: epath.Path | None = None
) -> dict[str, Scores]:
    """By method. All must be of one scale."""
    scale = contenders[0].scale
    images: dict[str, dict] = {method.name: {} for method in contenders}
    for example in examples:
        results = {method.name: method.enlarge(example) for method in contenders}
        for name, sr in results.items():
            images[name][example.name] = {
                "psnr": scores.psnr(sr, example.hr, scale),
                "ssim": scores.ssim(sr, example.hr, scale),
            }
        if figure_folder:
            files.write(figure_folder / f"{example.name}_x{scale}.png", _figure(example, results, scale))
    return {
        name: {k: float(np.mean([one[k] for one in each.values()])) for k in ("psnr", "ssim")}
        | {"images": each}
        for name, each in images.items()
    }


def _table(results: dict[str, list[Scores]], scale: int, degradation: str) -> str:
    ours: dict[str, table.Row] = {}
    for name, each in results.items():
        for one in (one for one in each if one["scale"] == scale):
            row = ours.setdefault(one["method"], table.Row(one["method"], {}, one["parameters"]))
            row.scores[name] = one["psnr"], one["ssim"]
    theirs = table.published(scale, "bicubic" if degradation == "files" else degradation)
    theirs = theirs if set(results) & set(table.PAPER_SETS) else []
    columns = list(dict.fromkeys([*(table.PAPER_SETS if theirs else ()), *results]))
    origin = "the set's own LR files" if degradation == "files" else f"{degradation} input"
    return f"×{scale}, {origin}. PSNR / SSIM on the {scores.protocol(scale)}.\n\n" + table.render(
        [*theirs, *ours.values()], columns
    )


def evaluate(
    folders: Sequence[str],
    weights: Sequence[str],
    predictions: Sequence[str],
    scale: int | None,
    degradation: str,
    self_ensemble: bool,
    output: str | None,
) -> None:
    found = sets.find(folders)
    contenders = methods.choose(weights, predictions, scale, self_ensemble)
    scales = list(dict.fromkeys(method.scale for method in contenders))
    work = {(name, s): sets.pictures(path, s, degradation) for s in scales for name, path in found.items()}
    out = epath.Path(output).expanduser() if output else None
    for folder in (*found.values(), *predictions):
        if out and not (epath.Path(folder) / "HR").is_dir() and storage.is_within(out / "figures", folder):
            raise UserError(
                f"Figures in {out} would be taken for pictures of {folder}. Name an --output outside it."
            )

    results: dict[str, list[Scores]] = {name: [] for name in found}
    for (name, s), entries in work.items():
        bar = progress.bar(entries.items(), f"{name} ×{s}", "picture", delay=1, leave=False)
        examples = (sets.Example(name, stem, *sets.pair(entry, s, degradation)) for stem, entry in bar)
        group = [method for method in contenders if method.scale == s]
        scored = score(examples, group, out / "figures" / name if out else None)
        for method in group:
            about = {"method": method.name, "parameters": method.parameters, "scale": s}
            about |= {"degradation": degradation, "protocol": scores.protocol(s)}
            results[name].append(about | scored[method.name])

    tables = "\n\n".join(_table(results, s, degradation) for s in scales)
    print(tables)
    if out:
        record = {
            name: first | ({"others": rest} if rest else {}) for name, (first, *rest) in results.items()
        }
        storage.write(out / "scores.json", json.dumps(record, indent=2).encode())
        storage.write(out / "tables.md", f"{tables}\n".encode())
        logging.getLogger(__name__).info("Wrote scores.json, tables.md and figures to %s.", out)
