"""Puts the user's classes and functions into words, so that a record can tell one from another."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax
from flax import linen as nn

from drn_jax import signatures
from drn_jax.models import networks
from drn_jax.training.terms import Term

_DEPTH = 6  # Of functions within functions. Optax's chains keep their numbers so far down.


def _captured(function: Any) -> dict[str, Any]:
    """Its defaults, and what it takes from its module and from the function that made it."""
    parameters = signatures.parameters(function)
    defaults = {name: one.default for name, one in parameters.items() if one.default is not one.empty}
    outer = inspect.getclosurevars(function)
    return dict(sorted({**outer.globals, **outer.nonlocals, **defaults}.items(), key=lambda item: item[0]))


def _numbers(value: Any, depth: int = _DEPTH) -> Iterator[float]:
    """Those that an Optax optimizer was made with."""
    if isinstance(value, float):
        yield value
    elif depth and (isinstance(value, tuple) or inspect.isfunction(value)):
        for inner in value if isinstance(value, tuple) else _captured(value).values():
            yield from _numbers(inner, depth - 1)


def _call(name: str, values: dict[Any, Any]) -> str:
    """Only values that cannot change while the program runs."""
    fixed = [f"{k}={v!r}" for k, v in values.items() if networks.is_storable(v) and not isinstance(v, list)]
    return name + f"({', '.join(fixed)})" * bool(fixed)


def described(value: Any) -> Any:
    """A setting as JSON. An object is known by its name and the plain values in it, not by its module."""
    match value:
        case dict():
            return {name: described(inner) for name, inner in value.items()}
        case list() | tuple():
            return [described(inner) for inner in value]
        case bool() | int() | float() | str() | None:
            return value
        case type():
            return networks.stored_name(value)
        case Term():
            parts = [
                described(part) for part in (value.loss, value.network, value.objective) if part is not None
            ]
            if isinstance(value.optimizer, optax.GradientTransformation):
                parts.append(f"optimizer{sorted(set(_numbers(value.optimizer)))}")
            if leaves := jax.tree.leaves(value.variables):
                parts.append(
                    hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in leaves)).hexdigest()[:16]
                )
            return f"Term({', '.join(parts)})"
        case functools.partial():
            return _call(described(value.func), dict(enumerate(value.args)) | value.keywords)
        case nn.Module():
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return _call(
                type(value).__name__, {k: v for k, v in fields.items() if k not in ("parent", "name")}
            )
        case _ if inspect.isfunction(value):
            name, code = value.__name__, value.__code__
            if name == "<lambda>":  # All have this name, so what it mentions stands for it.
                constants = [repr(x) for x in code.co_consts if isinstance(x, float | str)]
                name = f"lambda: {' '.join([*code.co_names, *constants])}"
            return _call(name, _captured(value))
    return getattr(value, "__name__", type(value).__name__)


def sources(value: Any) -> Iterator[str]:
    """The text of each class and function among the settings, where Python can find it."""
    if isinstance(value, dict | Term):
        for inner in (
            value.values() if isinstance(value, dict) else (value.loss, value.network, value.objective)
        ):
            yield from sources(inner)
    elif isinstance(value, functools.partial):
        yield from sources(value.func)
    elif callable(value):
        with contextlib.suppress(OSError, TypeError):
            yield inspect.getsource(
                value if inspect.isroutine(value) or isinstance(value, type) else type(value)
            )
