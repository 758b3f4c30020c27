"""Finds a network by the name of its file in this folder, and reads its settings from its fields."""

import dataclasses
import importlib
import pathlib
from typing import Any

from flax import linen as nn

from drn_jax.errors import UserError

PAPERS = "drn"
# Fields that the run fills in from `config.compute`, or that are Flax's own. They are not stored.
NOT_SETTINGS = ("dtype", "remat", "scan", "parent", "name")
_FOLDER = pathlib.Path(__file__).parent


def primal(name: str) -> type[nn.Module]:
    """The class `Primal` of `name`.py. Names come from weights files, so nothing else is imported."""
    files = {path.stem: path for path in sorted(_FOLDER.glob("[!_.]*.py")) if "." not in path.stem}
    if name in list(files):
        found = getattr(importlib.import_module(f"{__package__}.{name}"), "Primal", None)
        if isinstance(found, type) and issubclass(found, nn.Module):
            return found
    networks = [stem for stem, path in files.items() if b"\nclass Primal(" in path.read_bytes()]
    raise UserError(
        f"There is no network {name!r}: that takes a file of the name in {_FOLDER}, with a Flax module "
        f"called Primal. It has {', '.join(networks)}. If yours is in another checkout, install that "
        "one with `pip install -e .`."
    )


def is_storable(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_storable, value))
    return isinstance(value, bool | int | float | str | None)


def settings(name: str) -> dict[str, Any]:
    """A network's settings with their defaults, or `dataclasses.MISSING` where it has none.

    A field whose default is code, such as an activation function, is left as the file has it.
    """
    found = {}
    for field in dataclasses.fields(primal(name)):
        value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if field.name not in NOT_SETTINGS and (value is dataclasses.MISSING or is_storable(value)):
            found[field.name] = (
                float(value) if field.type in (float, "float") and type(value) is int else value
            )
    if "scale" not in found:
        raise UserError(f"Primal in {_FOLDER / name}.py needs the field `scale: int`.")
    if found.get("channels", 3) not in (1, 3, dataclasses.MISSING):
        raise UserError(
            f"Primal in {_FOLDER / name}.py has `channels = {found['channels']}`, but model.channels is "
            "the pictures' own: 1 or 3. Give the field another name, such as `features`."
        )
    return found
