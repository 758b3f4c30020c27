"""The paper's unpaired table at ×8, with mixed degradations and an H.264 clip added.

    python benchmarks/adaptation.py DATA --weights=x8 --output=runs/adaptation [--trials] [--tuning]

`adapt` sees only degraded LR versions of the unpaired photos, or the clip. The upper bound is the
same run with the true degradation in the estimate's place.
"""

import argparse
import io
import itertools
import json
import pathlib
from collections.abc import Sequence

import av
import common
import numpy as np
import scipy.signal
from PIL import Image

from drn_jax import video
from drn_jax.adaptation import adapt, footage
from drn_jax.evaluation import sets, table
from drn_jax.imaging import degradations, resize
from drn_jax.imaging.io import files
from drn_jax.training import experiment
from drn_jax.weights import lookup
from drn_jax.weights.file import Weights

SETS = ("Set5", "Set14", "B100")
ROWS = {"Algorithm 1": ("adapt.py:paper", {}), "default": ("adapt.py", {}), "upper bound": ("adapt.py", {})}
_SHORT = {"steps": 250}
TRIALS = {
    "Algorithm 1, short": ("adapt.py:paper", _SHORT),
    "Algorithm 1, short, λ = 1": ("adapt.py:paper", _SHORT | {"loss.dual_weight": 1}),
    "Algorithm 1, short, 75% unpaired": ("adapt.py:paper", _SHORT | {"adapt.unpaired_share": 0.75}),
    "Algorithm 1, short, reading first": ("adapt.py:paper", _SHORT | {"loss.unpaired_dual": "first"}),
    "Algorithm 1, short, reading stages": ("adapt.py:paper", _SHORT | {"loss.unpaired_dual": "stages"}),
    "default, λ = 0": ("adapt.py", {"loss.dual_weight": 0}),
}


# These three share no code with what the estimator was trained on.
def _slanted_blur_and_noise(hr: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """σ of 0.6 by 0.25 LR pixels at 35°, and noise of 6 grey levels."""
    side = 5 * scale
    y, x = (np.mgrid[:side, :side] - (side - 1) / 2) / scale
    turned = (x + 1j * y) * np.exp(-1j * np.radians(35))
    kernel = np.exp(-0.5 * ((turned.real / 0.6) ** 2 + (turned.imag / 0.25) ** 2)).astype(np.float32)
    padded = np.pad(hr, ((2 * scale,) * 2,) * 2 + ((0, 0),), "symmetric").astype(np.float32)
    lr = scipy.signal.fftconvolve(padded, kernel[..., None] / kernel.sum(), "valid", (0, 1))[::scale, ::scale]
    return resize.to_uint8(lr + rng.normal(0, 6, lr.shape))


def _area_and_jpeg(hr: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    Image.fromarray(hr.squeeze()).reduce(scale).save(data := io.BytesIO(), "JPEG", quality=60)
    return np.atleast_3d(Image.open(data))


def _h264(frames: Sequence[np.ndarray]) -> tuple[bytes, list[np.ndarray]]:
    """The file, and its frames."""
    data, exact = io.BytesIO(), video.interpolation()
    with av.open(data, "w", "matroska") as container:
        stream = container.add_stream("libx264", 25, {"qp": "28", "threads": "1"})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(frame, "rgb24").reformat(format="yuv420p", interpolation=exact)
                )
            )
        container.mux(stream.encode(None))
    with av.open(io.BytesIO(data.getvalue())) as container:
        return data.getvalue(), [
            one.to_ndarray(format="rgb24", interpolation=exact) for one in container.decode()
        ]


def _h264_pan(hr: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """A photo as the last frame of a short, slow pan: the nearest that a still comes to the clip."""
    (height, width), drift = np.array(hr.shape[:2]) // scale, rng.integers(-3, 4, size=2)
    frames = [resize.shrink(np.roll(hr, drift * i, (0, 1)), scale) for i in (1, 0)]
    even = [np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), "edge") for frame in frames]
    return _h264(even)[1][-1][:height, :width]


