"""Opens whatever a user may name as weights."""

import dataclasses
import os
import pathlib

from etils import epath
from ml_collections import ConfigDict

from drn_jax.errors import UserError
from drn_jax.weights import file, official, released

SHIPPED = ("x4", "x4-s", "x8", "x2-real", "x4-real", "x8-real")
WORKDIR_FILE = "weights.safetensors"


def locate(name: epath.PathLike) -> epath.Path:
    """The file behind a name, a workdir or a path. The authors' are fetched if need be."""
    if isinstance(name, str) and name in SHIPPED:
        return epath.Path(pathlib.Path(__file__).with_name("shipped") / f"{name}.safetensors")
    if released.is_meant(name):
        return epath.Path(released.path(str(name)))
    path = epath.Path(name).expanduser()
    path = path / WORKDIR_FILE if path.is_dir() else path
    if not path.exists():
        raise UserError(
            f"There are no weights at {path}. Name a .safetensors or .pt file, a workdir, or one of "
            f"{', '.join([*SHIPPED, *released.NETWORKS])}."
        )
    return path


def load(
    name: epath.PathLike,
    dual_weights: epath.PathLike | None = None,
    scale: int | None = None,
    config: ConfigDict | None = None,
) -> file.Weights:
    """`dual_weights` is an official file of duals. `scale`, if given, must be the weights' own.

    A network that is not in the package opens only with the `config` that defines it.
    """
    path = locate(name)
    if released.is_meant(name):
        weights = released.load(str(name))
    else:
        weights = official.load(path) if path.suffix.lower() in (".pt", ".pth") else file.load(path, config)
    if scale not in (None, weights.model.scale):
        raise UserError(
            f"{os.fspath(name)} enlarges ×{weights.model.scale}, not ×{scale}. Leave the scale out, "
            "or name other weights."
        )
    if dual_weights:
        duals = official.load_duals(locate(dual_weights), weights.model)
        weights = dataclasses.replace(weights, params=weights.params | {"duals": duals})
    return weights
