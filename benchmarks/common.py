"""What the benchmarks share: flags, the split of the photos, and a run by name."""

import argparse
import os
import pathlib
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from drn_jax import config_files, runtime
from drn_jax.evaluation import methods, report, sets
from drn_jax.imaging.io import files
from drn_jax.training import experiment, train
from drn_jax.training.run import advance
from drn_jax.weights.file import Weights

# Of the 534 tiles that docs/model-cards.md describes, these are each a whole photo. The others
# share photos among them, so none of them is held out.
_WHOLE_PHOTOS = range(210, 450)


class Split(NamedTuple):
    paired: pathlib.Path
    unpaired: pathlib.Path
    tuning: pathlib.Path


def parser(description: str | None) -> argparse.ArgumentParser:
    runtime.keep_freed_memory()
    runtime.cache_compilations()
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    made.add_argument("data", type=pathlib.Path, help="holds photos/ and benchmark/Set5, Set14 and B100")
    made.add_argument(
        "--output", type=pathlib.Path, required=True, help="finished runs in it are not repeated"
    )
    return made


def split(photos: pathlib.Path, output: pathlib.Path) -> Split:
    """Three folders of links, with no photo in common."""
    parts = Split(*(output / "photos" / name for name in Split._fields))
    found = files.find(photos)
    held = _WHOLE_PHOTOS if len(found) >= _WHOLE_PHOTOS.stop else range(len(found))
    for i, path in enumerate(found):
        kind = i % 8 if i in held else None
        folder = parts.tuning if kind == 0 else parts.unpaired if kind in (3, 4, 5) else parts.paired
        folder.mkdir(parents=True, exist_ok=True)
        if not (link := folder / f"{i:05}{path.suffix}").exists():
            link.symlink_to(os.path.realpath(path))
    return parts


def config(name: str, settings: dict[str, Any]) -> ConfigDict:
    quiet = {"data.eval": "", "eval_every": 10**6, "checkpoint_every": 10**6}
    return config_files.load_config(
        f"configs/{name}", [f"--config.{k}={v}" for k, v in (quiet | settings).items()]
    )


def run(settings: ConfigDict, workdir: pathlib.Path) -> Weights:
    with train.prepare(experiment.resolve(settings, workdir)) as prepared:
        return advance(prepared)


def examples(folder: pathlib.Path, scale: int, count: int | None = None) -> list[sets.Example]:
    entries = list(sets.pictures(folder, scale, "bicubic").items())[:count]
    return [sets.Example(folder.name, name, *sets.pair(entry, scale, "bicubic")) for name, entry in entries]


def pairs(kind: pathlib.Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """LR and HR by name, as KIND/LR and KIND/HR hold them. `examples` would make LR anew."""
    lrs = {path.stem: path for path in files.find(kind / "LR")}
    return {hr.stem: (files.read(lrs[hr.stem]).rgb(), files.read(hr).rgb()) for hr in files.find(kind / "HR")}


def score(weights: Weights | None, pictures: list[sets.Example]) -> tuple[float, float]:
    """PSNR and SSIM as `eval` gives them. No weights means bicubic enlargement."""
    scale = len(pictures[0].hr) // len(pictures[0].lr)
    method = methods.network("", weights) if weights else methods.plain("bicubic", scale)
    result = report.score(pictures, method)
    return result["psnr"], result["ssim"]
