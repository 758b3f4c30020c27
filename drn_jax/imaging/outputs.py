"""Names one output for each input, and works through them so that a bad file spoils no other."""

import collections
import dataclasses
import errno
import logging
import os
import pathlib
from collections.abc import Callable, Sequence

from drn_jax import progress, storage
from drn_jax.errors import UserError
from drn_jax.imaging import files, video

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    source: pathlib.Path
    target: pathlib.Path


def _suffix(source: pathlib.Path) -> str:
    """Pictures lose nothing as PNG, or floats as TIFF. Video keeps a container that fits H.264."""
    if not video.is_video(source):
        return ".tif" if source.suffix.lower() in (".tif", ".tiff") and files.is_float(source) else ".png"
    return source.suffix.lower() if source.suffix.lower() in (".mkv", ".mov") else ".mp4"


def _one_file(sources: list[pathlib.Path], target: pathlib.Path) -> Job:
    if len(sources) > 1 or sources[0].is_dir():
        raise UserError(f"--output={target} names one file. For several inputs, name a folder.")
    known = video.WRITABLE if video.is_video(sources[0]) else files.WRITABLE
    if target.suffix.lower() not in known:
        raise UserError(f"{sources[0]} cannot be written as {target.suffix}. Use one of {', '.join(known)}.")
    return Job(sources[0], target)


def _folder(source: pathlib.Path, target: pathlib.Path, suffixes: tuple[str, ...]) -> list[Job]:
    if storage.is_within(source, target) and storage.is_within(target, source):
        raise UserError(f"--output is the input folder, {source}. Name another.")
    found = list(map(pathlib.Path, files.find(source, suffixes)))
    if storage.is_within(target, source):  # What an earlier run wrote there is no input.
        found = [path for path in found if not storage.is_within(path, target)]
    if not found:
        raise UserError(f"{source} holds no pictures. Name a folder of {', '.join(files.WRITABLE)} files.")
    return [Job(path, target / path.relative_to(source).with_suffix(_suffix(path))) for path in found]


def _told_apart(jobs: list[Job]) -> list[Job]:
    """`a.png` and `a.jpg` give `a_png.png` and `a_jpg.png`. Some disks ignore case, so this does."""

    def key(path: pathlib.Path) -> str:
        return os.path.abspath(path).casefold()

    taken, result = collections.Counter(key(job.target) for job in jobs), []
    for job in jobs:
        target, number = job.target, 1
        if taken[key(target)] > 1:
            while taken[key(target)]:
                extra = f"_{job.source.suffix[1:]}" + (f"_{number}" if number > 1 else "")
                target, number = job.target.with_stem(job.target.stem + extra), number + 1
            taken[key(target)] = 1
        result.append(Job(job.source, target))
    return result


def plan(inputs: Sequence[str], output: str | None, tag: str, suffixes: tuple[str, ...]) -> list[Job]:
    """Without an `output`, each result goes beside its input, with `tag` after its stem."""
    if remote := next(filter(storage.is_remote, [*inputs, output or ""]), None):
        raise UserError(f"{remote} is not on this machine. Name a local file or folder.")
    sources = list(dict.fromkeys(pathlib.Path(name).expanduser() for name in inputs))
    out = pathlib.Path(output).expanduser() if output else None
    if out and not out.is_dir() and out.suffix.lower() in files.SUFFIXES + video.SUFFIXES:
        return [_one_file(sources, out)]
    jobs = []
    for source in sources:
        if source.is_dir():
            whole = pathlib.Path(os.path.abspath(source))
            beside = whole.parent / f"{whole.name}{tag}"
            jobs += _folder(source, beside if not out else out / whole.name if sources[1:] else out, suffixes)
        else:
            name = source.stem + ("" if out else tag) + _suffix(source)
            jobs.append(Job(source, (out or source.parent) / name))
    return _told_apart(jobs)


def _identity(path: pathlib.Path) -> tuple[int, int]:
    return path.stat().st_dev, path.stat().st_ino


def run(jobs: Sequence[Job], work: Callable[[Job], None], overwrite: bool) -> None:
    """Does every job that can be done, and then raises if any could not."""
    inputs = {_identity(job.source) for job in jobs if job.source.exists()}
    written, failures = [], []
    for job in progress.bar(jobs, "Files", "file", delay=1, disable=len(jobs) == 1):
        try:
            if not job.source.exists():
                raise UserError(f"There is no file {job.source}. Check the name.")
            if job.target.exists() and _identity(job.target) in inputs:
                raise UserError(f"{job.target} is an input, and is never overwritten. Name another --output.")
            if job.target.exists() and not overwrite:
                _log.warning("Kept %s, which exists. --overwrite replaces it.", job.target)
                continue
            work(job)
            written.append(job.target)
        except (UserError, OSError) as error:
            if len(jobs) == 1 or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            failures.append(f"{job.source}")
            _log.error("%s", error)
    if written:
        _log.info("Wrote %s%s.", written[0], f" and {len(written) - 1} more" if written[1:] else "")
    if failures:
        raise UserError(
            f"{len(failures)} of {len(jobs)} files could not be done:\n  " + "\n  ".join(failures)
        )
