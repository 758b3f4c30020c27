"""Our weights file: safetensors, with the model's settings and a format version in its header."""

import dataclasses
import hashlib
import json
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from flax import traverse_util
from ml_collections import ConfigDict

from drn_jax import storage
from drn_jax.errors import UserError
from drn_jax.models.model import Model, Params

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Weights:
    model: Model
    params: Params  # float32; "duals" is empty when a file came without them.
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # Such as the step.

    def tensors(self) -> dict[str, np.ndarray]:
        return traverse_util.flatten_dict(jax.device_get(self.params), sep="/")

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


def load(path: epath.PathLike, config: ConfigDict | None = None) -> Weights:
    data = epath.Path(path).read_bytes()
    try:
        tensors = safetensors.numpy.load(data)
        # The library reads metadata only from local files. It is in the JSON after the length.
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        header = json.loads(metadata["drn_jax"])
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(
            f"{path} is damaged or is not a drn-jax weights file ({error}). Name one that "
            "`drn-jax train`, `adapt` or `convert` wrote."
        ) from None
    if header["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} has format {header['format_version']}. Upgrade drn-jax to read it.")
    try:
        model = Model.of(**header["model"])
    except UserError as error:
        raise UserError(f"{path} cannot be opened. {error}") from None
    has_duals = any(name.startswith("duals/") for name in tensors)
    wanted = traverse_util.flatten_dict(model.shapes | ({} if has_duals else {"duals": {}}), sep="/")
    check_names(tensors, wanted, path, model)
    tensors = {name: array.astype(wanted[name].dtype) for name, array in tensors.items()}
    return Weights(model, {"duals": {}} | traverse_util.unflatten_dict(tensors, sep="/"), header["notes"])
