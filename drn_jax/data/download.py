"""Fetches a file and checks it, and goes on from where a connection or a run left off."""

import hashlib
import logging
import pathlib
import time
from collections.abc import Callable
from typing import NamedTuple

import filelock
import requests
from etils import epath

from drn_jax import progress, storage
from drn_jax.errors import UserError

TIMEOUT = 10, 30  # Seconds to connect, and for the next bytes to come.
PAUSES = (1, 2, 4, 8)  # Seconds before each new try, counted from the last that brought anything.
_LARGEST_UNKNOWN = 2**30  # Bytes that are taken of a file whose size is not known.


class Archive(NamedTuple):
    url: str
    size: int = 0  # With `sha256`, where they are known.
    sha256: str = ""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def is_at(self, path: epath.PathLike) -> bool:
        if epath.Path(path).stat().length != self.size:
            return False
        with epath.Path(path).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest() == self.sha256  # type: ignore[arg-type]


def _partial(path: pathlib.Path) -> pathlib.Path:
    return path.with_name(f"{path.name}.part")


def fetched(path: pathlib.Path) -> int:
    """The bytes that an unfinished download of `path` has."""
    return _partial(path).stat().st_size if _partial(path).exists() else 0


def _append(archive: Archive, partial: pathlib.Path) -> None:
    """Raises if the connection ends before all that the server announced has come."""
    headers = {"Range": f"bytes={partial.stat().st_size}-", "Accept-Encoding": "identity"}
    with requests.get(archive.url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if response.status_code == requests.codes.range_not_satisfiable:  # It has no more.
            return
        response.raise_for_status()
        # A server that knows no ranges sends it all again.
        with partial.open("ab" if response.status_code == requests.codes.partial_content else "wb") as file:
            options = {"total": archive.size or None, "initial": file.tell(), "unit_scale": True, "delay": 2}
            with progress.bar(None, archive.name, "B", **options) as bar:
                for chunk in response.iter_content(2**14):
                    bar.update(file.write(chunk))
                    if file.tell() > (archive.size or _LARGEST_UNKNOWN):
                        break


def fetch(
    archive: Archive, path: pathlib.Path, is_right: Callable[[pathlib.Path], bool] | None = None
) -> None:
    """`path` appears when it is whole. Until then the bytes are in `path.part`. Raises `RequestException`.

    `is_right` checks a file that has no digest.
    """
    partial = _partial(path)
    partial.touch()
    furthest, pauses = fetched(path), iter(PAUSES[:1])  # No network at all is soon reported.
    while not archive.size or fetched(path) < archive.size:
        try:
            _append(archive, partial)
            if not archive.size or fetched(path) <= furthest:
                break  # The server has no more.
            furthest = fetched(path)
        except requests.RequestException as error:
            if fetched(path) > furthest:
                furthest, pauses = fetched(path), iter(PAUSES)
            absent = error.response is not None and error.response.status_code == requests.codes.not_found
            if absent or (pause := next(pauses, None)) is None:
                if not fetched(path):
                    partial.unlink()
                raise
            logging.getLogger(__name__).info("The download stopped (%s). Trying again.", type(error).__name__)
            time.sleep(pause)
    if not (is_right or archive.is_at)(partial):
        partial.unlink()
        raise requests.RequestException("what came is not the expected file")
    partial.replace(path)


def folder() -> pathlib.Path:
    return storage.cache_root() / "downloads"


def once(
    archive: Archive,
    path: pathlib.Path,
    is_right: Callable[[pathlib.Path], bool] | None = None,
    more: str = "",
) -> None:
    """Fetches it, unless another run meanwhile has. `more` ends the message of a failure."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.parent / ".lock"):
        try:
            if not path.exists():
                fetch(archive, path, is_right)
        except requests.RequestException as error:
            cause = "no connection" if isinstance(error, requests.ConnectionError) else error
            raise UserError(
                f"{archive.url} could not be fetched ({cause}). Run the same command to go on, or fetch it "
                f"elsewhere and put it in {path.parent}, under that name.{more}"
            ) from None
