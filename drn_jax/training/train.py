"""Sets a run up: checks the settings, finds and caches the pictures, and hands over to the loop."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax.data import mix, selection
from drn_jax.errors import UserError
from drn_jax.imaging import degradations, figures
from drn_jax.imaging.io import files
from drn_jax.models.model import Params
from drn_jax.training import hosts, loop, plan, settings, start
from drn_jax.training.validation import Validation
from drn_jax.training.workdir import old_pictures
from drn_jax.training.workdir import record as workdir
from drn_jax.weights.file import Weights

_log = logging.getLogger(__name__)


def settle(config: ConfigDict, earlier: dict | None = None) -> ConfigDict:
    """A checked copy, with the schedule's length filled in: it stays what it was when the run began."""
    config = settings.checked(config)
    if not config.optimizer.schedule_steps:
        config.optimizer.schedule_steps = earlier["optimizer"]["schedule_steps"] if earlier else config.steps
    if earlier and "drawn_share" not in earlier["adapt"]:  # Version 0.2 began it, without drawn pages.
        config.adapt.drawn_share = 0.0
    return config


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
    earlier = earlier and earlier | old_pictures.migrated(earlier, config, unpaired)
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
    degrade = mix.degradation(config.data.degradation, degrade)
    fitted = plan.make(config)
    _log.info(plan.describe(fitted, config))

    with contextlib.ExitStack() as stack:
        with hosts.stopping_at_once():
            with hosts.first_before_others("sources"):
                chosen = selection.choose(config, earlier and earlier["pictures"], adapting=bool(unpaired))
            stack.enter_context(workdir.locked(path))
            decoded = selection.decode(chosen, config, unpaired)
            inputs = decoded.inputs | ({"starting weights": weights.digest()} if weights else {})
            if earlier:
                workdir.check_inputs(path, earlier, inputs)
        if hosts.is_first():
            workdir.write_record(path, earlier, config, inputs, decoded.kept)
        batches, model = mix.batches(config, decoded.training, degrade, unpaired), fitted.recipe.model

        def first_params() -> Params:
            if weights is None:
                return start.fresh(model, config.seed, config.model.init)
            duals = weights.params["duals"] or hosts.from_first(start.fit_duals(model, config.seed, batches))
            return weights.params | {"duals": duals}

        validation = (
            Validation(decoded.validation, degrade, dict(config.metrics)) if decoded.validation else None
        )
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
                    f"On {job.validation.count} validation picture(s): {ours:.2f} dB, a gain of "
                    f"{ours - bicubic:+.2f} dB over bicubic's {bicubic:.2f}. See {picture}"
                )
        _log.info("The weights are in %s.", job.path / loop.WORKDIR_FILE)
        return trained
