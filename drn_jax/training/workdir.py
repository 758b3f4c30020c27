"""A run's folder: who may write to it, and whether a command continues the run that is in it."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath
from ml_collections import ConfigDict

from drn_jax import config as config_lib
from drn_jax import storage
from drn_jax.errors import UserError
from drn_jax.training import hosts
from drn_jax.weights import lookup

FORMAT_VERSION = 1
BEST_FILE = "best.safetensors"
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
            for partial in path.glob(".partial-*"):  # From a killed run.
                partial.unlink()
        hosts.wait_for_all("locked")
        yield


def earlier_run(path: epath.Path) -> dict[str, Any] | None:
    """The `config.json` of a run that got as far as a checkpoint."""
    folder = path / "checkpoints"
    if not (folder.exists() and any(step.name.isdigit() for step in folder.iterdir())):
        if (path / lookup.WORKDIR_FILE).exists():
            raise UserError(
                f"{path} has weights but no checkpoint to resume, and a new run would overwrite them. "
                "Name another --workdir."
            )
        return None
    if not (path / "config.json").exists():
        raise UserError(f"{path} has checkpoints but no config.json. Name another --workdir.")
    record = json.loads((path / "config.json").read_text())
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} has format {record['format_version']}. Upgrade drn-jax to resume it.")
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
    new = config_lib.flatten(config.to_dict())
    _refuse(path, old, {name: value for name, value in new.items() if not name.startswith(_FREE)})


def check_inputs(path: epath.Path, earlier: dict[str, Any], inputs: dict[str, Any]) -> None:
    """Starting weights need not be named again, since the checkpoint has replaced them."""
    old, key = earlier["inputs"], "starting weights"
    if key in inputs and inputs[key] == lookup.replacement(old.get(key)):
        old = old | {key: inputs[key]}
    _refuse(path, old, inputs)


def write_record(path: epath.Path, config: ConfigDict, inputs: dict[str, Any]) -> None:
    record = {"format_version": FORMAT_VERSION, **config.to_dict(), "inputs": inputs}
    storage.write(path / "config.json", json.dumps(record, indent=2).encode())
