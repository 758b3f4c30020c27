"""The loop: steps, and at intervals a log line, a validation and a checkpoint."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import os
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax import progress, runtime
from drn_jax.data.batches import Batches
from drn_jax.errors import StoppedError, UserError
from drn_jax.models.model import Params
from drn_jax.training import hosts, mesh, optimizers, step
from drn_jax.training.plan import Plan
from drn_jax.training.validation import Best, Validation
from drn_jax.training.workdir import record as workdir
from drn_jax.training.workdir.checkpoints import Checkpoints
from drn_jax.training.workdir.logs import Logs
from drn_jax.weights import file
from drn_jax.weights.lookup import WORKDIR_FILE

_log = logging.getLogger(__name__)
_PROFILE_AFTER = 10  # Steps, so that the trace holds no compilation.
_TRIAL_BATCHES = 3


class DivergedError(UserError):
    def __init__(self, cause: str, at_step: int, saved: int, path: epath.Path) -> None:
        kept = f"The checkpoint and weights of step {saved} are untouched" if saved else "Nothing was saved"
        start = f" in a new --workdir with --weights={path}" if saved else ""
        super().__init__(
            f"Training diverged by step {at_step}: {cause}. {kept}. Start again{start}, with a lower "
            "--config.optimizer.learning_rate or more --config.optimizer.warmup_steps."
        )


@dataclasses.dataclass(frozen=True)
class Job:
    """Everything that a run is a function of."""

    config: ConfigDict
    path: epath.Path
    plan: Plan
    batches: Batches
    validation: Validation | None
    first_params: Callable[[], Params]  # Not called when resuming.


def _weights(job: Job, state: step.State, at_step: int) -> file.Weights:
    params = jax.tree.map(np.array, state.params if state.ema is None else state.ema)
    return file.Weights(job.plan.recipe.model, params, {"step": at_step})


def _publish(job: Job, weights: file.Weights) -> None:
    workdir.note_checkpoint(job.path)
    file.save(job.path / WORKDIR_FILE, weights)


def _first_state(job: Job, checkpoints: Checkpoints, devices: jax.sharding.Mesh) -> step.State:
    new_state = functools.partial(step.new_state, job.plan.recipe)
    like = jax.eval_shape(new_state, job.plan.recipe.model.shapes)
    if state := checkpoints.restore(like, mesh.replicated(devices)):
        _log.info("Resuming %s from step %d.", job.path, checkpoints.latest)
        return state
    return mesh.replicate(jax.jit(new_state)(job.first_params()), devices)


def _trouble_ahead(
    try_step: Callable[[step.State, int], step.State], state: step.State, at_step: int
) -> str | None:
    """Tries the next steps on a copy: the last step's loss says nothing of the weights it left."""
    for i in range(_TRIAL_BATCHES):
        if not try_step(state, at_step + i).guard.streak:
            return None
    return "the weights give gradients that are not finite or wildly large"


def _validate(job: Job, weights: file.Weights, logs: Logs | None, best: Best | None) -> dict[str, float]:
    assert job.validation and best
    scores, at_step = job.validation.score(weights), weights.notes["step"]
    if logs and math.isfinite(scores["psnr"]):
        _log.info("Step %d: validation %.2f dB, SSIM %.4f", at_step, scores["psnr"], scores["ssim"])
        views = job.validation.example(weights)
        logs.picture(at_step, "LR, output, HR", np.hstack([views[name] for name in ("LR", "DRN", "HR")]))
    best.offer(weights, scores["psnr"])
    return scores


@contextlib.contextmanager
def _profiled(job: Job, first: int) -> Iterator[Callable[[int, step.State], None]]:
    """Yields a function to call after each step, which starts and ends the profiler's trace."""
    count = job.config.compute.profile_steps if hosts.is_first() else 0
    with contextlib.ExitStack() as stack:

        def after(at_step: int, state: step.State) -> None:
            if count and at_step - first in (_PROFILE_AFTER, _PROFILE_AFTER + count):
                jax.block_until_ready(state)
                stack.close()
                if at_step - first == _PROFILE_AFTER:
                    stack.enter_context(jax.profiler.trace(os.fspath(job.path)))

        yield after


