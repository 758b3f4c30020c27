"""Takes a run's steps, and at intervals logs, validates and saves."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax import progress, runtime
from drn_jax.data.batches import Batches
from drn_jax.errors import StoppedError, UserError
from drn_jax.models.model import Params
from drn_jax.training import feeding, hosts, mesh, optimizers, pacing, step
from drn_jax.training.plan import OUT_OF_MEMORY, Plan
from drn_jax.training.validation import Validation
from drn_jax.training.workdir import record
from drn_jax.training.workdir.best import Best
from drn_jax.training.workdir.checkpoints import Checkpoints
from drn_jax.training.workdir.logs import Logs
from drn_jax.weights import file
from drn_jax.weights.lookup import WORKDIR_FILE

_log = logging.getLogger(__name__)
OnLog = Callable[[int, dict[str, float]], object]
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
class Run:
    """Everything that a run is a function of."""

    config: ConfigDict
    path: epath.Path
    plan: Plan
    batches: Batches
    validation: Validation | None
    first_params: Callable[[], Params]  # Not called when resuming.
    notes: dict[str, Any]  # For its weights files.

    def weights(self, state: step.State, at_step: int) -> file.Weights:
        params = jax.tree.map(np.array, state.params if state.ema is None else state.ema)
        return file.Weights(self.plan.recipe.model, params, {"step": at_step} | self.notes)


_copy = jax.jit(lambda tree: jax.tree.map(jax.numpy.copy, tree))


def _trouble_ahead(run: Run, state: step.State, at_step: int) -> str | None:
    """Tries the next steps on a copy: the last step's loss says nothing of the weights it left."""
    for i in range(_TRIAL_BATCHES):
        if not run.plan.step(_copy(state), feeding.load(run.batches, run.plan.mesh, at_step + i))[
            0
        ].guard.streak:
            return None
    return "the weights give gradients that are not finite or wildly large"


class _Pauses:
    """What happens between steps. Every host makes the same calls, and the first writes."""

    def __init__(self, run: Run, on_log: OnLog | None, stack: contextlib.ExitStack) -> None:
        self._run, self._on_log, self._told = run, on_log, False
        self._checkpoints = stack.enter_context(contextlib.closing(Checkpoints(run.path / "checkpoints")))
        self.restored = self._checkpoints.restore(run.plan.state_shapes)
        self.saved = self._checkpoints.latest
        self._logs = (
            stack.enter_context(contextlib.closing(Logs(run.path, self.saved))) if hosts.is_first() else None
        )
        self.background = stack.enter_context(contextlib.closing(pacing.Background()))
        self._best = Best(run.path / record.BEST_FILE, run.validation, run.config) if run.validation else None
        share = math.inf if run.config.overhead >= 1 else run.config.overhead / 2
        self._saving, self._validating = pacing.Budget(share), pacing.Budget(share)
        self._learning_rate = jax.jit(optimizers.schedule(run.config.optimizer))
        self._no_averages = jax.device_get(run.plan.recipe.averages.empty())
        self._since = self.saved, time.perf_counter()

    def _has_time(self, here: bool) -> bool:
        if not (answer := hosts.as_first(here)) and not self._told:
            _log.info("Some saves or validations are left out for time. --config.overhead=1 keeps all.")
            self._told = True
        return answer

    def _write_best(self) -> None:
        if self._logs and self._best and self._best.unsaved:
            self.background.submit(functools.partial(file.save, self._best.path, self._best.unsaved))
            self._best.unsaved = None

    def _check(self, trouble: str | None, at_step: int) -> None:
        if trouble:
            self._write_best()
            self.background.is_idle(None)
            raise DivergedError(trouble, at_step, self.saved, self._run.path)

    def validate(self, state: step.State, at_step: int, needed: bool) -> dict[str, float]:
        """The scores, or none if there is no time for them and they are not `needed`."""
        run = self._run
        if not (run.validation and self._best and (needed or self._has_time(self._validating.spare >= 0))):
            return {}
        with self._validating.pause():
            self._check(_trouble_ahead(run, state, at_step), at_step)
            scores = run.validation.score(weights := run.weights(state, at_step))
            self._check(None if math.isfinite(scores["psnr"]) else "the output is not finite", at_step)
            if self._logs:
                others = "".join(f", {k} {v:.4g}" for k, v in scores.items() if k not in ("psnr", "ssim"))
                said = f"{scores['psnr']:.2f} dB, SSIM {scores['ssim']:.4f}{others}"
                _log.info("Step %d: validation %s", at_step, said)
                views = run.validation.example(weights)
                self._logs.picture(
                    at_step, "LR, output, HR", np.hstack([views[k] for k in ("LR", "DRN", "HR")])
                )
            self._best.offer(weights, scores["psnr"])
        return scores

    def log(
        self, state: step.State, at_step: int, validate: Callable[[], dict[str, float]]
    ) -> tuple[step.State, str]:
        """Writes a line, with any scores. Returns the state with its averages emptied, and a summary."""
        config, guard = self._run.config, jax.device_get(state.guard)
        rate = (at_step - self._since[0]) * config.batch_size / (time.perf_counter() - self._since[1])
        trouble = guard.trouble(config.guard.patience)
        values = {} if trouble else validate()
        with np.errstate(invalid="ignore"):  # All steps since the last line may have been skipped.
            values |= {k: float(v) for k, v in jax.device_get(state.averages).compute().items()}
        values |= {"learning_rate": float(self._learning_rate(max(guard.accepted - 1, 0)))}
        values |= {"skipped_steps": int(guard.skipped), "pictures_per_second": rate}
        if self._logs:
            self._logs.scalars(at_step, values)
            if self._on_log:
                self._on_log(at_step, dict(values))
        self._check(trouble, at_step)
        self._since = at_step, time.perf_counter()
        state = dataclasses.replace(state, averages=mesh.replicate(self._no_averages, self._run.plan.mesh))
        return state, f"loss {values['loss']:.3f}, {rate:.1f} pictures/s"

    def save(self, state: step.State, at_step: int, needed: bool) -> None:
        """Copies the state to the host, to be written in the background. Waits for a `needed` one."""
        self._check(jax.device_get(state.guard).trouble(self._run.config.guard.patience), at_step)
        spare = self._saving.spare
        if not (
            needed or self._has_time(spare >= 0 and self.background.is_idle(None if math.isinf(spare) else 0))
        ):
            return
        with self._saving.pause():
            self._check(_trouble_ahead(self._run, state, at_step), at_step)
            self.publish(state, at_step, checkpoint=True)
        self.saved = at_step
        if needed:
            self.finish()

    def publish(self, state: step.State, at_step: int, checkpoint: bool) -> None:
        """Has the log, the best weights, any checkpoint and the weights written, in that order."""
        if not self._logs:
            return
        run, write = self._run, self.background.submit
        write(self._logs.upload())
        self._write_best()
        if checkpoint:
            write(self._checkpoints.saver(at_step, state))
        write(functools.partial(record.note_checkpoint, run.path))
        write(functools.partial(file.save, run.path / WORKDIR_FILE, run.weights(state, at_step)))

    def finish(self) -> None:
        """A host that left before the first had written could have a scheduler end them all."""
        self.background.is_idle(None)
        hosts.wait_for_all("written")


