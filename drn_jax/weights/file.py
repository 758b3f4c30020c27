"""Our weights file: safetensors, with the model's settings and a format version in its header."""

import dataclasses
import hashlib
import json
import logging
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from ml_collections import ConfigDict

from drn_jax import storage
from drn_jax.errors import UserError
from drn_jax.models.model import Model, Params, count, path_name

FORMAT_VERSION = 1


def _by_name(params: Params) -> dict[str, Any]:
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(params)}


@dataclasses.dataclass(frozen=True)
class Weights:
    model: Model
    params: Params  # float32; "duals" is empty when a file came without them.
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # Such as the step.

    def tensors(self) -> dict[str, np.ndarray]:
        return _by_name(jax.device_get(self.params))

    def digest(self) -> str:
        tensors = sorted(self.tensors().items())
        return hashlib.sha256(b"".join(array.tobytes() for _, array in tensors)).hexdigest()[:16]


def check_names(found: dict[str, Any], wanted: dict[str, Any], origin: object, model: Model) -> None:
    """Refuses tensors that are missing, left over, of another shape or not finite."""
    problems = [f"{name} is missing" for name in wanted if name not in found]
    for name, array in found.items():
        if name not in wanted:
            problems.append(f"{name} is not part of it")
        elif array.shape != wanted[name].shape:
            problems.append(f"{name} has shape {array.shape}, not {wanted[name].shape}")
        elif not np.isfinite(array).all():
            problems.append(f"{name} is not finite")
    if problems:
        more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise UserError(
            f"{origin} does not fit {model}: {'; '.join(problems[:3])}{more}. "
            "Use weights that were saved from this network."
        )


def save(path: epath.PathLike, weights: Weights, dtype: type = np.float32) -> None:
    tensors: dict = {name: np.asarray(array, dtype, order="C") for name, array in weights.tensors().items()}
    header = {"format_version": FORMAT_VERSION, "model": weights.model.settings, "notes": weights.notes}
    # One key, because safetensors orders several at random and equal weights should be equal files.
    storage.write(path, safetensors.numpy.save(tensors, {"drn_jax": json.dumps(header)}))


def _contents(path: epath.PathLike) -> tuple[dict[str, np.ndarray], dict[str, Any], dict[str, Any]]:
    """The tensors, the model's settings and the notes."""
    data = epath.Path(path).read_bytes()
    try:
        tensors = safetensors.numpy.load(data)
        # The library reads metadata only from local files. It is in the JSON after the length.
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        header = json.loads(metadata["drn_jax"])
    except safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError:
        header = None
    match header:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise UserError(f"{path} has format {version}. Upgrade drn-jax to read it.")
        case {"format_version": int(), "model": {"scale": int()} as settings, "notes": dict(notes)}:
            return tensors, settings, notes
    raise UserError(
        f"{path} is damaged or is not a drn-jax weights file. Name one that `drn-jax train`, `adapt` or "
        "`convert` wrote."
    )


def load(path: epath.PathLike, config: ConfigDict | None = None) -> Weights:
    """A file never causes an import: a network from outside the package must be the `config`'s."""
    tensors, settings, notes = _contents(path)
    try:
        model = Model.from_stored(settings, config.model if config else {})
        shapes = model.shapes
    except (
        ValueError,
        TypeError,
        ArithmeticError,
    ) as error:  # The network's own, for sizes that it cannot have.
        cause = (
            error if isinstance(error, UserError) else f"Its settings, {settings}, make no network ({error})."
        )
        raise UserError(f"{path} cannot be opened. {cause}") from None
    if settings.get("dual") and not model.dual:
        logging.getLogger(__name__).warning(
            "%s is opened without its duals, which only their config defines. Enlarging does not need them.",
            path,
        )
        tensors = {name: array for name, array in tensors.items() if not name.startswith("duals/")}
    if count(shapes["duals"]) and not any(name.startswith("duals/") for name in tensors):
        shapes = shapes | {"duals": {}}
    check_names(tensors, _by_name(shapes), path, model)
    params = jax.tree.map_with_path(lambda place, like: tensors[path_name(place)].astype(like.dtype), shapes)
    return Weights(model, params, notes)