def run(job: Job) -> file.Weights:
    """Trains from the workdir's last checkpoint up to `config.steps`, and returns the weights."""
    config, devices = job.config, mesh.create(job.plan.mesh_shape)
    train_step = mesh.jit_step(job.plan.recipe, devices)
    load = functools.partial(mesh.load, job.batches, devices)
    copy = jax.jit(lambda tree: jax.tree.map(jax.numpy.copy, tree))
    learning_rate = jax.jit(optimizers.schedule(config.optimizer))
    no_averages = jax.device_get(job.plan.recipe.averages.empty())

    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(job.path / "checkpoints")))
        state = _first_state(job, checkpoints, devices)
        first = at_step = checkpoints.latest
        best = Best(job.path / workdir.BEST_FILE, job.validation) if job.validation else None
        logs = stack.enter_context(contextlib.closing(Logs(job.path, first))) if hosts.is_first() else None
        batches = stack.enter_context(
            contextlib.closing(mesh.feed(job.batches, devices, range(first, config.steps)))
        )
        must_stop = stack.enter_context(hosts.stop_requests())
        profile = stack.enter_context(_profiled(job, first))
        bar = stack.enter_context(
            progress.bar(None, "Training", "step", total=config.steps, initial=first, disable=not logs)
        )
        since, previous = (first, time.perf_counter()), None

        for at_step, batch in zip(itertools.count(first + 1), batches):
            state, losses = train_step(state, batch)
            if runtime.on_cpu():  # Slow steps must not queue up ahead of the bar and of a signal.
                jax.block_until_ready(previous)
                previous = losses
            bar.update()
            profile(at_step, state)

            stopping, last = must_stop(), at_step == config.steps
            validating = job.validation and (last or at_step % config.eval_every == 0)
            saving = last or stopping or at_step % config.checkpoint_every == 0
            logging_now = last or validating or at_step % config.log_every == 0
            if not (logging_now or saving):
                continue

            guard = jax.device_get(state.guard)
            rate = (at_step - since[0]) * config.batch_size / (time.perf_counter() - since[1])
            trouble = guard.trouble(config.guard.patience)
            record = {}
            if validating or saving:
                trouble = trouble or _trouble_ahead(
                    lambda s, i: train_step(copy(s), load(i))[0], state, at_step
                )
            if validating and not trouble:
                record = _validate(job, _weights(job, state, at_step), logs, best)
                trouble = None if math.isfinite(record["psnr"]) else "the output is not finite"
            if logging_now:
                with np.errstate(invalid="ignore"):  # All steps since the last line may have been skipped.
                    means = {k: float(v) for k, v in jax.device_get(state.averages).compute().items()}
                record |= means | {"learning_rate": float(learning_rate(max(guard.accepted - 1, 0)))}
                record |= {"skipped_steps": int(guard.skipped), "pictures_per_second": rate}
                state = dataclasses.replace(state, averages=mesh.replicate(no_averages, devices))
                bar.set_postfix_str(f"loss {means['loss']:.3f}, {rate:.1f} pictures/s", refresh=False)
                if logs:
                    logs.scalars(at_step, record)
                since = at_step, time.perf_counter()
            if trouble:
                raise DivergedError(trouble, at_step, checkpoints.latest, job.path)
            if saving:
                if logs:
                    logs.sync()
                checkpoints.save(at_step, state)
                if logs:
                    _publish(job, _weights(job, state, at_step))
            if stopping and not last:
                raise StoppedError(f"Stopped and saved at step {at_step}. Run the same command to resume.")

        weights = _weights(job, state, at_step)
        if logs and at_step == first:  # A kill may have come between the checkpoint and this file.
            _publish(job, weights)
        return weights
