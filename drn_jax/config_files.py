"""Reads `--config=FILE:VARIANT` and the `--config.NAME=VALUE` overrides after it."""

import ast
import difflib
import functools
import inspect
import operator
import pathlib
import runpy
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from drn_jax import config as config_lib
from drn_jax.errors import UserError
from drn_jax.training import settings

_PACKAGE = pathlib.Path(__file__).parent


def _split(name: str) -> tuple[pathlib.Path, str]:
    head, colon, variant = name.rpartition(".py:")
    return (pathlib.Path(f"{head}.py"), variant) if colon else (pathlib.Path(name), "")


def run_name(name: str) -> str:
    path, variant = _split(name)
    return f"{path.stem}-{variant}" if variant else path.stem


def _parsed(text: str, like: Any) -> Any:
    if isinstance(like, bool):
        return {"true": True, "false": False}[text.lower()]
    if isinstance(like, int | float | str):
        return type(like)(text)
    try:  # A network's field that is a tuple, or that has no default to take a type from.
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _override(config: ConfigDict, name: str, text: str) -> None:
    known = settings.optional(config) | config_lib.flatten(config.to_dict())
    if name not in known:
        alike = [other for other in known if other.split(".")[-1] == name.split(".")[-1]]
        close = alike or difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean --config.{close[0]}?" if close else "drn_jax/config.py lists them."
        raise UserError(f"There is no setting --config.{name}. {hint}")
    try:
        value = _parsed(text, known[name])
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number"}.get(type(known[name]), "a number")
        raise UserError(f"--config.{name} must be {wanted}, not {text!r}.") from None
    *groups, last = name.split(".")
    group = functools.reduce(operator.getitem, groups, config)
    with group.unlocked():
        group[last] = value


def load(name: str, overrides: Sequence[str] = ()) -> ConfigDict:
    """`configs/NAME.py` is also found outside the checkout, since the package carries those files."""
    path, variant = _split(name)
    places = [path.expanduser(), _PACKAGE / path, _PACKAGE.parent / path]
    if not (found := next((place for place in places if place.is_file()), None)):
        raise UserError(f"There is no config file {path}. Try configs/demo.py or configs/x4.py.")
    get_config = runpy.run_path(str(found)).get("get_config")
    if get_config is None or (variant and not inspect.signature(get_config).parameters):
        raise UserError(f"{path} must define get_config({'variant' if variant else ''}).")
    config = (get_config(variant) if variant else get_config()).lock()
    typed = dict(override.removeprefix("--config.").partition("=")[::2] for override in overrides)
    settings.use_network(config, typed.pop("model.network", config.model.network))
    for setting, text in typed.items():
        _override(config, setting, text)
    return config
