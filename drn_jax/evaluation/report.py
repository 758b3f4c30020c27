"""The `eval` command: scores every method on every set, and writes tables and figures."""

import functools
import json
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from drn_jax import storage
from drn_jax.data import entries
from drn_jax.errors import UserError
from drn_jax.evaluation import methods, sets, table
from drn_jax.evaluation.methods import Method
from drn_jax.imaging import figures, scores
from drn_jax.imaging.io import files

Scores = dict[str, Any]  # The mean "psnr" and "ssim", and both for each of the "images".


class _Work(NamedTuple):
    """One set at one scale."""

    name: str
    scale: int
    degradation: str
    pictures: dict[str, entries.Entry]


def _figure(example: sets.Example, results: dict[str, np.ndarray]) -> np.ndarray:
    pair = example.pair
    views = {
        "{}\n{:.2f} dB / {:.4f}".format(name, *pair.scores(sr)): figures.shown(sr, pair.white)
        for name, sr in ({"bicubic": pair.bicubic()} | results).items()
    }
    hr = figures.shown(pair.hr, pair.white)
    return figures.close_ups(
        hr, views | {"HR\nPSNR / SSIM": hr}, f"{example.name}, x{pair.scale}", 16 * pair.scale
    )


def _folders(contenders: Sequence[Method], out: epath.Path) -> dict[str, epath.Path]:
    """Where the pictures of each method go. Another tool's are files already. All must be of one scale."""
    names: dict[str, str] = {}
    for method in (method for method in contenders if not method.from_files):
        name = re.sub(r"[^\w-]+", "_", method.name).strip("_")[-100:].lower() or "weights"
        names[method.name] = name if name not in names.values() else f"{name}.{len(names) + 1}"
    return {key: out / "pictures" / f"x{contenders[0].scale}" / name for key, name in names.items()}


def _score_one(
    example: sets.Example, contenders: Sequence[Method], out: epath.Path | None
) -> dict[str, dict]:
    results = {method.name: method.enlarge(example) for method in contenders}
    if out:
        figure = out / "figures" / example.set_name / f"{example.name}_x{example.pair.scale}.png"
        files.write(figure, _figure(example, results))
        suffix = ".tif" if example.hr.dtype.kind == "f" else ".png"
        for name, folder in _folders(contenders, out).items():
            files.write(folder / example.set_name / f"{example.name}{suffix}", results[name])
    peak = {} if example.hr.dtype == np.uint8 else {"white": example.white}
    return {
        k: dict(zip(("psnr", "ssim"), example.pair.scores(sr), strict=True)) | peak
        for k, sr in results.items()
    }


def _summed_up(images: Mapping[str, dict[str, dict]], method: Method) -> Scores:
    each = {name: by_method[method.name] for name, by_method in images.items()}
    return {k: float(np.mean([one[k] for one in each.values()])) for k in ("psnr", "ssim")} | {"images": each}


def score(examples: Sequence[sets.Example], contenders: Sequence[Method]) -> dict[str, Scores]:
    """By method. All must be of one scale."""
    images = {example.name: _score_one(example, contenders, None) for example in examples}
    return {method.name: _summed_up(images, method) for method in contenders}


def _score_set(work: _Work, contenders: Sequence[Method], out: epath.Path | None) -> list[Scores]:
    def one(name: str) -> dict[str, dict]:
        pair = sets.pair(work.pictures[name], work.scale, work.degradation)
        return _score_one(sets.Example(work.name, name, *pair), contenders, out)

    done = entries.each(one, list(work.pictures), f"{work.name} ×{work.scale}", threads=1)
    protocol = scores.protocol(work.scale, deep=any("white" in x for each in done for x in each.values()))
    about = {"scale": work.scale, "degradation": work.degradation, "protocol": protocol}
    images = dict(zip(work.pictures, done, strict=True))
    return [
        {"method": m.name, "parameters": m.parameters} | about | _summed_up(images, m) for m in contenders
    ]


def _tables(results: dict[str, list[Scores]]) -> str:
    """One for each scale, kind of input and protocol."""
    groups: dict[tuple, dict[str, table.Row]] = {}
    for name, each in results.items():
        for one in each:
            rows = groups.setdefault((one["scale"], one["degradation"], one["protocol"]), {})
            row = rows.setdefault(one["method"], table.Row(one["method"], {}, one["parameters"]))
            row.scores[name] = one["psnr"], one["ssim"]
    tables = []
    for (scale, degradation, protocol), rows in groups.items():
        names = [name for row in rows.values() for name in row.scores]
        theirs = table.published(scale, "bicubic" if degradation == "files" else degradation)
        theirs = theirs if set(names) & set(table.PAPER_SETS) else []
        columns = list(dict.fromkeys([*(table.PAPER_SETS if theirs else ()), *names]))
        origin = "the set's own LR files" if degradation == "files" else f"{degradation} input"
        tables += [
            f"×{scale}, {origin}. PSNR / SSIM on the {protocol}.",
            table.render([*theirs, *rows.values()], columns),
        ]
    return "\n\n".join(tables)


def _plan(found: dict[str, epath.Path], scales: Sequence[int], degradation: str | None) -> list[_Work]:
    """Reads every picture once, so that all faults are named before any time goes into scoring."""
    plan = []
    for scale in scales:
        for name, path in found.items():
            pictures = sets.pictures(path, scale, degradation)
            own = any(entry.own_lr for entry in pictures.values())
            plan.append(_Work(name, scale, degradation or ("files" if own else "bicubic"), pictures))
    checks = [
        functools.partial(sets.check, e, w.scale, w.degradation) for w in plan for e in w.pictures.values()
    ]
    entries.each(lambda check: check(), checks, "Checking")
    return plan


def evaluate(
    folders: Sequence[str],
    weights: Sequence[str],
    predictions: Sequence[str],
    scale: int | None,
    degradation: str | None,
    self_ensemble: bool,
    output: str | None,
) -> None:
    """With no `degradation`, a set's own pairs are scored as they are, and other LR is made by bicubic."""
    found = sets.find(folders)
    contenders = methods.choose(weights, predictions, scale, self_ensemble)
    groups = {one.scale: [m for m in contenders if m.scale == one.scale] for one in contenders}
    out = epath.Path(output).expanduser() if output else None
    if out:
        homes = [out / "figures", *(x for group in groups.values() for x in _folders(group, out).values())]
        for folder in (*found.values(), *(epath.Path(name).expanduser() for name in predictions)):
            if any(storage.is_within(home / name, folder) for home in homes for name in found):
                raise UserError(
                    f"What is written to {out} would be taken for pictures of {folder}. Name an --output "
                    "outside it."
                )

    results: dict[str, list[Scores]] = {name: [] for name in found}
    for work in _plan(found, list(groups), degradation):
        results[work.name] += _score_set(work, groups[work.scale], out)
    print(tables := _tables(results))
    if out:
        record = {
            name: first | ({"others": rest} if rest else {}) for name, (first, *rest) in results.items()
        }
        storage.write(out / "scores.json", json.dumps(record, indent=2).encode())
        storage.write(out / "tables.md", f"{tables}\n".encode())
        logging.getLogger(__name__).info("Wrote scores.json, tables.md, figures and pictures to %s.", out)
