"""Reads `--config=FILE:VARIANT` and the `--config.NAME=VALUE` overrides after it."""

import difflib
import inspect
import pathlib
import runpy
from collections.abc import Sequence

from ml_collections import ConfigDict

from drn_jax import config as config_lib
from drn_jax.errors import UserError

_PACKAGE = pathlib.Path(__file__).parent


def _split(name: str) -> tuple[pathlib.Path, str]:
    head, colon, variant = name.rpartition(".py:")
    return (pathlib.Path(f"{head}.py"), variant) if colon else (pathlib.Path(name), "")


def run_name(name: str) -> str:
    path, variant = _split(name)
    return f"{path.stem}-{variant}" if variant else path.stem


def _override(config: ConfigDict, override: str) -> None:
    name, _, text = override.removeprefix("--config.").partition("=")
    settings = config_lib.flatten(config.to_dict())
    if name not in settings:
        alike = [known for known in settings if known.split(".")[-1] == name.split(".")[-1]]
        close = alike or difflib.get_close_matches(name, settings, n=1)
        hint = f"Did you mean --config.{close[0]}?" if close else "drn_jax/config.py lists them."
        raise UserError(f"There is no setting --config.{name}. {hint}")
    kind = type(settings[name])
    try:
        value = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
        raise UserError(f"--config.{name} must be {wanted}, not {text!r}.") from None
    config.update_from_flattened_dict({name: value})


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
    for override in overrides:
        _override(config, override)
    return config
