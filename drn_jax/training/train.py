"""`drn_jax.train`: resolves the config, compiles the step, finds the pictures, and takes the steps."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax import storage
from drn_jax.data import benchmarks, mix, selection, sources
from drn_jax.imaging import degradations, figures
from drn_jax.imaging.io import files
from drn_jax.inference.predictor import Predictor
from drn_jax.models.model import Params
from drn_jax.training import experiment, hosts, plan, start
from drn_jax.training.experiment import Experiment, Start
from drn_jax.training.run import OnLog, Run, advance
from drn_jax.training.validation import Validation
from drn_jax.training.workdir import migration, record
from drn_jax.weights.lookup import WORKDIR_FILE

_log = logging.getLogger(__name__)


def join_hosts(workdir: epath.PathLike) -> None:
    """Finds any other hosts, and checks that they share the workdir."""
    hosts.connect()
    record.check_shared(epath.Path(workdir).expanduser())


def _fetches(data: ConfigDict) -> bool:
    names = [name for some in (data.train, data.eval) for name in sources.split(some)]
    return any(
        name.startswith("tfds:") or name in benchmarks.SETS or storage.is_remote(name) for name in names
    )


@contextlib.contextmanager
def prepare(
    resolved: Experiment, degrade: degradations.Degrade | None = None, unpaired: Sequence[np.ndarray] = ()
) -> Iterator[Run]:
    """Yields the run, with its workdir locked. `degrade` and `unpaired` are for adaptation."""
    config, path, earlier, weights = resolved.config, resolved.path, resolved.earlier, resolved.weights
    if config.steps > config.optimizer.schedule_steps:
        _log.warning(
            "The schedule ends at step %d, and the learning rate stays at %g after it. "
            "--config.optimizer.schedule_steps=%d stretches it.",
            *(config.optimizer.schedule_steps, config.optimizer.final_learning_rate, config.steps),
        )
    degrade, options = mix.degradation(config.data.degradation, degrade), plan.options(config, resolved.model)
    _log.info(plan.describe_work(options[0], config.steps))
    fit = functools.cache(functools.partial(plan.fitting, options))

    with contextlib.ExitStack() as stack:
        with hosts.stopping_at_once():
            if _fetches(config.data):  # Otherwise a mistyped folder need not wait for the compiler.
                fit()
            with hosts.first_before_others("sources"):
                earlier = earlier and migration.with_pictures(earlier, config, unpaired)
                chosen = selection.choose(config, earlier and earlier["pictures"], adapting=bool(unpaired))
            stack.enter_context(record.locked(path))
            _log.info(plan.describe_memory(fitted := fit()))
            decoded = selection.decode(chosen, config, unpaired)
            if earlier:
                record.check_inputs(path, earlier, decoded.inputs)
        if hosts.is_first():
            record.write(
                path, earlier, config, inputs=decoded.inputs, pictures=decoded.kept, start=resolved.start
            )
        batches, model = mix.batches(config, decoded.training, degrade, unpaired), fitted.recipe.model

        def first_params() -> Params:
            if weights is None:
                return start.fresh(model, config.seed, config.model.init)
            duals = weights.params["duals"] or hosts.from_first(start.fit_duals(model, config.seed, batches))
            return weights.params | {"duals": duals}

        validation = (
            Validation(decoded.validation, degrade, dict(config.metrics)) if decoded.validation else None
        )
        notes = {"seed": config.seed, "experiment": record.identity(config, decoded.inputs, resolved.start)}
        yield Run(config, path, fitted, batches, validation, first_params, notes)


def train(
    config: ConfigDict | epath.PathLike,
    workdir: epath.PathLike,
    weights: Start | None = None,
    on_log: OnLog | None = None,
    *,
    dual_weights: epath.PathLike | None = None,
) -> Predictor:
    """Trains, or resumes the run in `workdir`, and returns the model.

    Args:
      config: from `drn_jax.load_config`, or what that takes. It is not changed.
      workdir: a folder, which may be in a bucket.
      weights: to start from: a model, or what `drn_jax.load` takes.
      on_log: `on_log(step, values)` is called with each line of the log, on the first host.
      dual_weights: the duals that go with an official `.pt`.
    """
    join_hosts(workdir)
    with prepare(experiment.resolve(config, workdir, weights, dual_weights)) as run:
        trained = advance(run, on_log)
        if run.validation:
            ours, bicubic = (run.validation.score(one)["psnr"] for one in (trained, None))
            if hosts.is_first():
                picture = run.path / "comparison.png"
                files.write(picture, figures.row(run.validation.example(trained)))
                print(
                    f"On {run.validation.count} validation picture(s): {ours:.2f} dB, a gain of "
                    f"{ours - bicubic:+.2f} dB over bicubic's {bicubic:.2f}. See {picture}"
                )
        _log.info("The weights are in %s.", run.path / WORKDIR_FILE)
        return Predictor(trained, metrics=dict(run.config.metrics))
