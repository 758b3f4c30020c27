"""A run's folder: who may write to it, and whether a command continues the run that is in it."""

import contextlib
import json
import logging
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath
from ml_collections import ConfigDict

from drn_jax import config as config_lib
from drn_jax import storage
from drn_jax.errors import UserError
from drn_jax.training import hosts
from drn_jax.training.workdir import revision
from drn_jax.weights import lookup

FORMAT_VERSION = 1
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
    *("data.train", "data.eval", "data.cache", "data.tfds_dir", "guard.", "compute."),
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
    except (FileNotFoundError, ValueError):
        return None
    match record:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise UserError(f"{path.parent} has format {version}. Upgrade drn-jax to resume it.")
        case {"format_version": int(), "inputs": dict(), "optimizer": {"schedule_steps": int()}}:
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


def check_config(path: epath.Path, earlier: dict[str, Any], config: ConfigDict) -> None:
    # A setting that is newer than the run had its default then.
    old = config_lib.flatten(config_lib.defaults().to_dict()) | config_lib.flatten(earlier)
    new = dict.fromkeys(name for name in old if name.startswith("loss."))  # A term may have been dropped.
    new |= config_lib.flatten(config.to_dict())
    _refuse(path, old, {name: value for name, value in new.items() if not name.startswith(_FREE)})


def check_inputs(path: epath.Path, earlier: dict[str, Any], inputs: dict[str, Any]) -> None:
    """Starting weights need not be named again, since the checkpoint has replaced them."""
    old, key = earlier["inputs"], "starting weights"
    if key in inputs and inputs[key] == lookup.replacement(old.get(key)):
        old = old | {key: inputs[key]}
    _refuse(path, old, inputs)


def keep_damaged(path: epath.Path, remedy: str) -> None:
    """Copies a damaged file aside, before the run writes it anew."""
    storage.write(aside := path.with_name(f"{path.name}.damaged"), path.read_bytes())
    logging.getLogger(__name__).warning("%s is damaged, and is kept as %s. %s", path, aside.name, remedy)


def write_record(
    path: epath.Path,
    earlier: dict[str, Any] | None,
    config: ConfigDict,
    inputs: dict[str, Any],
    pictures: dict[str, Any],
) -> None:
    if earlier is None:
        storage.write(path / _STARTING, b"")
        (path / BEST_FILE).unlink(missing_ok=True)  # Left by a run that never reached a checkpoint.
    elif (path / _RECORD).exists() and not _record(path / _RECORD):
        keep_damaged(path / _RECORD, "The run's spare copy takes its place.")
    record = {
        "format_version": FORMAT_VERSION,
        **config.to_dict(),
        "inputs": inputs | (earlier["inputs"] if earlier else {}),
        "pictures": pictures,
        "revisions": revision.history(earlier.get("revisions", []) if earlier else None),
    }
    for name in (_RECORD, _SPARE):
        storage.write(path / name, json.dumps(record, indent=2).encode())


def note_checkpoint(path: epath.Path) -> None:
    """From here on the folder's files are worth keeping, even if its checkpoints are removed."""
    (path / _STARTING).unlink(missing_ok=True)
