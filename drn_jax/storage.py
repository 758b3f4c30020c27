"""Where caches live, and how a file comes to appear whole or not at all."""

import contextlib
import errno
import hashlib
import os
import pathlib
import shutil
import uuid
from collections.abc import Iterator

import filelock
import platformdirs
from etils import epath

from drn_jax.errors import UserError

PARTIAL = ".partial-"  # Begins the name of a file that is of no use unless it is finished.


def cache_root() -> pathlib.Path:
    """The local folder for decoded pictures and compiled programs. Safe to delete between runs."""
    return pathlib.Path(os.environ.get("DRN_JAX_CACHE") or platformdirs.user_cache_dir("drn-jax"))


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def is_within(path: epath.PathLike, folder: epath.PathLike) -> bool:
    """Whether `path` is `folder` or lies below it, links followed."""
    inner, outer = (p if is_remote(p) else os.path.realpath(p) for p in (path, folder))
    return pathlib.PurePath(inner).is_relative_to(outer)


def is_full(error: BaseException) -> bool:
    """Whether it says that a disk or a quota is."""
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def publish(partial: pathlib.Path, final: pathlib.Path) -> None:
    with partial.open("rb+") as written:
        os.fsync(written.fileno())
    partial.replace(final)


@contextlib.contextmanager
def replacing(path: epath.PathLike) -> Iterator[pathlib.Path]:
    """Yields a hidden local file to write, which takes `path`'s place if nothing goes wrong."""
    final = pathlib.Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f"{PARTIAL}{uuid.uuid4().hex[:12]}{final.suffix}")
    try:
        yield partial
        publish(partial, final)
    finally:
        partial.unlink(missing_ok=True)


def write(path: epath.PathLike, data: bytes) -> None:
    """Writes a local or remote file whole. Object stores publish an upload only when it is done."""
    if is_remote(path):
        epath.Path(path).write_bytes(data)
    else:
        with replacing(path) as partial:
            partial.write_bytes(data)


def workspaces(target: pathlib.Path) -> pathlib.Path:
    """The hidden folder beside an output that holds the unfinished work on it."""
    return target.with_name(f".drn-jax-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}")


@contextlib.contextmanager
def workspace(target: pathlib.Path, key: str) -> Iterator[pathlib.Path]:
    """Yields a folder for one way of making `target`, and keeps other runs off that meanwhile.

    The folder goes if the work succeeds. Otherwise its whole files stay, for the next run with this `key`.
    """
    root = workspaces(target)
    root.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(root / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"Another run is writing {target}. Wait for it, or name another --output.") from None

    def tidy() -> None:
        for partial in root.glob(f"*/{PARTIAL}*"):
            partial.unlink()
        for folder in root.iterdir():
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()

    try:
        with lock:
            tidy()  # After a killed run.
            (root / key).mkdir(exist_ok=True)
            try:
                yield root / key
                shutil.rmtree(root / key)
            finally:
                tidy()
    finally:
        if not any(root.glob("*/")):
            shutil.rmtree(root, ignore_errors=True)
