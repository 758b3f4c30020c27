"""Names one output for each input."""

import collections
import dataclasses
import logging
import os
import pathlib
from collections.abc import Callable, Iterator, Sequence

from drn_jax import storage, video
from drn_jax.errors import UserError
from drn_jax.imaging.io import files

_log = logging.getLogger(__name__)
PICTURES = (*files.SUFFIXES, ".jpe", ".hif", ".pnm", ".pbm")


@dataclasses.dataclass(frozen=True)
class Job:
    source: pathlib.Path
    target: pathlib.Path


@dataclasses.dataclass(frozen=True)
class Naming:
    """What a command takes from a folder, and what it calls the results."""

    reads: tuple[str, ...]
    writes: Callable[[pathlib.Path], Sequence[str]]  # The suffixes that an input may get, the default first.
    tag: str = ""  # Follows the stem of a result that lies beside its input.


def _one_file(sources: list[pathlib.Path], target: pathlib.Path, naming: Naming) -> Job:
    if len(sources) > 1 or sources[0].is_dir():
        raise UserError(f"--output={target} names one file. For several inputs, name a folder.")
    if sources[0].exists() and target.suffix.lower() not in (known := naming.writes(sources[0])):
        raise UserError(f"{sources[0]} cannot be written as {target.suffix}. Use one of {', '.join(known)}.")
    return Job(sources[0], target)


def _walk(folder: pathlib.Path, above: frozenset[pathlib.Path]) -> Iterator[pathlib.Path]:
    """All but hidden files. A folder that cannot be listed comes as itself, to fail as one input."""
    if (real := folder.resolve()) in above:  # A link in a circle, or what an earlier run wrote.
        return
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith(files.HIDDEN))
    except OSError:
        yield folder
        return
    for path in entries:
        yield from _walk(path, above | {real}) if os.path.isdir(path) else [path]


def _folder(source: pathlib.Path, target: pathlib.Path, naming: Naming) -> list[Job]:
    if source.resolve() == target.resolve():
        raise UserError(f"--output is the input folder, {source}. Name another.")
    found, others = [], collections.Counter[str]()
    for path in _walk(source, frozenset([target.resolve()])):
        if path.suffix.lower() in naming.reads or os.path.isdir(path):
            found.append(path)
        else:
            others[path.suffix.lower() or "with no suffix"] += 1
    if others:
        counts = ", ".join(f"{count} {suffix}" for suffix, count in others.most_common())
        _log.warning("Passed over in %s, by suffix: %s.", source, counts)
    jobs = []
    for path in found:
        name = target / path.relative_to(source)
        jobs.append(Job(path, name.parent / (name.stem + naming.writes(path)[0])))
    return jobs or [Job(source, target)]


def _told_apart(jobs: Sequence[Job]) -> list[Job]:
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


def plan(inputs: Sequence[str], output: str | None, naming: Naming) -> list[Job]:
    """Without an `output`, each result goes beside its input. A folder with nothing to do is a job too."""
    if remote := next(filter(storage.is_remote, [*inputs, output or ""]), None):
        raise UserError(f"{remote} is not on this machine. Name a local file or folder.")
    sources = list(dict.fromkeys(pathlib.Path(name).expanduser() for name in inputs))
    out = pathlib.Path(output).expanduser() if output else None
    if out and not out.is_dir() and out.suffix.lower() in PICTURES + video.SUFFIXES:
        return [_one_file(sources, out, naming)]
    jobs = []
    for source in sources:
        if not os.path.isdir(source):
            name = source.stem + ("" if out else naming.tag) + naming.writes(source)[0]
            jobs.append(Job(source, (out or source.parent) / name))
        else:
            whole = pathlib.Path(os.path.abspath(source))
            beside = whole.parent / f"{whole.name}{naming.tag}"
            jobs += _folder(source, beside if not out else out / whole.name if sources[1:] else out, naming)
    return _told_apart(jobs)
