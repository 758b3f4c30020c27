"""The authors' four networks by name, fetched once.

They have no published digest, so a file counts as right if it loads strictly as the network of its name.
"""

import contextlib
import dataclasses
import logging
import os
import pathlib
from collections.abc import Callable

from drn_jax import config
from drn_jax.errors import UserError
from drn_jax.models.model import Model
from drn_jax.weights import official
from drn_jax.weights.file import Weights

_log = logging.getLogger(__name__)
_HOME = "https://github.com/guoyongcs/DRN/releases/download/v0.1"
NETWORKS = {f"drn-{size.lower()}-x{scale}": (scale, size) for scale in (4, 8) for size in "SL"}


def is_meant(name: object) -> bool:
    """A file or folder of the same name wins."""
    return isinstance(name, str) and name in NETWORKS and not os.path.exists(name)


def _file(name: str, ending: str = "") -> pathlib.Path:
    from drn_jax.data import download  # Other weights need not wait for `requests` to load.

    scale, size = NETWORKS[name]
    return download.folder() / f"DRN{size}{scale}x{ending}.pt"


def _model(name: str) -> Model:
    sizes = config.paper(*NETWORKS[name]).model
    return Model.of(sizes.scale, blocks=sizes.blocks, width=sizes.width)


def _primal(name: str, file: pathlib.Path) -> Weights:
    weights = official.load(file)
    if weights.model != _model(name):
        raise UserError(f"{file} holds {weights.model}, but {name} is {_model(name)}.")
    return weights


def _fetch(file: pathlib.Path, load: Callable[[pathlib.Path], object]) -> None:
    from drn_jax.data import download

    def loads(fetched: pathlib.Path) -> bool:
        with contextlib.suppress(UserError):
            return bool(load(fetched))
        return False

    download.once(download.Archive(f"{_HOME}/{file.name}"), file, loads)


def path(name: str) -> pathlib.Path:
    """Of P. Its duals are fetched with it if they can be; only training has a use for them."""
    if not (file := _file(name)).exists():
        _log.info("Fetching the authors' %s into %s.", file.name, file.parent)
        _fetch(file, lambda fetched: _primal(name, fetched))
        try:
            _fetch(_file(name, "_dual_model"), lambda fetched: official.load_duals(fetched, _model(name)))
        except UserError:
            _log.info("Its duals could not be fetched. Training from it fits new ones.")
    return file


def load(name: str) -> Weights:
    file, dual_file = path(name), _file(name, "_dual_model")
    try:
        weights = _primal(name, file)
        duals = official.load_duals(dual_file, weights.model) if dual_file.exists() else {}
    except UserError as error:
        raise UserError(f"{error} For {name}, remove that file, and it is fetched from {_HOME}/.") from None
    return dataclasses.replace(weights, params=weights.params | {"duals": duals})
