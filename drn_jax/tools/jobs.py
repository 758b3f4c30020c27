"""Works through a command's files, so that one spoils no other and status 0 means that all are right.

An output that exists counts as done only if its stamp is the one that this run would give it.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import logging
import os
import pathlib
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterator, Sequence, Set

from drn_jax import progress, storage, video
from drn_jax.errors import UserError
from drn_jax.imaging.io import files
from drn_jax.tools import stamps
from drn_jax.tools.outputs import Job
from drn_jax.tools.stamps import Stamp

_log = logging.getLogger(__name__)
# Lies among the outputs while a run with --overwrite is unfinished, so that the next can go on with it.
_OVERWRITING = ".drn-jax-overwriting"
_LONG_WORK = 600  # Seconds of unfinished work, past which it is not discarded unasked.

# Makes a job's output at the path given, stamped. It may keep files beside that, to resume from.
Work = Callable[[Job, pathlib.Path, str], None]
# The main part of a job whose input has been read. It gives the rest, which only writes.
Compute = Callable[[], Work]


def _without_own_results(jobs: Sequence[Job], command: str) -> list[Job]:
    """`upscale *.png` names the last run's results too, beside the files that they were made from."""
    found = {job: stamps.read(job.source) for job in jobs} if jobs[1:] else {}
    made_from = {job: stamp.source for job, stamp in found.items() if stamp and stamp.command == command}
    if not made_from:
        return list(jobs)
    given = {
        stamps.digest(job.source) for job in jobs if os.access(job.source, os.R_OK) and job.source.is_file()
    }
    own = {job: None for job, source in made_from.items() if source in given}
    if own:
        _log.info("Passed over %s, made from other inputs.", _some([job.source for job in own]))
    return [job for job in jobs if job not in own]


def _some(paths: Sequence[pathlib.Path]) -> str:
    return f"{paths[0]} and {len(paths) - 1} more" if paths[1:] else str(paths[0])


