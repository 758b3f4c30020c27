"""Algorithm 1: the training loop, with unpaired LR pictures in every batch.

The paper makes the paired half by bicubic shrinking. By default we make it with degradations
estimated from the unpaired pictures, which is where nearly all of the gain comes from.
"""

import dataclasses
import logging
import os
from collections.abc import Sequence

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax import storage
from drn_jax.adaptation import estimate, footage
from drn_jax.imaging import degradations, figures, resize
from drn_jax.imaging.io import files
from drn_jax.inference.predictor import Predictor
from drn_jax.training import experiment, hosts, train
from drn_jax.training.experiment import Experiment, Start
from drn_jax.training.run import OnLog, Run, advance
from drn_jax.training.workdir import record
from drn_jax.weights import file
from drn_jax.weights.lookup import WORKDIR_FILE

_log = logging.getLogger(__name__)
ESTIMATE_FILE = "estimate.json"
DEFAULT_WEIGHTS = "x4-real"


def before_and_after(pictures: Sequence[np.ndarray], before: file.Weights, after: file.Weights) -> np.ndarray:
    """The busiest part of up to three of the pictures."""
    scale, rows = before.model.scale, []
    for index in np.linspace(0, len(pictures) - 1, min(3, len(pictures))).astype(int):
        lr = pictures[index][figures.busiest(pictures[index], 128)]
        region = tuple(
            slice(part.start * scale, part.stop * scale) for part in figures.busiest(lr, 320 // scale)
        )
        views = {
            "bicubic": resize.enlarge(lr, scale),
            "before": Predictor(before).upscale(lr),
            "after": Predictor(after).upscale(lr),
        }
        rows.append(figures.row({name: view[region] for name, view in views.items()}))
    return figures.join(rows, axis=0)


def _estimate(resolved: Experiment, pictures: Sequence[np.ndarray]) -> estimate.Estimate:
    """A resumed run keeps the estimate that it began with."""
    if resolved.earlier and (kept := resolved.path / ESTIMATE_FILE).exists():
        try:
            return estimate.Estimate.from_json(kept.read_text())
        except ValueError, TypeError, KeyError:
            if hosts.is_first():
                record.keep_damaged(kept, "The pictures are estimated again.")
    return estimate.estimate(pictures, resolved.model.scale)


def _better(run: Run, before: file.Weights, after: file.Weights) -> file.Weights:
    """Weights that already suit the pictures have nothing to gain from a short run, and may lose."""
    if not run.validation:
        return after
    old, new = (run.validation.score(weights)["psnr"] for weights in (before, after))
    _log.info("On held-out photos degraded in that way: %.2f dB before, %.2f dB after.", old, new)
    if new >= old:
        return after
    _log.warning("The starting weights already suit these pictures, so they are the result.")
    if not before.params["duals"] and before.model.settings == after.model.settings:
        before = dataclasses.replace(before, params=before.params | {"duals": after.params["duals"]})
    if hosts.is_first():
        file.save(run.path / WORKDIR_FILE, before)
    return before


def to_pictures(
    resolved: Experiment,
    pictures: Sequence[np.ndarray],
    degrade: degradations.Degrade | None = None,
    on_log: OnLog | None = None,
) -> file.Weights:
    """Adapts to the LR `pictures`. A known `degrade` takes the estimate's place."""
    config, weights = resolved.config, resolved.weights
    assert weights
    if config.data.train == "samples:train":
        _log.warning(
            "The paired half comes from the few photos of the demo. More give a better result: "
            "name a folder of sharp photos with --config.data.train."
        )
    if estimating := config.data.degradation == "estimate" and degrade is None:
        degrade = _estimate(resolved, pictures)

    with train.prepare(resolved, degrade, pictures) as run:
        if isinstance(degrade, estimate.Estimate) and hosts.is_first():
            # Only now is a kept estimate known to be of these pictures.
            _log.info("What the pictures show, with sizes in their own pixels:\n%s", degrade)
            storage.write(run.path / ESTIMATE_FILE, degrade.to_json().encode())
            files.write(run.path / "kernel.png", degrade.picture(resolved.model.scale))
        adapted = advance(run, on_log)
        adapted = _better(run, weights, adapted) if estimating else adapted
        if hosts.is_first():
            files.write(figure := run.path / "before_after.png", before_and_after(pictures, weights, adapted))
            _log.info("See %s. To use the result: drn-jax upscale --weights=%s", figure, run.path)
        return adapted


def adapt(
    config: ConfigDict | epath.PathLike,
    source: epath.PathLike,
    workdir: epath.PathLike,
    weights: Start | None = None,
    on_log: OnLog | None = None,
    *,
    dual_weights: epath.PathLike | None = None,
) -> Predictor:
    """Adapts `weights`, by default `x4-real`, to LR pictures that have no HR version, and returns the model.

    `source` is a folder of them, or a video. The rest is as in `drn_jax.train`.
    """
    train.join_hosts(workdir)
    resolved = experiment.resolve(config, workdir, weights or DEFAULT_WEIGHTS, dual_weights, adapting=True)
    config, smallest = resolved.config, resolved.config.crop // resolved.model.scale
    pictures = footage.read(
        os.fspath(source),
        config.adapt.pictures,
        smallest,
        resolved.path,
        white=config.data.white or None,
        channels=config.model.channels,
    )
    return Predictor(to_pictures(resolved, pictures, on_log=on_log), metrics=dict(config.metrics))
