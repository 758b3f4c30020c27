"""Scores every method on every set, and writes tables and figures: `eval` and `drn_jax.evaluate`."""

import json
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from etils import epath

from drn_jax import __version__, storage
from drn_jax.data import entries, pairs, sources
from drn_jax.errors import UserError
from drn_jax.evaluation import sets, table
from drn_jax.evaluation.methods import Enlarge, Method
from drn_jax.evaluation.sets import Checked, Example
from drn_jax.evaluation.table import Scores
from drn_jax.imaging import catalogue, depth, figures, resize, scores
from drn_jax.imaging.io import files

_KEYS = (  # Of scores.json, which no metric may take.
    *(
        "psnr",
        "ssim",
        "images",
        "others",
        "method",
        "parameters",
        "multiply_adds",
        "dtype",
        "device",
        "weights",
    ),
    *("step", "seed", "experiment", "scale", "degradation", "protocol", "peak", "white", "blank", "version"),
)


def _figure(example: Example, results: dict[str, np.ndarray]) -> np.ndarray:
    pair = example.pair
    views = {
        "{}\n{psnr:.2f} dB / {ssim:.4f}".format(name, **pair.scores(sr)): figures.shown(sr, pair.white)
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


def _save(
    example: Example, results: dict[str, np.ndarray], contenders: Sequence[Method], out: epath.Path
) -> None:
    figure = out / "figures" / example.set_name / f"{example.name}_x{example.pair.scale}.png"
    files.write(figure, _figure(example, results))
    suffix = ".tif" if sets.needs_tiff(example.hr) else ".png"
    for name, folder in _folders(contenders, out).items():
        files.write(folder / example.set_name / f"{example.name}{suffix}", results[name])


def _picture_scores(example: Example, sr: np.ndarray, metrics: pairs.Metrics) -> dict[str, float]:
    def of_the_sets_bands(metric: Callable) -> Callable:
        return lambda *both: metric(*(resize.with_channels(x, example.bands) for x in both))

    found = example.pair.scores(sr, {name: of_the_sets_bands(metric) for name, metric in metrics.items()})
    return found | ({} if example.hr.dtype == np.uint8 else {"white": example.peak})


def _summed_up(images: dict[str, dict[str, float]], metrics: pairs.Metrics) -> Scores:
    means = {key: float(np.mean([x[key] for x in images.values()])) for key in ("psnr", "ssim", *metrics)}
    return means | {"images": images}


def score(examples: Sequence[Example], method: Method) -> Scores:
    """The means and each picture's scores, of examples in memory."""
    enlarge = method.for_set(examples[0].set_name, [example.name for example in examples])
    return _summed_up({x.name: _picture_scores(x, enlarge(x), {}) for x in examples}, {})


def _score_set(
    work: Checked,
    contenders: Sequence[Method],
    enlargers: Mapping[str, Enlarge],
    metrics: pairs.Metrics,
    out: epath.Path | None,
) -> list[Scores]:
    def one(name: str) -> dict[str, dict[str, float]]:
        example = work.example(name)
        results = {method: enlarge(example) for method, enlarge in enlargers.items()}
        if out:
            _save(example, results, contenders, out)
        return {method: _picture_scores(example, sr, metrics) for method, sr in results.items()}

    names = [name for name in work.pictures if name not in work.blank]
    done = dict(zip(names, entries.each(one, names, f"{work.name} ×{work.scale}", threads=1), strict=True))
    peaks = {dtype.name: depth.peak(dtype, work.stated) for dtype in work.whites}
    about = {
        "scale": work.scale,
        "degradation": work.degradation,
        "protocol": scores.protocol(
            work.scale, () if peaks.keys() == {"uint8"} else {*peaks.values()}, work.bands
        ),
        "peak": peaks if len(peaks) > 1 else next(iter(peaks.values())),
        "blank": work.blank,
        "version": __version__,
    }
    return [
        {
            "method": method.name,
            "parameters": None,
            "dtype": None,
            "device": None,
            **method.about,
            **about,
        }
        | _summed_up({name: found[method.name] for name, found in done.items()}, metrics)
        for method in contenders
    ]


def _pools(contenders: Sequence[Method]) -> dict[str, str]:
    """For each method, the first that differs from it only in seed. One seed twice is not two runs."""
    firsts: dict[object, str] = {}
    pools, seen = {}, set()
    for method in contenders:
        run = method.experiment, method.about.get("seed")
        alone = method.experiment is None or run in seen
        pools[method.name] = method.name if alone else firsts.setdefault(method.experiment, method.name)
        seen.add(run)
    return pools


def _check_output(out: epath.Path, found: Mapping[str, str], groups: Mapping[int, list[Method]]) -> None:
    homes = [out / "figures", *(x for group in groups.values() for x in _folders(group, out).values())]
    predicted = (method.name for group in groups.values() for method in group if method.from_files)
    for folder in (*filter(sources.is_folder, found.values()), *predicted):
        if any(
            storage.is_within(home / name, os.path.expanduser(folder)) for home in homes for name in found
        ):
            raise UserError(
                f"What is written to {out} would be taken for pictures of {folder}. Name an --output "
                "outside it."
            )


def run(
    found: Mapping[str, str],
    contenders: Sequence[Method],
    metrics: pairs.Metrics,
    degradation: str | None,
    white: float | None,
    output: epath.PathLike | None,
) -> tuple[dict[str, Scores], str]:
    """What scores.json and tables.md hold. `found` is what `sets.find` gives."""
    if degradation not in (None, "files"):
        catalogue.benchmark(str(degradation))
    if taken := [name for name in metrics if name in _KEYS]:
        raise UserError(f"scores.json has a {taken[0]} of its own. Give that metric another name.")
    groups = {one.scale: [m for m in contenders if m.scale == one.scale] for one in contenders}
    if out := epath.Path(output).expanduser() if output else None:
        _check_output(out, found, groups)
    plan = [sets.checked(*named, scale, degradation, white) for scale in groups for named in found.items()]
    enlargers = [
        {m.name: m.for_set(work.name, list(work.pictures)) for m in groups[work.scale]} for work in plan
    ]

    results: dict[str, list[Scores]] = {name: [] for name in found}
    for work, ready in zip(plan, enlargers, strict=True):
        results[work.name] += _score_set(work, groups[work.scale], ready, metrics, out)
    record = {name: first | ({"others": rest} if rest else {}) for name, (first, *rest) in results.items()}
    tables = table.tables(results, list(metrics), _pools(contenders))
    if out:
        storage.write(out / "scores.json", json.dumps(record, indent=2).encode())
        storage.write(out / "tables.md", f"{tables}\n".encode())
        logging.getLogger(__name__).info("Wrote scores.json, tables.md, figures and pictures to %s.", out)
    return record, tables
