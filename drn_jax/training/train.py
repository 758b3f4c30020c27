"""Sets a run up: checks the settings, finds and caches the pictures, and hands over to the loop."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax.data import cache, drawn
from drn_jax.data.batches import Batches
from drn_jax.data.pairs import through_rgb8
from drn_jax.errors import UserError
from drn_jax.imaging import damage, degradations, drawing, figures, files
from drn_jax.models.model import Params
from drn_jax.training import hosts, loop, pictures, plan, settings, start, workdir
from drn_jax.training.validation import Validation
from drn_jax.weights.file import Weights

_log = logging.getLogger(__name__)
_OF_ANY_PICTURE = ("nearest", "bd")  # The other degradations know only 8-bit RGB.
_PAGES = 24


def settle(config: ConfigDict, earlier: dict | None = None) -> ConfigDict:
    """A checked copy, with the schedule's length filled in: it stays what it was when the run began."""
    config = settings.checked(config)
    if not config.optimizer.schedule_steps:
        config.optimizer.schedule_steps = earlier["optimizer"]["schedule_steps"] if earlier else config.steps
    if earlier and "drawn_share" not in earlier["adapt"]:  # Version 0.2 began it, without drawn pages.
        config.adapt.drawn_share = 0.0
    return config


def _degradation(name: str, estimated: degradations.Degrade | None) -> degradations.Degrade | None:
    if name == "estimate" and estimated is None:
        raise UserError("This config estimates a degradation from LR pictures: use it with `drn-jax adapt`.")
    degrade = estimated if name == "estimate" else damage.for_training(name)
    return degrade if degrade is None or name in _OF_ANY_PICTURE else functools.partial(through_rgb8, degrade)


def _drawn_pages(config: ConfigDict, count: int) -> Batches:
    """Adapting to photos alone would undo what the weights know of print and line art."""
    model, degrade = config.model, functools.partial(damage.wild, video=False)  # Video needs an extra.
    pyramids = cache.pyramids(drawn.pages(str(_PAGES)), model.scale, config.data.cache, model.channels)
    return Batches(
        pyramids, config.seed, count, config.crop, functools.partial(through_rgb8, degrade), (), 0, 3
    )


def _batches(
    config: ConfigDict, pyramids: list, degrade: degradations.Degrade | None, unpaired: Sequence[np.ndarray]
) -> Batches:
    share, size = config.adapt.unpaired_share if unpaired else 0, config.batch_size
    count = min(max(round(share * size), share > 0), size - 1)
    pages = min(round(config.adapt.drawn_share * size), size - count - 1)
    beside = _drawn_pages(config, pages) if unpaired and pages and config.crop <= drawing.SIDE else None
    return Batches(
        pyramids, config.seed, size, config.crop, degrade, unpaired, count, config.data.candidates, beside
    )


@contextlib.contextmanager
def prepare(
    config: ConfigDict,
    path: epath.PathLike,
    weights: Weights | None = None,
    degrade: degradations.Degrade | None = None,
    unpaired: Sequence[np.ndarray] = (),
) -> Iterator[loop.Job]:
    """Yields the job, with its workdir locked. `degrade` and `unpaired` are for adaptation."""
    path = epath.Path(path).expanduser()
    earlier = workdir.earlier_run(path)
    config = settle(config, earlier)
    weights = weights and settings.adopt(config, weights)
    if earlier:
        workdir.check_config(path, earlier, config)
    elif config.model.init == "grow" and weights is None:
        raise UserError("This config grows a network of half its scale: name one with --weights.")
    if config.steps > config.optimizer.schedule_steps:
        _log.warning(
            "The schedule ends at step %d, and the learning rate stays at %g after it. "
            "--config.optimizer.schedule_steps=%d stretches it.",
            *(config.optimizer.schedule_steps, config.optimizer.final_learning_rate, config.steps),
        )
    degrade = _degradation(config.data.degradation, degrade)
    fitted = plan.make(config)
    _log.info(plan.describe(fitted, config))

    with contextlib.ExitStack() as stack:
        with hosts.stopping_at_once():
            with hosts.first_before_others("sources"):
                chosen = pictures.choose(config, earlier, adapting=bool(unpaired))
            stack.enter_context(workdir.locked(path))
            decoded = pictures.decode(chosen, config, unpaired)
            inputs = decoded.inputs | ({"starting weights": weights.digest()} if weights else {})
            if earlier:
                workdir.check_inputs(path, earlier, inputs)
        if hosts.is_first():
            workdir.write_record(path, earlier, config, inputs, chosen.held_out)
        batches, model = _batches(config, decoded.training, degrade, unpaired), fitted.recipe.model

        def first_params() -> Params:
            if weights is None:
                return start.fresh(model, config.seed, config.model.init)
            duals = weights.params["duals"] or hosts.from_first(start.fit_duals(model, config.seed, batches))
            return weights.params | {"duals": duals}

        validation = Validation(decoded.validation, degrade) if decoded.validation else None
        yield loop.Job(config, path, fitted, batches, validation, first_params)


def train(config: ConfigDict, path: epath.PathLike, weights: Weights | None = None) -> Weights:
    """Trains or resumes in the workdir `path`, from `weights` if given, and reports the result."""
    with prepare(config, path, weights) as job:
        trained = loop.run(job)
        if job.validation:
            ours, bicubic = (job.validation.score(trained)["psnr"], job.validation.score(None)["psnr"])
            if hosts.is_first():
                picture = job.path / "comparison.png"
                files.write(picture, figures.row(job.validation.example(trained)))
                print(
                    f"On {len(job.validation.pyramids)} validation picture(s): {ours:.2f} dB, a gain of "
                    f"{ours - bicubic:+.2f} dB over bicubic's {bicubic:.2f}. See {picture}"
                )
        _log.info("The weights are in %s.", job.path / loop.WORKDIR_FILE)
        return trained
