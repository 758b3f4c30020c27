"""What `eval` can score: weights, plain enlargement, or another tool's pictures."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence

import numpy as np
from etils import epath

from drn_jax.errors import UserError
from drn_jax.evaluation.sets import Example
from drn_jax.imaging import files, resize
from drn_jax.inference.predictor import Predictor
from drn_jax.models.model import count
from drn_jax.weights import file, lookup

_PLAIN = {"bicubic": resize.enlarge, "nearest": resize.repeat}


@dataclasses.dataclass(frozen=True)
class Method:
    name: str
    scale: int
    enlarge: Callable[[Example], np.ndarray]
    parameters: int | None = None


def plain(name: str, scale: int) -> Method:
    return Method(name, scale, lambda example: _PLAIN[name](example.lr, scale))


def network(name: str, weights: file.Weights, self_ensemble: bool = False) -> Method:
    predictor = Predictor(weights)
    return Method(
        name + " (self-ensemble)" * self_ensemble,
        predictor.scale,
        lambda example: predictor.upscale(example.lr, self_ensemble),
        count(weights.params["primal"]),
    )


def predictions(folder: str, scale: int) -> Method:
    """`baby.png`, or the one file like `babyx4.png` or `baby_SR.png`, in `folder` or `folder/SET`."""
    root = epath.Path(folder).expanduser()
    if not root.is_dir():
        raise UserError(f"{folder} is not a folder. Name the folder of enlarged pictures.")
    listing = functools.cache(files.find)

    def enlarge(example: Example) -> np.ndarray:
        home = root / example.set_name if (root / example.set_name).is_dir() else root
        names = {path: path.relative_to(home).as_posix() for path in listing(home)}
        for ending in ("", r"\.\w+", rf"(x{scale}|[_-])[^/]*"):
            pattern = re.escape(example.name) + ending
            if found := [path for path, name in names.items() if re.fullmatch(pattern, name)]:
                break
        if len(found) != 1:
            raise UserError(
                f"{home} holds {len(found)} pictures for {example.name}. Give it one, of that name."
            )
        sr = resize.crop_to_multiple(files.read(found[0]).rgb(), scale)
        if sr.shape != example.hr.shape:
            raise UserError(
                f"{found[0]} is {sr.shape[1]}×{sr.shape[0]}, but its HR picture, cut to a multiple of "
                f"{scale}, is {example.hr.shape[1]}×{example.hr.shape[0]}. Check --scale."
            )
        return sr

    return Method(folder, scale, enlarge)


def choose(
    weights: Sequence[str], folders: Sequence[str], scale: int | None, self_ensemble: bool
) -> list[Method]:
    """In the order given. Those without a scale of their own run at each scale of the weights."""
    if not weights and not folders:
        raise UserError("Say what to score: --weights=W or --predictions=FOLDER.")
    loaded = {name: lookup.load(name, scale=scale) for name in weights if name not in _PLAIN}
    scales = [scale] if scale is not None else sorted({w.model.scale for w in loaded.values()})
    if not scales or scales[0] < 2 or (folders and len(scales) > 1):
        raise UserError("Give the scale, of 2 or more, as in --scale=4.")
    methods = []
    for name in dict.fromkeys(weights):
        methods += (
            [network(name, loaded[name], self_ensemble)]
            if name in loaded
            else [plain(name, s) for s in scales]
        )
    return methods + [predictions(folder, scales[0]) for folder in dict.fromkeys(folders)]
