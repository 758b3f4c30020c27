"""What `eval` can score: weights, any function, plain enlargement, or another tool's pictures."""

import dataclasses
import posixpath
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from drn_jax.data import names, pairs
from drn_jax.errors import UserError
from drn_jax.evaluation.sets import Example
from drn_jax.imaging import depth, resize
from drn_jax.imaging.io import files
from drn_jax.inference.predictor import Predictor
from drn_jax.models import cost
from drn_jax.models.model import count
from drn_jax.weights import file, lookup

COUNTED_SIDE = 96  # Of the input that operations are counted on, as in the paper.
Enlarge = Callable[[Example], np.ndarray]  # Gives HR's size and type.
_PLAIN = {"bicubic": pairs.Pair.bicubic, "nearest": lambda pair: resize.repeat(pair.lr, pair.scale)}


@dataclasses.dataclass(frozen=True)
class Method:
    name: str
    scale: int
    # Takes a set's name and its pictures' names, and refuses a set that it cannot serve.
    for_set: Callable[[str, Sequence[str]], Enlarge]
    about: dict[str, Any] = dataclasses.field(default_factory=dict)  # For scores.json.
    from_files: bool = False
    experiment: object = None  # Equal for runs that differ only in their seed.


def plain(name: str, scale: int) -> Method:
    made = {"dtype": "float32", "device": "cpu"}
    return Method(name, scale, lambda *_: lambda example: _PLAIN[name](example.pair), made)


def network(name: str, weights: file.Weights, self_ensemble: bool = False) -> Method:
    predictor, notes = Predictor(weights, dtype="float32", exact=True), weights.notes
    operations = cost.per_pixel(weights.model, COUNTED_SIDE).multiply_adds * COUNTED_SIDE**2
    about = {
        "parameters": count(weights.params["primal"]),
        "multiply_adds": round(operations) * (8 if self_ensemble else 1),
        "dtype": "float32",
        "device": jax.local_devices()[0].device_kind,
        "weights": weights.digest(),
    } | {key: notes[key] for key in ("step", "seed", "experiment") if key in notes}
    moment = "best" if "validation" in notes else notes.get("step")
    return Method(
        name + " (self-ensemble)" * self_ensemble,
        predictor.scale,
        lambda *_: lambda example: predictor.at_white(example.lr, example.white, self_ensemble),
        about,
        experiment=(notes["experiment"], moment) if {"experiment", "seed"} <= notes.keys() else None,
    )


def function(model: Callable[[np.ndarray], Any], scale: int | None, self_ensemble: bool = False) -> Method:
    """`model` takes float32 [1, H, W, C] on the 0-255 scale, with the set's bands, and gives the same."""
    if scale is None or scale < 2:
        raise UserError("A function does not say its scale. Give it, of 2 or more, as in scale=4.")
    name = getattr(model, "__name__", type(model).__name__)

    def once(lr: np.ndarray) -> np.ndarray:
        sr = np.asarray(model(np.array(lr[None], order="C")), np.float32)
        if sr.shape != (wanted := (1, scale * len(lr), scale * lr.shape[1], lr.shape[2])):
            raise UserError(f"At ×{scale}, {name} must give a batch of shape {wanted}, not {sr.shape}.")
        if not np.isfinite(sr).all():
            raise UserError(f"The output of {name} is not finite. Check that it takes the 0-255 scale.")
        return sr[0]

    def enlarge(example: Example) -> np.ndarray:
        def usual(pixels: np.ndarray) -> np.ndarray:
            lr = resize.with_channels(depth.to_255(pixels, example.white), example.bands)
            total, ways = (
                np.zeros((*example.hr.shape[:2], example.bands), np.float32),
                8 if self_ensemble else 1,
            )
            for way in range(ways):
                sr = once(resize.turn(lr, way))
                resize.turn(total, way)[:] += sr if pixels.dtype.kind == "f" else sr.clip(0, 255)
            levels = resize.with_channels(total / ways, pixels.shape[2])
            return depth.from_255(levels, example.white, pixels.dtype)

        return depth.keeping_far(usual, example.lr, example.white)

    return Method(name + " (self-ensemble)" * self_ensemble, scale, lambda *_: enlarge, {"dtype": "float32"})


def _prediction(path: epath.Path, example: Example, stated: float | None) -> np.ndarray:
    scale, hr = example.pair.scale, example.hr
    sr = resize.crop_to_multiple(files.read(path).colour, scale)
    if sr.shape[:2] != hr.shape[:2]:
        raise UserError(
            f"{path} is {sr.shape[1]}×{sr.shape[0]}, but its HR picture, cut to a multiple of "
            f"{scale}, is {hr.shape[1]}×{hr.shape[0]}. Check --scale."
        )
    # A file that only begins with the picture's name may be another's.
    guessed = posixpath.basename(example.name) not in (path.name, path.stem)
    pairs.check_together(sr, hr, stated, str(path), f"the picture {example.name}", scene=guessed)
    sr = pairs.converted(sr, stated, hr.dtype, example.peak)
    return sr if {sr.shape[2], hr.shape[2]} == {1, 3} else resize.with_channels(sr, hr.shape[2], path)


def predictions(folder: str, scale: int, white: float | None = None) -> Method:
    """`baby.png`, or the one file like `babyx4.png` or `baby_SR.png`, in `folder` or `folder/SET`."""
    root = epath.Path(folder).expanduser()
    if not root.is_dir():
        raise UserError(f"{folder} is not a folder. Name the folder of enlarged pictures.")

    def for_set(name: str, pictures: Sequence[str]) -> Enlarge:
        paths = names.enlargements(pictures, root / name if (root / name).is_dir() else root, scale)
        return lambda example: _prediction(paths[example.name], example, white)

    return Method(folder, scale, for_set, from_files=True)


def choose(
    weights: Sequence[str],
    folders: Sequence[str],
    scale: int | None,
    self_ensemble: bool,
    white: float | None = None,
    config: ConfigDict | None = None,
) -> list[Method]:
    """In the order given. Those without a scale of their own run at each scale of the weights."""
    if not weights and not folders:
        raise UserError("Say what to score: --weights=W or --predictions=FOLDER.")
    loaded = {name: lookup.load(name, scale=scale, config=config) for name in weights if name not in _PLAIN}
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
    return methods + [predictions(folder, scales[0], white) for folder in dict.fromkeys(folders)]
