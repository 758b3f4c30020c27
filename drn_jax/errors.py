"""The errors that users see without a traceback."""

import importlib
from types import ModuleType


class UserError(ValueError):
    """Something the user can mend. The message names the cause and the remedy."""


class StoppedError(Exception):
    """A signal ended a run early, after it saved."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports an optional package, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise UserError(
            f'{purpose} need the `{extra}` extra. In the drn-jax checkout: pip install ".[{extra}]"'
        ) from None
