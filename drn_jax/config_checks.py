"""Refuses settings that do not exist or cannot work. The network checks its own sizes."""

import difflib
import math
import numbers
import os
import re
from collections.abc import Collection
from typing import Any

from ml_collections import ConfigDict

from drn_jax import config as config_lib
from drn_jax.errors import UserError
from drn_jax.imaging import catalogue

_CHOICES = {
    "model.init": ("pytorch", "bicubic", "grow"),
    "data.degradation": (*catalogue.DEGRADATIONS, "estimate"),
    "loss.unpaired_dual": ("loop", "first", "stages"),
    "optimizer.name": ("adam", "adamw", "muon"),
    "optimizer.schedule": ("cosine", "linear"),
    "compute.dtype": ("auto", "float32", "bfloat16"),
}
_POSITIVE = (
    *("steps", "batch_size", "crop", "log_every", "eval_every", "checkpoint_every", "overhead"),
    *("optimizer.learning_rate", "guard.spike", "guard.patience", "adapt.pictures", "data.candidates"),
)
_FRACTIONS = ("optimizer.b2", "optimizer.ema", "adapt.unpaired_share", "adapt.drawn_share")
_PATTERNS = ("optimizer.freeze", "optimizer.adam_layers")
_OF_THE_NETWORK = re.compile(r"model\.(?!init$|scale$|channels$)[^.]+")
_FUNCTIONS = re.compile(r"(metrics|loss\.terms)\.[^.]+")
_TAKEN = re.compile(r"metrics\.(psnr|ssim|step|loss|learning_rate|gradient_norm|.*_loss)")
_WEIGHT = re.compile(r"loss\.[^.]+_weight")


def unknown(name: str, known: Collection[str]) -> UserError:
    alike = [other for other in known if other.split(".")[-1] == name.split(".")[-1]]
    close = alike or difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean --config.{close[0]}?" if close else "drn_jax/config.py lists them."
    return UserError(f"There is no setting --config.{name}. {hint}")


def _typed(value: Any, like: Any) -> Any:
    """As the type of `like`, or None if it is not of that kind."""
    if isinstance(like, bool):
        return bool(value) if value in (True, False) else None
    if isinstance(like, str):
        parts = value if isinstance(value, list | tuple) else [value]  # Of sources.
        named = all(isinstance(part, str | os.PathLike) for part in parts)
        return ",".join(map(os.fspath, parts)) if named else None
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        return None
    return float(value) if isinstance(like, float) else int(value) if value % 1 == 0 else None  # type: ignore[call-overload]


def _wanted(name: str, value: Any, like: Any) -> str | None:
    """What a value should have been, if it is not that."""
    if name in _CHOICES:
        return None if value in _CHOICES[name] else f"one of {', '.join(_CHOICES[name])}"
    if value is None:
        kinds = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
        return next(text for kind, text in kinds.items() if isinstance(like, kind))
    if name in _PATTERNS:
        try:
            re.compile(value)
        except re.error as error:
            return f"a regular expression ({error})"
    if name in _POSITIVE and value <= 0:
        return "above 0"
    if name in _FRACTIONS and not 0 <= value < 1:
        return "at least 0 and below 1"
    return "0 or more" if not isinstance(value, str) and value < 0 else None


def checked(config: ConfigDict) -> ConfigDict:
    """A copy, with every setting present and of its own type. Objects are shared with the original."""
    result = config_lib.defaults()
    known = config_lib.flatten(result.to_dict())
    for name, value in config_lib.flatten(config.to_dict()).items():
        if _FUNCTIONS.fullmatch(name):
            if not callable(value):
                raise UserError(f"config.{name} must be a function, not {value!r}.")
            if _TAKEN.fullmatch(name):
                raise UserError(f"config.{name} has a name that the log uses itself. Give it another.")
        elif name in ("metrics", "loss.terms"):
            raise UserError(f"config.{name} must be a dict of functions by name, not {value!r}.")
        elif name not in known and not (_WEIGHT.fullmatch(name) or _OF_THE_NETWORK.fullmatch(name)):
            raise unknown(name, known)
        elif not (_OF_THE_NETWORK.fullmatch(name) or name == "optimizer.name" and callable(value)):
            typed = _typed(value, like := known.get(name, 0.0))
            typed = catalogue.ALIASES.get(typed, typed) if name == "data.degradation" else typed
            if wanted := _wanted(name, typed, like):
                also = ", or a function of the schedule" * (name == "optimizer.name")
                raise UserError(f"--config.{name} must be {wanted}{also}, not {value!r}.")
            value = value if isinstance(value, config_lib.Preset) else typed
        config_lib.assign(result, name, value)
    return result
