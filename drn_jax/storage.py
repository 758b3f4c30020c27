"""Where caches live, and how a file comes to appear whole or not at all."""

import contextlib
import os
import pathlib
import uuid
from collections.abc import Iterator

import platformdirs
from etils import epath


def cache_root() -> pathlib.Path:
    """The local folder for decoded pictures and compiled programs. Safe to delete between runs."""
    return pathlib.Path(os.environ.get("DRN_JAX_CACHE") or platformdirs.user_cache_dir("drn-jax"))


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def is_within(path: epath.PathLike, folder: epath.PathLike) -> bool:
    """Whether `path` is `folder` or lies below it, links followed."""
    inner, outer = (p if is_remote(p) else os.path.realpath(p) for p in (path, folder))
    return pathlib.PurePath(inner).is_relative_to(outer)


@contextlib.contextmanager
def replacing(path: epath.PathLike) -> Iterator[pathlib.Path]:
    """Yields a hidden local file to write, which takes `path`'s place if nothing goes wrong."""
    final = pathlib.Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".partial-{uuid.uuid4().hex[:12]}{final.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def write(path: epath.PathLike, data: bytes) -> None:
    """Writes a local or remote file whole. Object stores publish an upload only when it is done."""
    if is_remote(path):
        epath.Path(path).write_bytes(data)
    else:
        with replacing(path) as partial:
            partial.write_bytes(data)