@contextlib.contextmanager
def _profiled(run: Run, first: int) -> Iterator[Callable[[int, step.State], None]]:
    """Yields a function to call after each step, which starts and ends the profiler's trace."""
    count = run.config.compute.profile_steps if hosts.is_first() else 0
    with contextlib.ExitStack() as stack:

        def after(at_step: int, state: step.State) -> None:
            if count and at_step - first in (_PROFILE_AFTER, _PROFILE_AFTER + count):
                jax.block_until_ready(state)
                stack.close()
                if at_step - first == _PROFILE_AFTER:
                    stack.enter_context(jax.profiler.trace(os.fspath(run.path)))

        yield after


@contextlib.contextmanager
def _explaining_memory(plan: Plan) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not runtime.is_out_of_memory(error):
            raise
        examples, parts = plan.batch_size // plan.mesh.devices.shape[0], plan.recipe.accumulate
        more = next((n for n in range(parts + 1, examples + 1) if examples % n == 0), None)
        remedy = f"Resume with --config.compute.accumulate={more}" if more else OUT_OF_MEMORY
        raise UserError(
            f"The device ran out of memory, though the step was compiled to fit. {remedy}, and stop any "
            "other program that uses the device."
        ) from None


def advance(run: Run, on_log: OnLog | None = None) -> file.Weights:
    """Trains from the workdir's last checkpoint up to `config.steps`, and returns the weights."""
    config, plan = run.config, run.plan
    with _explaining_memory(plan), contextlib.ExitStack() as stack:
        pauses = _Pauses(run, on_log, stack)
        first = at_step = pauses.saved
        if first:
            _log.info("Resuming %s from step %d.", run.path, first)
        state = pauses.restored or jax.jit(functools.partial(step.new_state, plan.recipe))(run.first_params())
        state = mesh.replicate(state, plan.mesh)
        batches = stack.enter_context(
            contextlib.closing(feeding.feed(run.batches, plan.mesh, range(first, config.steps)))
        )
        must_stop = stack.enter_context(hosts.stop_requests())
        profile = stack.enter_context(_profiled(run, first))
        bar = stack.enter_context(
            progress.bar(
                None, "Training", "step", total=config.steps, initial=first, disable=not hosts.is_first()
            )
        )
        previous = None
        for at_step, batch in zip(itertools.count(first + 1), batches):
            state, losses = plan.step(state, batch)
            if runtime.on_cpu():  # Slow steps must not queue up ahead of the bar and of a signal.
                jax.block_until_ready(previous)
                previous = losses
            bar.update()
            profile(at_step, state)
            pauses.background.is_idle()  # So that a save that failed ends the run at once.

            stopping, last = must_stop(), at_step == config.steps
            scoring = run.validation and (last or at_step % config.eval_every == 0)
            if last or scoring or at_step % config.log_every == 0:
                validate = functools.partial(pauses.validate, state, at_step, last) if scoring else dict
                state, summary = pauses.log(state, at_step, validate)
                bar.set_postfix_str(summary, refresh=False)
            if last or stopping or at_step % config.checkpoint_every == 0:
                pauses.save(state, at_step, needed=last or stopping)
            if stopping and not last:
                raise StoppedError(f"Stopped and saved at step {at_step}. Run the same command to resume.")

        weights = run.weights(state, at_step)
        if at_step == first:  # A kill may have come between the checkpoint and this file.
            pauses.publish(state, at_step, checkpoint=False)
            pauses.finish()
        return weights