def _identity(path: pathlib.Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if os.path.exists(path) else None


def _check_paths(job: Job) -> None:
    source, target = job.source, job.target
    if not source.exists():
        raise UserError(f"There is no file {source}. Check the name.")
    if source.is_dir():
        os.listdir(source)  # Raises if that is why nothing was found.
        raise UserError(f"{source} holds no pictures. Name a folder of {', '.join(files.WRITABLE)} files.")
    if not source.is_file():
        raise UserError(f"{source} is a pipe or a device. Save what it gives as a file.")
    with contextlib.suppress(FileNotFoundError):  # Any other error, as for too long a name, would come last.
        if stat.S_ISDIR(target.stat().st_mode):
            raise UserError(f"{target} is a folder. Move it, or name another --output.")


def _obstacle(target: pathlib.Path, stamp: Stamp) -> str | None:
    """Why what lies at `target` is not the output asked for."""
    if not (found := stamps.read(target)):
        return "has no record of how it was made"
    if found.source != stamp.source:
        return "was made from another input"
    if found != stamp:
        return "was made with other weights or settings"
    return None if stamps.is_intact(target, stamp) else "was cut short or changed after it was made"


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


@dataclasses.dataclass(frozen=True)
class _Outputs:
    """What a run may replace."""

    inputs: Set[object]  # Never these.
    overwrite: bool  # Outputs other than the ones asked for.
    redo: bool  # Those too.

    def is_needed(self, target: pathlib.Path, stamp: Stamp) -> bool:
        """Raises if something else is in the output's place and may not be replaced."""
        if not os.path.lexists(target):
            return True
        obstacle = _obstacle(target, stamp)
        if _identity(target) in self.inputs:
            if obstacle:
                raise UserError(f"{target} is an input, and is never overwritten. Name another --output.")
            return False
        if obstacle and not self.overwrite:
            raise UserError(f"{target} exists, and {obstacle}. Give --overwrite, or another --output.")
        return bool(obstacle) or self.redo

    def make(self, job: Job, stamp: Stamp, work: Work | None) -> None:
        """Without `work` it only tidies up, since a run may be killed just before it does."""
        if work or storage.workspaces(job.target).exists():
            with storage.workspace(job.target, stamp.source + stamp.settings) as folder:
                if work:
                    _clear_other_work(job, folder, self.overwrite)
                    work(job, result := folder / f"{storage.PARTIAL}result{job.target.suffix}", str(stamp))
                    stamps.seal(result, stamp)
                    self.is_needed(job.target, stamp)  # Hours may have passed.
                    storage.publish(result, job.target)


def _explained(error: Exception, job: Job) -> str:
    if isinstance(error, UserError):
        return str(error) if job.source.name in str(error) else f"{job.source}: {error}"
    if isinstance(error, OSError):
        return f"{job.source}: {error}. Check the paths, their permissions and any limit on a file's size."
    if isinstance(error, MemoryError) or re.search("RESOURCE_EXHAUSTED|out of memory", str(error), re.I):
        return f"{job.source} needs more memory than there is. Give a smaller --tile, or cut it into parts."
    return f"{job.source} failed ({type(error).__name__}: {error}). PYTHONDEVMODE=1 shows where."


class _Tally:
    """How the jobs went."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.written: list[pathlib.Path] = []
        self.kept: list[pathlib.Path] = []
        self._failed: list[str] = []

    @contextlib.contextmanager
    def trying(self, job: Job) -> Iterator[None]:
        """Names a failure, and ends the run only if no other job could go better."""
        try:
            yield
        except Exception as error:
            if storage.is_full(error):
                raise
            if sys.flags.dev_mode:
                _log.exception("%s", job.source)
            if self._count == 1:
                raise UserError(_explained(error, job)) from error
            _log.error("%s", _explained(error, job))
            self._failed.append(str(job.source))

    def report(self) -> None:
        if self.kept:
            _log.info("Kept %s, already made from the same input and settings.", _some(self.kept))
        if self.written:
            _log.info("Wrote %s.", _some(self.written))
        if failed := self._failed:
            raise UserError(
                f"{len(failed)} of {self._count} files could not be done:\n  " + "\n  ".join(failed)
            )


def run(
    jobs: Sequence[Job],
    command: str,
    settings: Callable[[Job], object],
    work: Work,
    overwrite: bool,
    read_ahead: Callable[[Job], Compute | None] = lambda job: None,
) -> None:
    """Does every job that can be done, and then raises if any could not.

    `settings` gives, as JSON values, all that a job's output depends on apart from its input. A job that
    `read_ahead` takes is read while the one before is computed, and written while the next is. Any other
    is left to `work`, with no writing beside it.
    """
    inputs = {_identity(job.source) for job in jobs} - {None}
    jobs = _without_own_results(jobs, command)
    marker, tally = jobs[0].target.parent / _OVERWRITING, _Tally(len(jobs))
    outputs = _Outputs(inputs, overwrite, redo=overwrite and not (jobs[1:] and os.path.exists(marker)))

    def begin(job: Job) -> tuple[Stamp, bool, Compute | None]:
        _check_paths(job)
        stamp = Stamp.of(command, job.source, [job.target.suffix.lower(), settings(job)])
        needed = outputs.is_needed(job.target, stamp)
        return stamp, needed, read_ahead(job) if needed and jobs[1:] else None

    def end(job: Job, stamp: Stamp, rest: Work | None) -> None:
        outputs.make(job, stamp, rest)
        (tally.written if rest else tally.kept).append(job.target)
        if overwrite and job is not jobs[-1] and marker.parent.is_dir():
            marker.touch()

    writing: list[tuple[Job, concurrent.futures.Future]] = []  # At most one.

    def wait() -> None:
        while writing:
            job, written = writing.pop()
            with tally.trying(job):
                written.result()

    # On Ctrl-C, leaving the pool lets what has been computed reach the disk.
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        begun = None
        for number, job in enumerate(progress.bar(jobs, "Files", "file", delay=1, disable=len(jobs) == 1), 1):
            started, begun = begun.result if begun else functools.partial(begin, job), None
            with tally.trying(job):
                try:
                    stamp, needed, compute = started()
                    # Ctrl-C would have to wait for a video's digest.
                    if compute and number < len(jobs) and not video.is_video(jobs[number].target):
                        begun = pool.submit(begin, jobs[number])
                    rest = compute and compute()
                finally:
                    wait()  # So that messages keep their order.
                if rest:
                    writing.append((job, pool.submit(end, job, stamp, rest)))
                else:
                    end(job, stamp, work if needed else None)
        wait()
    if jobs[1:] and os.path.exists(marker):
        marker.unlink()
    tally.report()
