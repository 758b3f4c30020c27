"""Reads `--config=FILE:VARIANT` and the `--config.NAME=VALUE` overrides after it."""

import ast
import hashlib
import os
import pathlib
import re
import sys
import types
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from drn_jax import config as config_lib
from drn_jax import config_checks, signatures
from drn_jax.errors import UserError
from drn_jax.models import networks

_PACKAGE = pathlib.Path(__file__).resolve().parent
# They are inside an installed package, and beside it in a checkout.
_SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def _split(name: str) -> tuple[pathlib.Path, str]:
    match = re.fullmatch(r"(.+\.py|\w+):(.*)", name)
    return (pathlib.Path(match[1]), match[2]) if match else (pathlib.Path(name), "")


def run_name(name: str) -> str:
    path, variant = _split(name)
    return f"{path.stem}-{variant}" if variant else path.stem


def _find(path: pathlib.Path) -> pathlib.Path:
    """`x4` is a shipped config. `configs/x4.py` is one too, unless the working directory has that file."""
    shipped = _SHIPPED / f"{path.stem}.py"
    bare = path.name == path.stem == str(path)
    for place in (
        [shipped] * bare + [path.expanduser()] + [shipped] * (path == pathlib.Path("configs", shipped.name))
    ):
        if place.is_file():
            return place.resolve()
    names = ", ".join(sorted(one.stem for one in _SHIPPED.glob("[a-z]*.py")))
    raise UserError(f"There is no config file {path}. Name a .py file, or one of {names}.")


def _run(path: pathlib.Path, variant: str) -> ConfigDict:
    """As Python runs a script: the files beside it can be imported."""
    module = types.ModuleType(f"drn_jax_config_{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.append(str(path.parent))
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        get_config = getattr(module, "get_config", None)
        if get_config is None or (variant and not signatures.parameters(get_config)):
            raise UserError(f"{path} must define get_config({'variant' if variant else ''}).")
        config = get_config(variant) if variant else get_config()
    finally:
        sys.path.remove(str(path.parent))
    if not isinstance(config, ConfigDict):
        raise UserError(f"get_config in {path} must return its config, not {config!r}.")
    return config


def _parsed(text: str, like: Any) -> Any:
    if isinstance(like, bool):
        return {"true": True, "false": False}[text.lower()]
    if kind := next((kind for kind in (int, float, str) if isinstance(like, kind)), None):
        return kind(text)
    try:  # A network's field that is a tuple, or that has no default to take a type from.
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text


def _override(config: ConfigDict, name: str, text: str) -> None:
    known = config_lib.flatten(config.to_dict())
    fields = {f"model.{field}": value for field, value in networks.settings(config.model.network).items()}
    known = fields | known | config_lib.flatten(config_lib.defaults().to_dict())  # The last have the types.
    known |= {name: 0.0} if re.fullmatch(r"loss\.\w+_weight", name) else {}
    if name not in known:
        raise config_checks.unknown(name, known)
    like = known[name] if fields.get(name) is None else fields[name]
    try:
        config_lib.assign(config, name, _parsed(text, like))
    except KeyError, ValueError:
        wanted = (
            "true or false"
            if isinstance(like, bool)
            else "a whole number"
            if isinstance(like, int)
            else "a number"
        )
        raise UserError(f"--config.{name} must be {wanted}, not {text!r}.") from None


def _switch_network(config: ConfigDict, name: str) -> None:
    """The file's sizes were meant for the file's network."""
    gone = set(networks.settings(config.model.network)) - set(networks.settings(name))
    for field in gone & set(config.model):
        del config.model[field]
    config_lib.assign(config, "model.network", name)


def load_config(name: str | os.PathLike[str], overrides: Sequence[str] = ()) -> ConfigDict:
    """A config to change and train.

    Args:
      name: a shipped config such as `x4_fast`, or a file that defines `get_config`; `:variant` may follow.
      overrides: as on the command line, such as `--config.steps=100`.
    """
    path, variant = _split(os.fspath(name))
    config = _run(path := _find(path), variant).unlock()
    if path.parent == _SHIPPED:
        config_lib.preset(config)
    if variant in ("S", "L"):  # To name one of the paper's networks is to state its sizes.
        config.model.update(
            {size: int(config.model[size]) for size in ("blocks", "width") if size in config.model}
        )
    typed = dict(override.removeprefix("--config.").partition("=")[::2] for override in overrides)
    if network := typed.pop("model.network", None):
        _switch_network(config, network)
    for setting, text in typed.items():
        _override(config, setting, text)
    return config


def opened(config: ConfigDict | str | os.PathLike[str]) -> ConfigDict:
    """A config that may have been given by its name."""
    return config if isinstance(config, ConfigDict) else load_config(config)
