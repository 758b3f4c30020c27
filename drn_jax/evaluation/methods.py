"""What `eval` can score: weights, plain enlargement, or another tool's pictures."""

import collections
import dataclasses
import functools
import posixpath
import re
from collections.abc import Callable, Sequence

import numpy as np
from etils import epath

from drn_jax.data import pairs
from drn_jax.errors import UserError
from drn_jax.evaluation.sets import Example
from drn_jax.imaging import resize
from drn_jax.imaging.io import files
from drn_jax.inference.predictor import Predictor
from drn_jax.models.model import count
from drn_jax.weights import file, lookup

_PLAIN = {"bicubic": pairs.Pair.bicubic, "nearest": lambda pair: resize.repeat(pair.lr, pair.scale)}


@dataclasses.dataclass(frozen=True)
class Method:
    name: str
    scale: int
    enlarge: Callable[[Example], np.ndarray]  # Gives HR's size and type.
    parameters: int | None = None
    from_files: bool = False


def plain(name: str, scale: int) -> Method:
    return Method(name, scale, lambda example: _PLAIN[name](example.pair))


def network(name: str, weights: file.Weights, self_ensemble: bool = False) -> Method:
    predictor = Predictor(weights, exact=True)
    return Method(
        name + " (self-ensemble)" * self_ensemble,
        predictor.scale,
        lambda example: predictor.upscale(example.lr, self_ensemble, white=example.white),
        count(weights.params["primal"]),
    )


def _index(home: epath.Path, scale: int) -> list[dict[str, list[epath.Path]]]:
    """Files by the picture that they may be of: its whole name, its stem, or the start of a longer one."""
    index: list[dict] = [collections.defaultdict(list) for _ in range(3)]
    whole, stems, starts = index
    for path in files.find(home):
        name = path.relative_to(home).as_posix()
        whole[name].append(path)
        stems[posixpath.splitext(name)[0]].append(path)
        for ending in re.finditer(rf"(?=(x{scale}|[_-])[^/]*$)", name):
            starts[name[: ending.start()]].append(path)
    return index


def predictions(folder: str, scale: int) -> Method:
    """`baby.png`, or the one file like `babyx4.png` or `baby_SR.png`, in `folder` or `folder/SET`."""
    root = epath.Path(folder).expanduser()
    if not root.is_dir():
        raise UserError(f"{folder} is not a folder. Name the folder of enlarged pictures.")
    index = functools.cache(_index)

    def enlarge(example: Example) -> np.ndarray:
        home = root / example.set_name if (root / example.set_name).is_dir() else root
        found = next((known[example.name] for known in index(home, scale) if example.name in known), [])
        if len(found) != 1:
            raise UserError(
                f"{home} holds {len(found)} pictures for {example.name}. Give it one, of that name."
            )
        sr = resize.crop_to_multiple(files.read(found[0]).colour, scale)
        if sr.shape[:2] != example.hr.shape[:2]:
            raise UserError(
                f"{found[0]} is {sr.shape[1]}×{sr.shape[0]}, but its HR picture, cut to a multiple of "
                f"{scale}, is {example.hr.shape[1]}×{example.hr.shape[0]}. Check --scale."
            )
        return pairs.converted(sr, example.hr, example.white)

    return Method(folder, scale, enlarge, from_files=True)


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
