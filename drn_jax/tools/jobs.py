"""Works through a command's files, so that one spoils no other and status 0 means that all are right.

Each output carries a stamp: the command, a digest of its input and one of its settings. An output
that exists counts as done only if its stamp is the one that this run would give it.
"""

import contextlib
import errno
import hashlib
import json
import logging
import os
import pathlib
import re
import shutil
import stat
import sys
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from drn_jax import progress, storage, video
from drn_jax.errors import UserError
from drn_jax.imaging.io import files
from drn_jax.tools.outputs import Job

_log = logging.getLogger(__name__)
# Lies among the outputs while a run with --overwrite is unfinished, so that the next can go on with it.
_OVERWRITING = ".drn-jax-overwriting"
_LONG_WORK = 600  # Seconds of unfinished work, past which it is not discarded unasked.


class Stamp(NamedTuple):
    command: str
    source: str
    settings: str

    def __str__(self) -> str:
        return f"drn-jax {self.command} {self.source} {self.settings}"


# Makes a job's output at the path given, stamped. It may keep files beside that, to resume from.
Work = Callable[[Job, pathlib.Path, str], None]


def _digest(path: pathlib.Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def _stamp_of(path: pathlib.Path) -> Stamp | None:
    with contextlib.suppress(Exception):  # Whatever cannot be read is none of ours.
        if path.is_file():
            notes = video.notes(path) if video.is_video(path) else files.header(path).notes.decode("latin-1")
            if found := re.search(r"drn-jax (\w+) (\w{16}) (\w{16})", notes):
                return Stamp(*found.groups())
    return None


def _without_own_results(jobs: Sequence[Job], command: str) -> list[Job]:
    """`upscale *.png` names the last run's results too, beside the files that they were made from."""
    stamps = {job: _stamp_of(job.source) for job in jobs} if jobs[1:] else {}
    made_from = {job: stamp.source for job, stamp in stamps.items() if stamp and stamp.command == command}
    if not made_from:
        return list(jobs)
    given = {_digest(job.source) for job in jobs if os.access(job.source, os.R_OK) and job.source.is_file()}
    own = {job: None for job, source in made_from.items() if source in given}
    if own:
        _log.info("Passed over %s, made from other inputs.", _some([job.source for job in own]))
    return [job for job in jobs if job not in own]


def _some(paths: Sequence[pathlib.Path]) -> str:
    return f"{paths[0]} and {len(paths) - 1} more" if paths[1:] else str(paths[0])


def _identity(path: pathlib.Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if os.path.exists(path) else None


def _check_paths(job: Job, inputs: Set[object]) -> None:
    source, target = job.source, job.target
    if not source.exists():
        raise UserError(f"There is no file {source}. Check the name.")
    if source.is_dir():
        os.listdir(source)  # Raises if that is why nothing was found.
        raise UserError(f"{source} holds no pictures. Name a folder of {', '.join(files.WRITABLE)} files.")
    if not source.is_file():
        raise UserError(f"{source} is a pipe or a device. Save what it gives as a file.")
    if _identity(target) in inputs:
        raise UserError(f"{target} is an input, and is never overwritten. Name another --output.")
    with contextlib.suppress(FileNotFoundError):  # Any other error, as for too long a name, would come last.
        if stat.S_ISDIR(target.stat().st_mode):
            raise UserError(f"{target} is a folder. Move it, or name another --output.")


def _is_done(job: Job, stamp: Stamp, overwrite: bool) -> bool:
    """Raises if something else is in the output's place and may not be replaced."""
    found = _stamp_of(job.target)
    if found != stamp and os.path.lexists(job.target) and not overwrite:
        if not found:
            why = "has no record of how it was made"
        else:
            why = "was made " + (
                "with other weights or settings" if found.source == stamp.source else "from another input"
            )
        raise UserError(f"{job.target} exists, and {why}. Give --overwrite, or another --output.")
    return found == stamp


def _clear_other_work(job: Job, folder: pathlib.Path, overwrite: bool) -> None:
    """What a run with another input or other settings left is never joined in."""
    for other in (path for path in folder.parent.iterdir() if path.is_dir() and path != folder):
        times = [path.stat().st_mtime for path in other.iterdir()]
        if max(times) - min(times) > _LONG_WORK and not overwrite:
            raise UserError(
                f"{job.target} is partly made, from another input or with other settings. Run the earlier "
                "command to finish it, name another --output, or give --overwrite to discard that work."
            )
        _log.warning("Starting %s again: it was begun from another input or with other settings.", job.target)
        shutil.rmtree(other)


def _do(job: Job, stamp: Stamp, work: Work, overwrite: bool, redo: bool) -> bool:
    """Whether the output had to be made."""
    needed = not _is_done(job, stamp, overwrite) or redo
    if needed or storage.workspaces(job.target).exists():  # A run may be killed just before it tidies up.
        with storage.workspace(job.target, stamp.source + stamp.settings) as folder:
            if needed:
                _clear_other_work(job, folder, overwrite)
                work(job, result := folder / f"{storage.PARTIAL}result{job.target.suffix}", str(stamp))
                _is_done(job, stamp, overwrite)  # Hours may have passed.
                storage.publish(result, job.target)
    return needed


def _explained(error: Exception, job: Job) -> str:
    if isinstance(error, UserError):
        return str(error) if job.source.name in str(error) else f"{job.source}: {error}"
    if isinstance(error, OSError):
        return f"{job.source}: {error}. Check the paths, their permissions and any limit on a file's size."
    if isinstance(error, MemoryError) or re.search("RESOURCE_EXHAUSTED|out of memory", str(error), re.I):
        return f"{job.source} needs more memory than there is. Give a smaller --tile, or cut it into parts."
    return f"{job.source} failed ({type(error).__name__}: {error}). PYTHONDEVMODE=1 shows where."


def run(
    jobs: Sequence[Job], command: str, settings: Callable[[Job], object], work: Work, overwrite: bool
) -> None:
    """Does every job that can be done, and then raises if any could not.

    `settings` gives, as JSON values, all that a job's output depends on apart from its input.
    """
    jobs = _without_own_results(jobs, command)
    inputs = {_identity(job.source) for job in jobs} - {None}
    marker = jobs[0].target.parent / _OVERWRITING
    redo = overwrite and not (jobs[1:] and os.path.exists(marker))
    written: list[pathlib.Path] = []
    kept: list[pathlib.Path] = []
    failed = []
    for job in progress.bar(jobs, "Files", "file", delay=1, disable=len(jobs) == 1):
        try:
            _check_paths(job, inputs)
            recipe = json.dumps([job.target.suffix.lower(), settings(job)], sort_keys=True).encode()
            stamp = Stamp(command, _digest(job.source), hashlib.sha256(recipe).hexdigest()[:16])
            (written if _do(job, stamp, work, overwrite, redo) else kept).append(job.target)
            if overwrite and job is not jobs[-1] and marker.parent.is_dir():
                marker.touch()
        except Exception as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):  # The rest would fail too.
                raise
            if sys.flags.dev_mode:
                _log.exception("%s", job.source)
            if len(jobs) == 1:
                raise UserError(_explained(error, job)) from error
            _log.error("%s", _explained(error, job))
            failed.append(str(job.source))
    if jobs[1:] and os.path.exists(marker):
        marker.unlink()
    if kept:
        _log.info("Kept %s, already made from the same input and settings.", _some(kept))
    if written:
        _log.info("Wrote %s.", _some(written))
    if failed:
        raise UserError(f"{len(failed)} of {len(jobs)} files could not be done:\n  " + "\n  ".join(failed))
