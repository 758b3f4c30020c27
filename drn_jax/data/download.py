"""Fetches a large file of known contents, and goes on from where a connection or a run left off."""

import hashlib
import logging
import pathlib
import time
from typing import NamedTuple

import requests
from etils import epath

from drn_jax import progress

TIMEOUT = 10, 30  # Seconds to connect, and for the next bytes to come.
PAUSES = (1, 2, 4, 8)  # Seconds before each new try, counted from the last that brought anything.


class Archive(NamedTuple):
    url: str
    size: int
    sha256: str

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
    headers = {"Range": f"bytes={partial.stat().st_size}-", "Accept-Encoding": "identity"}
    with requests.get(archive.url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        response.raise_for_status()
        # A server that knows no ranges sends it all again.
        with partial.open("ab" if response.status_code == requests.codes.partial_content else "wb") as file:
            options = {"total": archive.size, "initial": file.tell(), "unit_scale": True}
            with progress.bar(None, archive.name, "B", **options) as bar:
                for chunk in response.iter_content(2**14):
                    bar.update(file.write(chunk))
                    if file.tell() > archive.size:
                        break


def fetch(archive: Archive, path: pathlib.Path) -> None:
    """`path` appears when it is whole. Until then the bytes are in `path.part`. Raises `RequestException`."""
    partial = _partial(path)
    partial.touch()
    furthest, pauses = fetched(path), iter(PAUSES[:1])  # No network at all is soon reported.
    while fetched(path) < archive.size:
        try:
            _append(archive, partial)
            if fetched(path) <= furthest:
                break  # The server has no more.
            furthest = fetched(path)
        except requests.RequestException as error:
            if fetched(path) > furthest:
                furthest, pauses = fetched(path), iter(PAUSES)
            if (pause := next(pauses, None)) is None:
                raise
            logging.getLogger(__name__).info("The download stopped (%s). Trying again.", type(error).__name__)
            time.sleep(pause)
    if not archive.is_at(partial):
        partial.unlink()
        raise requests.RequestException("what came is not the expected file")
    partial.replace(path)
