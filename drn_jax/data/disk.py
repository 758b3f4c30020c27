"""Foresees a full disk."""

import pathlib
import shutil

from drn_jax.errors import UserError


def check_room(folder: pathlib.Path, needed: float, purpose: str, setting: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{folder} has {free / 1e9:.2f} GB free, and needs {needed / 1e9:.2f} GB for {purpose}. Make "
            f"room, or name another disk with {setting}."
        )
