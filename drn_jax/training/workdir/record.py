"""A run's folder: who may write to it, and whether a command continues the run that is in it."""

import contextlib
import hashlib
import json
import logging
import time
from collections.abc import Iterator
from typing import Any

import filelock
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax import config as config_lib
from drn_jax import storage
from drn_jax.errors import UserError
from drn_jax.training import hosts
from drn_jax.training.workdir import migration, objects, revision
from drn_jax.weights import lookup

FORMAT_VERSION = 2
BEST_FILE = "best.safetensors"
_RECORD, _SPARE = "config.json", ".config.json"  # The second is a copy, in case the first is damaged.
_STARTING = ".starting"  # Until the first checkpoint, it shows that the files here are a run's own.
_WRITTEN = (
    *(_RECORD, BEST_FILE, "metrics.jsonl", "comparison.png"),
    *("estimate.json", "kernel.png", "before_after.png"),
)
# What a resumed run may change. The training pictures may move, and are compared as `inputs`.
_FREE = (
    *("steps", "log_every", "eval_every", "checkpoint_every", "optimizer.schedule_steps"),
    *("data.train", "data.eval", "data.cache", "data.tfds_dir", "guard.", "compute.", "metrics.", "overhead"),
)
_LOOKS, _PAUSE = 20, 0.25  # A network disk may take seconds to show a new file.


def check_shared(path: epath.Path) -> None:
    """Refuses hosts for which `path` is not one folder: each would resume by what it sees there."""
    if hosts.count() == 1:
        return
    token = path / f".hosts-{int(hosts.from_first(np.random.default_rng().integers(2**31, dtype=np.int32)))}"
    if hosts.is_first():
        storage.write(token, b"")
    hosts.wait_for_all("token")
    seen = any(token.exists() or time.sleep(_PAUSE) for _ in range(_LOOKS))  # type: ignore[func-returns-value]
    blind = int(hosts.add_up(np.array(int(not seen))))
    if hosts.is_first():
        token.unlink()
    if blind:
        raise UserError(
            f"{path} is not the same folder on every host: {blind} of {hosts.count()} cannot see the first "
            "one's files. Name a --workdir on a shared disk or in a bucket, such as gs://BUCKET/run."
        )


@contextlib.contextmanager
def locked(path: epath.Path) -> Iterator[None]:
    """Keeps other runs out of a local workdir. The system frees the lock when its holder dies."""
    path.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if hosts.is_first() and not storage.is_remote(path):
            try:
                stack.enter_context(filelock.FileLock(path / ".lock", timeout=0))
            except filelock.Timeout:
                raise UserError(
                    f"Another run is writing to {path}. Stop it, or name another --workdir."
                ) from None
            for partial in path.glob(".partial-*") if (path / _RECORD).exists() else ():
                partial.unlink()  # From a killed run.
        hosts.wait_for_all("locked")
        yield


def _record(path: epath.Path) -> dict[str, Any] | None:
    """None if the file is missing, damaged or another program's."""
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return None
    match record:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise UserError(f"{path.parent} has format {version}. Upgrade drn-jax to resume it.")
        case {"format_version": 1, "inputs": dict(), "model": dict(), "optimizer": {"schedule_steps": int()}}:
            return migration.from_format_1(record)
        case {"inputs": dict(), "pinned": dict(), "start": dict(), "optimizer": {"schedule_steps": int()}}:
            return record
    return None


def earlier_run(path: epath.Path) -> dict[str, Any] | None:
    """The `config.json` of a run that got as far as a checkpoint. Refuses a folder that is not free."""
    folder = path / "checkpoints"
    if not (folder.exists() and any(step.name.isdigit() for step in folder.iterdir())):
        names = [lookup.WORKDIR_FILE, *(() if (path / _STARTING).exists() else _WRITTEN)]
        if taken := [name for name in names if (path / name).exists()]:
            raise UserError(
                f"{path} has no checkpoint to resume, and a new run would overwrite its {', '.join(taken)}. "
                "Name another --workdir, or move that away."
            )
        return None
    if not (record := _record(path / _RECORD) or _record(path / _SPARE)):
        raise UserError(
            f"{path} has checkpoints, but its {_RECORD} is missing or damaged. Put it back, or name a new "
            f"--workdir; with --weights={path} the new run starts from this one's weights."
        )
    return record


def _refuse(path: epath.Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    if changes := [f"  {k}: was {old.get(k)}, now {new[k]}" for k in new if old.get(k) != new[k]]:
        raise UserError(
            f"{path} holds a run that differs:\n" + "\n".join(changes) + "\nUndo that to resume it, or "
            f"name a new --workdir; with --weights={path} the new run starts from this one's weights."
        )


def settings(config: ConfigDict) -> dict[str, Any]:
    """As JSON gives them back."""
    return json.loads(json.dumps(objects.described(config.to_dict())))


def _fixed(config: ConfigDict) -> dict[str, Any]:
    return {k: v for k, v in config_lib.flatten(settings(config)).items() if not k.startswith(_FREE)}


def check_config(path: epath.Path, earlier: dict[str, Any], config: ConfigDict) -> None:
    old = config_lib.flatten(earlier)
    dropped = dict.fromkeys(name for name in old if name.startswith("loss."))  # A term may have been.
    _refuse(path, old, dropped | _fixed(config))


def check_inputs(path: epath.Path, earlier: dict[str, Any], inputs: dict[str, Any]) -> None:
    _refuse(path, earlier["inputs"], inputs)


def check_start(path: epath.Path, earlier: dict[str, Any], digest: str) -> None:
    """Starting weights need not be named again, but others must not be."""
    _refuse(path, {"starting weights": earlier["start"].get("digest")}, {"starting weights": digest})


def identity(config: ConfigDict, inputs: dict[str, Any], start: dict[str, str]) -> str:
    """The same for runs that differ only in their seed."""
    fixed = _fixed(config) | {"seed": None, "length": [config.steps, config.optimizer.schedule_steps]}
    own = list(objects.sources(config.to_dict() | {"metrics": {}}))
    return hashlib.sha256(json.dumps([fixed, inputs, start, own], sort_keys=True).encode()).hexdigest()[:16]


def keep_damaged(path: epath.Path, remedy: str) -> None:
    """Copies a damaged file aside, before the run writes it anew."""
    storage.write(aside := path.with_name(f"{path.name}.damaged"), path.read_bytes())
    logging.getLogger(__name__).warning("%s is damaged, and is kept as %s. %s", path, aside.name, remedy)


def write(path: epath.Path, earlier: dict[str, Any] | None, config: ConfigDict, **facts: Any) -> None:
    """`facts` are digests of the `inputs`, how the `pictures` were chosen, and the `start`."""
    if earlier is None:
        storage.write(path / _STARTING, b"")
        (path / BEST_FILE).unlink(missing_ok=True)  # Left by a run that never reached a checkpoint.
    elif (path / _RECORD).exists() and not _record(path / _RECORD):
        keep_damaged(path / _RECORD, "The run's spare copy takes its place.")
    record = {
        "format_version": FORMAT_VERSION,
        **settings(config),
        **facts,
        "pinned": earlier["pinned"] if earlier else {},  # Settings that a migration fixed for good.
        "revisions": revision.history(
            earlier["revisions"] if earlier else None, objects.sources(config.to_dict())
        ),
    }
    for name in (_RECORD, _SPARE):
        storage.write(path / name, json.dumps(record, indent=2).encode())


def note_checkpoint(path: epath.Path) -> None:
    """From here on the folder's files are worth keeping, even if its checkpoints are removed."""
    (path / _STARTING).unlink(missing_ok=True)