CASES: dict[str, degradations.Degrade] = {
    "nearest": lambda hr, scale, _: degradations.nearest(hr, scale),
    "bd": lambda hr, scale, _: degradations.bd(hr, scale),
    "bicubic": lambda hr, scale, _: resize.shrink(hr, scale),
    "blur+noise": _slanted_blur_and_noise,
    "area+jpeg": _area_and_jpeg,
    "h264": _h264_pan,
}


def _degraded(folder: pathlib.Path, case: str, scale: int) -> list[sets.Example]:
    rng = np.random.default_rng(0)
    return [one._replace(lr=CASES[case](one.hr, scale, rng)) for one in common.examples(folder, scale)]


def _clip(original: pathlib.Path, target: pathlib.Path, scale: int) -> list[sets.Example]:
    """Writes the LR clip, and returns every twelfth frame beside its original."""
    reader, shrunk, kept = video.Reader(original), [], {}
    for i, frame in enumerate(itertools.islice(reader.frames(), 150)):
        hr = resize.crop_to_multiple(reader.rgb(frame), 2 * scale)
        shrunk.append(resize.shrink(hr, scale))
        kept |= {i: hr} if i % 12 == 6 else {}
    data, coded = _h264(shrunk)
    target.write_bytes(data)
    return [sets.Example("clip", str(i), coded[i], hr) for i, hr in kept.items()]


def _table(flags: argparse.Namespace, start: Weights, parts: common.Split, case: str) -> str:
    scale, folder = start.model.scale, flags.output / case
    folder.mkdir(exist_ok=True)
    if case == "h264":
        source = folder / "clip.mkv"
        tests = {"clip": _clip(flags.clip or min((flags.data / "video").iterdir()), source, scale)}
    else:
        source = folder / "unpaired"
        for one in _degraded(parts.unpaired, case, scale):
            files.write(source / f"{one.name}.png", one.lr)
        folders = [parts.tuning] if flags.tuning else [flags.data / "benchmark" / name for name in SETS]
        tests = {path.name: _degraded(path, case, scale) for path in folders}

    def weights(name: str) -> Weights | None:
        if name not in ROWS | TRIALS:
            return start if name == "unadapted" else None
        file, settings = (ROWS | TRIALS)[name]
        sizes = {f"model.{key}": value for key, value in start.model.settings.items()}
        config = common.config(file, {"data.train": parts.paired, "data.eval": "auto"} | sizes | settings)
        pictures = footage.read(str(source), config.adapt.pictures, config.crop // scale)
        resolved = experiment.resolve(config, folder / name, start, adapting=True)
        return adapt.to_pictures(resolved, pictures, CASES[case] if name == "upper bound" else None)

    names = flags.rows or [*ROWS, *(TRIALS if flags.trials and case == "nearest" else ())]
    names = [name for name in names if case in ("nearest", "bd") or not name.startswith("Algorithm")]
    rows = []
    for name in ("bicubic enlargement", "unadapted", *names):
        kept = folder / f"{name} on {', '.join(tests)}.json"
        if not kept.exists():
            made = weights(name)
            kept.write_text(json.dumps({test: common.score(made, tests[test]) for test in tests}))
        rows.append(table.Row(name, json.loads(kept.read_text())))
    theirs = table.published(scale, case) if case != "bicubic" and not flags.tuning else []
    return f"×{scale}, {case}\n\n{table.render(rows + theirs, list(tests))}\n"


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--weights", default="x8")
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument(
        "--rows", nargs="+", choices=[*ROWS, *TRIALS], metavar="ROW", help="default: all that apply"
    )
    parser.add_argument("--clip", type=pathlib.Path, help="a sharp video (default: the first in DATA/video)")
    parser.add_argument("--trials", action="store_true", help="add variations to the nearest table")
    parser.add_argument("--tuning", action="store_true", help="score held-out photos, not the benchmarks")
    flags = parser.parse_args()
    start, parts = lookup.load(flags.weights), common.split(flags.data / "photos", flags.output)
    for case in flags.cases:
        print(_table(flags, start, parts, case), flush=True)


if __name__ == "__main__":
    main()
