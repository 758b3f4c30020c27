"""Algorithm 1: the training loop, with unpaired LR pictures in every batch.

The paper makes the paired half by bicubic shrinking. By default we make it with degradations
estimated from the unpaired pictures, which is where nearly all of the gain comes from.
"""

import logging
from collections.abc import Sequence

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax import storage
from drn_jax.adaptation import estimate
from drn_jax.imaging import degradations, figures, resize
from drn_jax.imaging.io import files
from drn_jax.inference.predictor import Predictor
from drn_jax.training import hosts, loop, train
from drn_jax.training.workdir import record as workdir
from drn_jax.weights import file
from drn_jax.weights.lookup import WORKDIR_FILE

_log = logging.getLogger(__name__)
ESTIMATE_FILE = "estimate.json"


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


def _estimate(path: epath.Path, pictures: Sequence[np.ndarray], scale: int) -> estimate.Estimate:
    """A resumed run keeps the estimate that it began with."""
    if workdir.earlier_run(path) and (kept := path / ESTIMATE_FILE).exists():
        try:
            return estimate.Estimate.from_json(kept.read_text())
        except (ValueError, TypeError, KeyError):
            if hosts.is_first():
                workdir.keep_damaged(kept, "The pictures are estimated again.")
    return estimate.estimate(pictures, scale)


def _better(job: loop.Job, before: file.Weights, after: file.Weights) -> file.Weights:
    """Weights that already suit the pictures have nothing to gain from a short run, and may lose."""
    if not job.validation:
        return after
    old, new = (job.validation.score(weights)["psnr"] for weights in (before, after))
    _log.info("On held-out photos degraded in that way: %.2f dB before, %.2f dB after.", old, new)
    if new >= old:
        return after
    _log.warning("The starting weights already suit these pictures, so they are the result.")
    kept = file.Weights(after.model, after.params | {"primal": before.params["primal"]}, before.notes)
    if hosts.is_first():
        file.save(job.path / WORKDIR_FILE, kept)
    return kept


def adapt(
    config: ConfigDict,
    path: epath.Path,
    weights: file.Weights,
    pictures: Sequence[np.ndarray],
    degrade: degradations.Degrade | None = None,
) -> file.Weights:
    """Adapts `weights` to the LR `pictures`. A known `degrade` takes the estimate's place."""
    scale, estimating = weights.model.scale, config.data.degradation == "estimate" and degrade is None
    if config.data.train == "samples:train":
        _log.warning(
            "The paired half comes from the few photos of the demo. More give a better result: "
            "name a folder of sharp photos with --config.data.train."
        )
    if estimating:
        degrade = _estimate(path, pictures, scale)

    with train.prepare(config, path, weights, degrade, pictures) as job:
        if isinstance(degrade, estimate.Estimate) and hosts.is_first():
            # Only now is a kept estimate known to be of these pictures.
            _log.info("What the pictures show, with sizes in their own pixels:\n%s", degrade)
            storage.write(job.path / ESTIMATE_FILE, degrade.to_json().encode())
            files.write(job.path / "kernel.png", degrade.picture(scale))
        adapted = loop.run(job)
        adapted = _better(job, weights, adapted) if estimating else adapted
        if hosts.is_first():
            files.write(job.path / "before_after.png", before_and_after(pictures, weights, adapted))
            _log.info(
                "See %s. To use the result: drn-jax upscale --weights=%s",
                job.path / "before_after.png",
                job.path,
            )
        return adapted
