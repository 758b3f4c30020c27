"""Orbax checkpoints of the whole state. They restore on any number of hosts and devices."""

import errno
import logging
import os

import jax
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Sharding

from drn_jax import storage
from drn_jax.errors import UserError
from drn_jax.training.step import State


def _by_name(state: State) -> dict:
    """A flat tree, so that the format does not hang on the classes that hold the arrays."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _not_of_a_full_disk(record: logging.LogRecord) -> bool:
    """Orbax logs a traceback of what it then raises, and that error gets a message of ours."""
    return os.strerror(errno.ENOSPC) not in f"{record.getMessage()} {record.exc_info}"


class Checkpoints:
    """Keeps the last two. An older one goes only after a newer one is whole."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder if storage.is_remote(folder) else folder.resolve()
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, cleanup_tmp_directories=True, enable_async_checkpointing=False
        )
        logging.getLogger("absl").addFilter(_not_of_a_full_disk)
        self._manager = ocp.CheckpointManager(self.folder, options=options)

    @property
    def latest(self) -> int:
        """The step of the newest checkpoint, or 0."""
        return self._manager.latest_step() or 0

    def save(self, step: int, state: State) -> None:
        try:
            self._manager.save(step, args=ocp.args.StandardSave(_by_name(state)), force=True)
        except ValueError as error:  # TensorStore reports the system's errors as text.
            if os.strerror(errno.ENOSPC) in str(error):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), os.fspath(self.folder)) from None
            raise

    def restore(self, like: State, sharding: Sharding) -> State:
        """The newest checkpoint. Only the shapes of `like` are used."""
        wanted = {
            k: jax.ShapeDtypeStruct(v.shape, v.dtype, sharding=sharding) for k, v in _by_name(like).items()
        }
        try:
            found = self._manager.restore(self.latest, args=ocp.args.StandardRestore(wanted))
        except (ValueError, KeyError, FileNotFoundError) as error:
            raise UserError(
                f"{self.folder / str(self.latest)} is damaged or is of an edited network or optimizer "
                f"({str(error).splitlines()[0][:200]}). Remove it to resume from the one before, or name "
                "a new --workdir."
            ) from None
        return jax.tree.unflatten(jax.tree.structure(like), [found[name] for name in wanted])

    def close(self) -> None:
        self._manager.close()
