"""The official PyTorch files: P is a `state_dict`, and the duals are a list of them in another."""

import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from etils import epath
from flax import traverse_util

from drn_jax import errors, storage
from drn_jax.errors import UserError
from drn_jax.models import networks
from drn_jax.models.model import Model, Params
from drn_jax.weights import pytorch
from drn_jax.weights.file import Weights, check_names

_HALVE = {"conv1": "dual_module.0.0", "conv2": "dual_module.1"}
_BLOCK = {"conv1": "0", "conv2": "2", "squeeze": "3.conv_du.0", "excite": "3.conv_du.2"}
StateDict = dict[str, np.ndarray]


def _names(path: tuple[str, ...], blocks: int) -> list[str]:
    """The official names of one of our tensors: several for a stack of blocks."""
    leaf = {"kernel": "weight", "bias": "bias"}.get(path[-1])
    kind = path[0].rstrip("0123456789")
    index = path[0].removeprefix(kind)
    match (kind, *path[1:-1]):
        case ("sub_mean" | "add_mean" | "head",):
            layers = [kind]
        case ("tail",):
            layers = [f"tail.{index}"]
        case ("conv",):  # Of a dual.
            layers = [_HALVE[path[0]]]
        case ("down", layer) if layer in _HALVE:
            layers = [f"down.{index}.{_HALVE[layer]}"]
        case ("stage", "blocks", layer) if layer in _BLOCK:
            layers = [f"up_blocks.{index}.{b}.body.{_BLOCK[layer]}" for b in range(blocks)]
        case ("up", "expand"):
            layers = [f"up_blocks.{index}.{blocks}.0"]
        case ("up", "reduce"):
            layers = [f"up_blocks.{index}.{blocks + 1}"]
        case _:
            layers = []
    if not (layers and leaf):
        raise UserError(f"The official network has no place for {'/'.join(path)}. Use .safetensors.")
    return [f"{layer}.{leaf}" for layer in layers]


def _tensors(params: Params, blocks: int) -> Iterator[tuple[str, np.ndarray]]:
    for path, array in traverse_util.flatten_dict(params).items():
        for name, part in zip(_names(path, blocks), array if "blocks" in path else [array], strict=True):
            yield (name, np.asarray(part).transpose(3, 2, 0, 1) if part.ndim == 4 else np.asarray(part))


def to_state_dict(params: Params, model: Model) -> StateDict:
    """P's or one dual's parameters, in PyTorch's names and layout."""
    return dict(_tensors(params, model.settings.get("blocks", 0)))


def _from_state_dict(state: StateDict, shapes: Params, model: Model, origin: object) -> Params:
    flat = traverse_util.flatten_dict(shapes)
    blank = traverse_util.unflatten_dict({path: np.empty(x.shape) for path, x in flat.items()})
    check_names(state, to_state_dict(blank, model), origin, model)
    params = {}
    for path, wanted in flat.items():
        parts = [state[name] for name in _names(path, model.settings.get("blocks", 0))]
        parts = [part.transpose(2, 3, 1, 0) if part.ndim == 4 else part for part in parts]
        params[path] = np.stack(parts).reshape(wanted.shape)
    return traverse_util.unflatten_dict(params)


def _arrays(state: Any, path: object) -> StateDict:
    if not isinstance(state, dict) or not all(isinstance(x, np.ndarray) for x in state.values()):
        raise UserError(f"{path} is not a state_dict. P goes in --weights, the duals in --dual_weights.")
    return {str(k).removeprefix("module."): v.astype(np.float32) for k, v in state.items()}


def load(path: epath.PathLike) -> Weights:
    """P alone. Its sizes are read from its tensors."""
    state = _arrays(pytorch.read(path), path)
    if "head.weight" not in state or "tail.1.weight" not in state:
        raise UserError(f"{path} does not hold a DRN: it lacks head.weight or tail.1.weight.")
    stages = sum(bool(re.fullmatch(r"tail\.\d+\.weight", name)) for name in state) - 1
    blocks = len({name.split(".")[2] for name in state if re.match(r"up_blocks\.0\.\d+\.body", name)})
    model = Model.of(
        2**stages, channels=state["head.weight"].shape[1], blocks=blocks, width=len(state["head.weight"])
    )
    return Weights(
        model, {"primal": _from_state_dict(state, model.shapes["primal"], model, path), "duals": {}}
    )


def load_duals(path: epath.PathLike, model: Model) -> Params:
    states = pytorch.read(path)
    if not isinstance(states, list) or len(states) != model.stages:
        raise UserError(
            f"{path} is not a list of {model.stages} duals. Name the file saved with P ({model})."
        )
    return {
        str(i): _from_state_dict(_arrays(state, path), model.shapes["duals"][str(i)], model, path)
        for i, state in enumerate(states)
    }


def dual_path(path: epath.Path) -> epath.Path:
    return path.with_name(f"{path.stem}_dual{path.suffix}")


def save(path: epath.Path, weights: Weights) -> None:
    """Writes P to `path`, and any duals beside it."""
    if weights.model.network != networks.PAPERS or "statistics" in weights.params:
        raise UserError(f"The official files have no place for {weights.model}. Use .safetensors.")
    torch = errors.import_extra("torch", "torch", "Exports to PyTorch")

    def state(params: Params) -> dict:
        return {k: torch.tensor(v).contiguous() for k, v in to_state_dict(params, weights.model).items()}

    contents: dict = {path: state(weights.params["primal"])}
    if duals := weights.params["duals"]:
        contents[dual_path(path)] = [state(duals[str(i)]) for i in range(len(duals))]
    for target, content in reversed(contents.items()):  # P last: once it is there, all is.
        torch.save(content, buffer := io.BytesIO())
        storage.write(target, buffer.getvalue())
