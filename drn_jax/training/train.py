"""Sets a run up: checks the settings, finds and caches the pictures, and hands over to the loop."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax.data import cache, sources
from drn_jax.data.batches import Batches
from drn_jax.errors import UserError
from drn_jax.imaging import damage, degradations, figures, files, scores
from drn_jax.models.model import Params
from drn_jax.training import hosts, loop, plan, settings, start, workdir
from drn_jax.training.validation import Validation
from drn_jax.weights.file import Weights

_log = logging.getLogger(__name__)
_AUTO_VALIDATION = {"tfds:div2k": "tfds:div2k:validation", "samples:train": "samples:held_out"}


def settle(config: ConfigDict, earlier: dict | None = None) -> ConfigDict:
    """A checked copy, with the schedule's length filled in: it stays what it was when the run began."""
    config = settings.checked(config)
    if not config.optimizer.schedule_steps:
        config.optimizer.schedule_steps = earlier["optimizer"]["schedule_steps"] if earlier else config.steps
    return config


def _large_enough(entries: list[sources.Entry], side: int, purpose: str) -> list[sources.Entry]:
    for entry in entries:
        sources.check_pairs(entry)
    small = [entry.place for entry in entries if min(entry.size) < side]
    if len(small) == len(entries):
        remedy = "Name larger pictures" + (", or lower --config.crop" if purpose == "training" else "")
        raise UserError(
            f"No {purpose} picture is {side}×{side} or larger ({', '.join(small[:3])}). {remedy}."
        )
    if small:
        _log.warning(
            "Leaving out %d of %d %s pictures, smaller than %d×%d:\n  %s",
            *(len(small), len(entries), purpose, side, side, "\n  ".join(small)),
        )
    return [entry for entry in entries if min(entry.size) >= side]


def _pictures(config: ConfigDict, hold_out: bool) -> tuple[list[sources.Entry], list[sources.Entry]]:
    """The training and the validation pictures."""
    data, scale = config.data, config.model.scale
    if not data.train.strip(", "):
        raise UserError("--config.data.train is empty. Name a folder of pictures, or tfds:NAME.")
    names = _AUTO_VALIDATION.get(data.train.split(",")[0], "") if data.eval == "auto" else data.eval
    held_out = [] if "tfds:" in names else sources.resolve(names, scale)  # Mistakes before downloads.
    training = _large_enough(sources.resolve(data.train, scale, data.tfds_dir), config.crop, "training")
    held_out = held_out or sources.resolve(names, scale, data.tfds_dir)
    if hold_out and data.eval == "auto" and not names and len(training) > 1:
        count = min(data.eval_pictures or 10, max(1, len(training) // 10))
        held_out = training[:: len(training) // count][:count]
        training = [entry for entry in training if entry not in held_out]
    if not held_out:
        _log.info("No validation: name pictures for it with --config.data.eval.")
        return training, []
    smallest = 3 * scale + scores.SSIM_WINDOW
    return training, _large_enough(held_out[: data.eval_pictures or None], smallest, "validation")


def _summary(items: Sequence[object]) -> str:
    return f"{len(items)} ({hashlib.sha256(ascii(list(items)).encode()).hexdigest()[:12]})"


def _fingerprint(picture: cache.Level | np.ndarray) -> tuple:
    """Tells pictures apart by a row of each, wherever they are kept and whatever they are called."""
    middle, width = picture.shape[0] // 2, picture.shape[1]
    row = picture.cut(middle, 0, middle + 1, width) if isinstance(picture, cache.Level) else picture[middle]
    return picture.shape, hashlib.sha256(row.tobytes()).hexdigest()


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
    if config.data.degradation != "estimate":
        degrade = damage.for_training(config.data.degradation)
    elif degrade is None:
        raise UserError("This config estimates a degradation from LR pictures: use it with `drn-jax adapt`.")
    fitted = plan.make(config)
    _log.info(plan.describe(fitted, config))

    with hosts.first_before_others("sources"):
        training, held_out = _pictures(config, hold_out=bool(unpaired))
    with workdir.locked(path):
        pyramids = cache.pyramids(training + held_out, config.model.scale, config.data.cache)
        pyramids, for_validation = pyramids[: len(training)], pyramids[len(training) :]
        inputs = {"training pictures": _summary([_fingerprint(levels[-1]) for levels in pyramids])}
        inputs["unpaired pictures"] = _summary([_fingerprint(lr) for lr in unpaired])
        if weights:
            inputs["starting weights"] = weights.digest()
        if earlier:
            workdir.check_inputs(path, earlier, inputs)
        hosts.wait_for_all("checked")
        if hosts.is_first():
            workdir.write_record(path, config, inputs | (earlier["inputs"] if earlier else {}))

        share = config.adapt.unpaired_share if unpaired else 0
        count = min(max(round(share * config.batch_size), share > 0), config.batch_size - 1)
        batches = Batches(
            pyramids,
            config.seed,
            config.batch_size,
            config.crop,
            degrade,
            unpaired,
            count,
            config.data.candidates,
        )
        model = fitted.recipe.model

        def first_params() -> Params:
            if weights is None:
                return start.fresh(model, config.seed, config.model.init)
            return weights.params | {
                "duals": weights.params["duals"] or start.fit_duals(model, config.seed, batches)
            }

        validation = Validation(for_validation, degrade) if held_out else None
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
