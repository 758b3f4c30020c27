"""Which code a run is made with."""

import contextlib
import hashlib
import logging
import pathlib
import subprocess
from collections.abc import Iterable

import drn_jax

_PACKAGE = pathlib.Path(drn_jax.__file__).parent


def current(own: Iterable[str] = ()) -> dict[str, str]:
    """The version, a digest of the sources, which sees edits that are not committed, and any commit.

    `own` is the text of the user's classes and functions.
    """
    sources = sorted(path for pattern in ("*.py", "*.cc") for path in _PACKAGE.rglob(pattern))
    # Configs are only in an installed package, and what they set is compared by name.
    texts = (p.read_bytes() for p in sources if p.is_file() and p.parent != _PACKAGE / "configs")
    revision = {"version": drn_jax.__version__, "sources": hashlib.sha256(b"".join(texts)).hexdigest()[:12]}
    if text := "".join(own):
        revision["own sources"] = hashlib.sha256(text.encode()).hexdigest()[:12]
    if (_PACKAGE.parent / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "rev-parse", "--short=12", "HEAD"]
            done = subprocess.run(command, cwd=_PACKAGE, check=True, capture_output=True, text=True)
            revision["commit"] = done.stdout.strip()
    return revision


def _told(revision: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in revision.items())


def history(earlier: list[dict[str, str]] | None, own: Iterable[str]) -> list[dict[str, str]]:
    """A run's revisions, oldest first, once this code has taken it up. `earlier` is None for a new run."""
    now = current(own)
    if earlier is None:
        return [now]
    if all(earlier[-1].get(name) == now.get(name) for name in ("sources", "own sources")):
        return earlier
    logging.getLogger(__name__).warning(
        "The code has changed since this run last trained, so it may not go on as it would have.\n"
        "  was: %s\n  now: %s",
        *(_told(earlier[-1]), _told(now)),
    )
    return [*earlier, now]
