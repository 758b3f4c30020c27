"""The stamp in each output: what it was made from, and a seal that shows whether it is still as it was."""

import contextlib
import hashlib
import json
import os
import pathlib
import re
import zlib
from typing import IO, NamedTuple

from drn_jax import video
from drn_jax.imaging.io import files

_DIGITS = 16  # Of each digest.
_BLOCK = 2**20


class Stamp(NamedTuple):
    command: str
    source: str  # A digest of the input,
    settings: str  # and one of all else that the output depends on.

    @classmethod
    def of(cls, command: str, source: pathlib.Path, settings: object) -> Stamp:
        recipe = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        return cls(command, digest(source), recipe.hexdigest()[:_DIGITS])

    def __str__(self) -> str:
        """As it is written into a file, with room for the seal."""
        return f"drn-jax {self.command} {self.source} {self.settings} {'0' * _DIGITS}"


def digest(path: pathlib.Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:_DIGITS]


def read(path: pathlib.Path) -> Stamp | None:
    with contextlib.suppress(Exception):  # Whatever cannot be read is none of ours.
        if path.is_file():
            notes = video.notes(path) if video.is_video(path) else files.header(path).notes.decode("latin-1")
            if found := re.search(r"drn-jax (\w+) (\w{16}) (\w{16})", notes):
                return Stamp(*found.groups())
    return None


def _seal_of(stream: IO[bytes], stamp: Stamp) -> tuple[int, bytes]:
    """Where the seal lies, and the digest of all but it and the four bytes after it: in a PNG, its CRC."""
    text, hasher, data = str(stamp)[:-_DIGITS].encode(), hashlib.sha256(), b""
    while (at := data.find(text)) < 0:
        if not (block := stream.read(_BLOCK)):
            raise LookupError("the file has no stamp")
        hasher.update(data[: -len(text)])
        data = data[-len(text) :] + block
    hasher.update(data[: at + len(text)])
    place = stream.tell() - len(data) + at + len(text)
    stream.seek(place + _DIGITS + 4)
    while block := stream.read(_BLOCK):
        hasher.update(block)
    hasher.update(b"%d" % stream.seek(0, os.SEEK_END))
    return place, hasher.hexdigest()[:_DIGITS].encode()


def seal(path: pathlib.Path, stamp: Stamp) -> None:
    """Puts a finished file's own digest into its stamp."""
    with path.open("rb+") as stream:
        place, digits = _seal_of(stream, stamp)
        if path.suffix.lower() == ".png":
            chunk = files.PNG_STAMP + str(stamp)[:-_DIGITS].encode() + digits
            digits += zlib.crc32(chunk).to_bytes(4)
        stream.seek(place)
        stream.write(digits)


def is_intact(path: pathlib.Path, stamp: Stamp) -> bool:
    with contextlib.suppress(LookupError), path.open("rb") as stream:
        place, digits = _seal_of(stream, stamp)
        stream.seek(place)
        return stream.read(_DIGITS) == digits
    return False
