"""Orbax checkpoints of the whole state. They restore on any number of hosts and devices."""

import asyncio
import errno
import functools
import hashlib
import json
import logging
import os
import re
import traceback
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from drn_jax import storage
from drn_jax.errors import UserError
from drn_jax.training import hosts
from drn_jax.training.step import State

_log = logging.getLogger(__name__)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _by_name(state: State) -> dict:
    """A flat tree, so that the format does not hang on the classes that hold the arrays."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _bare(state: State) -> State:
    """Random keys as the numbers in them."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)


def _digest(arrays: dict) -> str:
    """Orbax reads an array with a few changed bytes as if it were sound."""
    return hashlib.sha256(b"".join(np.asarray(arrays[name]).tobytes() for name in sorted(arrays))).hexdigest()


def _alone() -> ocp.options.MultiprocessingOptions:
    """Every device holds the whole state, so a host needs no other to save or read it."""
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(host, {host}, f"host{host}")


async def _each_to_its_end(work: Callable[..., Awaitable], *columns: Sequence) -> list:
    """`work` on each row at once, as lists of one. The first error is raised only when all have ended."""
    rows = (work(*([value] for value in row)) for row in zip(*columns, strict=True))
    results = await asyncio.gather(*rows, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


class _Arrays(ocp.type_handlers.NumpyHandler):
    """Orbax's own handler closes its event loop when one array fails, with the others still in flight.

    TensorStore's threads then call into that loop, which prints tracebacks and can crash the interpreter.
    """

    async def deserialize(self, infos: Sequence, args: Any = None) -> list[np.ndarray]:
        return [array for (array,) in await _each_to_its_end(super().deserialize, infos, args)]

    async def _background_serialize(self, values: Sequence, infos: Sequence, args: Any = None) -> None:
        await _each_to_its_end(super()._background_serialize, values, infos, args)


def _handler() -> ocp.PyTreeCheckpointHandler:
    arrays = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, _Arrays()),
        (jax.Array, ocp.type_handlers.ArrayHandler()),  # Orbax asks for it, though none is saved.
    )
    return ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone(), type_handler_registry=arrays)


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """`hosts` alone asks JAX that: a look by another count loses a signal that comes during a save."""
        return False


class Checkpoints:
    """Keeps the last two. An older one goes only after a newer one is whole."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder if storage.is_remote(folder) else folder.resolve()
        self.latest = 0  # The step that was restored.
        self._manager: _Manager | None = None  # It cannot open a folder with damage in it.

    def saver(self, step: int, state: State) -> Callable[[], None]:
        """Copies the state to this host, and returns what writes it: that touches no device."""
        arrays = jax.device_get(_by_name(_bare(state)))
        return functools.partial(self._save, step, {name: np.array(array) for name, array in arrays.items()})

    def _save(self, step: int, arrays: dict) -> None:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, enable_async_checkpointing=False, create=False, multiprocessing_options=_alone()
        )
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._manager = self._manager or _Manager(self.folder, options=options, item_handlers=_handler())
            notes = {"sha256": _digest(arrays)}
            self._manager.save(step, args=ocp.args.PyTreeSave(arrays), force=True, custom_metadata=notes)
        except Exception as error:  # TensorStore gives the system's errors as text, and Orbax wraps them.
            story = "".join(traceback.format_exception(error))
            if number := next((number for number in _NO_ROOM if os.strerror(number) in story), None):
                raise OSError(number, os.strerror(number), os.fspath(self.folder)) from None
            raise

    def _steps(self) -> list[int]:
        """Newest first, after removing what a killed run left half saved.

        Orbax would do that in the background, and in a bucket trips over its own removal.
        """
        steps, unfinished = [], []
        for path in self.folder.iterdir() if self.folder.exists() else ():
            # On a disk a checkpoint gets its name when it is whole, and in a bucket a last file.
            if path.name.isdigit() and (not storage.is_remote(path) or ocp.path.step.is_path_finalized(path)):
                steps.append(int(path.name))
            elif hosts.is_first() and re.fullmatch(r"\d+(\.orbax-checkpoint-tmp.*)?", path.name):
                unfinished.append(path)
        hosts.wait_for_all("listed")
        for path in unfinished:
            path.rmtree()
        return sorted(steps, reverse=True)

    def _read(self, step: int, wanted: dict | None) -> dict:
        """The `wanted` arrays, checked. With None, only the step's own record is."""
        folder = self.folder / str(step)
        notes = json.loads((folder / "_CHECKPOINT_METADATA").read_text()).get("custom_metadata") or {}
        if wanted is None:
            return {}
        args = ocp.args.PyTreeRestore(wanted, ocp.checkpoint_utils.construct_restore_args(wanted))
        with ocp.Checkpointer(_handler(), multiprocessing_options=_alone()) as reader:
            found = reader.restore(folder / "default", args=args)
        if any(np.shape(found[name]) != like.shape for name, like in wanted.items()):
            raise ValueError("its arrays have other shapes")
        if "sha256" in notes and notes["sha256"] != _digest(found):
            raise ValueError("its arrays are not the ones that were saved")
        return found

    def restore(self, like: State) -> State | None:
        """The newest sound checkpoint, on the host, or None for a new run. `like` gives the shapes."""
        wanted = {k: np.empty(v.shape, v.dtype) for k, v in _by_name(jax.eval_shape(_bare, like)).items()}
        found: dict = {}
        faults = {}
        for step in self._steps():
            arrays, fault = {}, ""
            try:
                arrays = self._read(step, None if found else wanted)
            except Exception as error:  # Damage comes out of Orbax as errors of any type.
                fault = (str(error).strip() or repr(error)).splitlines()[0][:200]
            if hosts.add_up(np.array(int(bool(fault)))):
                faults[step] = fault or "another host cannot read it"
            elif not found:
                found, self.latest = arrays, step
        if faults and not found:
            causes = "".join(f"\n  {self.folder / str(step)}: {fault}" for step, fault in faults.items())
            raise UserError(
                f"No checkpoint can be read. Each is damaged, or of an edited network or optimizer:{causes}\n"
                f"Undo the edit, or name a new --workdir; with --weights={self.folder.parent} the new run "
                "starts from this one's weights."
            )
        for step, fault in faults.items() if hosts.is_first() else ():
            aside = self.folder.parent / f"damaged-{step}-{uuid.uuid4().hex[:6]}"
            (self.folder / str(step)).rename(aside)
            _log.warning(
                "The checkpoint of step %d is damaged (%s). It is now %s, and the run goes on from step %d.",
                *(step, fault, aside, self.latest),
            )
        hosts.wait_for_all("restored")
        if not found:
            return None
        state = jax.tree.unflatten(jax.tree.structure(like), [np.asarray(found[name]) for name in wanted])
        return jax.tree.map(lambda a, b: jax.random.wrap_key_data(a) if _is_key(b) else a, state, like)

    def close(self) -> None:
        if self._manager:
            self._manager.close()
