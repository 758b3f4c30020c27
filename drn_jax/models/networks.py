"""What a config may give as a network, and the settings that it has.

It is a Flax class, Linen or NNX, or the name of a file in this folder that defines `Primal`.
"""

import dataclasses
import importlib
import pathlib
import sys
from collections.abc import Mapping
from typing import Any

from flax import linen as nn

from drn_jax import signatures
from drn_jax.errors import UserError

Network = str | type
PAPERS = "drn"
# Fields that are filled in from the pictures and `config.compute`, or that are Flax's own.
NOT_SETTINGS = ("scale", "channels", "dtype", "remat", "scan", "parent", "name", "rngs")
MISSING = dataclasses.MISSING
OUTSIDE = "config:"  # Begins the stored name of a class that only a config can give.
_FOLDER = pathlib.Path(__file__).parent


def _is_nnx(found: object) -> bool:
    nnx = sys.modules.get("flax.nnx")  # It is slow to import.
    return nnx is not None and isinstance(found, type) and issubclass(found, nnx.Module)


def _is_flax(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, nn.Module) or _is_nnx(found)


def class_of(network: object) -> type:
    """Names come from weights files, so nothing outside this folder is imported for one."""
    if _is_flax(network):
        return network  # type: ignore[return-value]
    if not isinstance(network, str):
        raise UserError(f"There is no network {network!r}. Give a Flax class itself, not an instance of it.")
    files = {path.stem: path for path in sorted(_FOLDER.glob("[!_.]*.py")) if "." not in path.stem}
    if network in files:
        found = getattr(importlib.import_module(f"{__package__}.{network}"), "Primal", None)
        if _is_flax(found):
            return class_of(found)
    names = [stem for stem, path in files.items() if b"\nclass Primal(" in path.read_bytes()]
    raise UserError(
        f"There is no network {network!r} in {_FOLDER}, which has {', '.join(names)}. For your own, set "
        "config.model.network to its Flax class."
    )


def stored_name(network: Network) -> str:
    return str(network) if isinstance(network, str) else OUTSIDE + network.__name__


def by_name(network: Network) -> Network:
    """A class of this folder as its name, so that its weights open without a config."""
    module = getattr(network, "__module__", "")
    ours = isinstance(network, type) and module.startswith(f"{__package__}.") and network.__name__ == "Primal"
    return module.rpartition(".")[2] if ours else str(network) if isinstance(network, str) else network


def is_storable(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_storable, value))
    return isinstance(value, bool | int | float | str | None)


def fields(network: Network) -> dict[str, Any]:
    """What its class is made with, each with its default or MISSING."""
    found, module = {}, class_of(network)
    if _is_nnx(module):
        for name, one in list(signatures.parameters(module.__init__).items())[1:]:  # type: ignore[misc]
            if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
                found[name] = MISSING if one.default is one.empty else one.default
        return found
    for field in dataclasses.fields(module):
        value = field.default if field.default_factory is MISSING else field.default_factory()
        found[field.name] = float(value) if field.type in (float, "float") and type(value) is int else value
    return found


def settings(network: Network) -> dict[str, Any]:
    """The fields that a config may set. One whose default is code, such as an activation, is left alone."""
    return {
        name: value
        for name, value in fields(network).items()
        if name not in NOT_SETTINGS and (value is MISSING or is_storable(value))
    }


def build(network: Network, given: Mapping[str, Any]) -> nn.Module:
    """A Linen module, from those of the `given` values that the class has a field for."""
    module, known = class_of(network), fields(network)
    values = {name: value for name, value in given.items() if name in known}
    needed = [name for name in known if known[name] is MISSING and name not in (*values, "rngs")]
    if needed:
        raise UserError(f"{module.__name__} has no value for its field {needed[0]}. Give it a default.")
    if _is_nnx(module):
        from drn_jax.models import from_nnx

        return from_nnx.Bridged(module, tuple(values.items()), "rngs" in known, parent=None)
    return module(**values, parent=None)
