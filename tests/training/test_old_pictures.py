"""Runs that 0.2.0 and 0.3.0 began go on with the same batches.

The fixture holds what those versions gave for these folders: the record's `inputs` and `held_out`, and a
digest of their first batches.
"""

import hashlib
import json

import numpy as np
import pytest
from helpers import FIXTURES, TINY, flags, photo

from drn_jax import config_files
from drn_jax.data import selection
from drn_jax.data.batches import Batches
from drn_jax.errors import UserError
from drn_jax.imaging import resize
from drn_jax.imaging.io import files
from drn_jax.training.workdir import old_pictures


def _half(x):
    return resize.shrink(x, 2)


def _deep(x, white):
    return (x * (white / 255)).astype(np.uint16 if white > 1 else np.float32)


FOLDERS = {
    "plain": lambda i, x: {f"{i}.png": x},
    "official": lambda i, x: {f"HR/{i}.png": x, f"LR_bicubic/X2/{i}x2.png": x[::2, ::2]},
    "two_sizes": lambda i, x: {f"high/{i}.png": x, f"low/{i}.png": _half(x)},
    "splits": lambda i, x: {f"{'train' if i else 'val'}_HR/{i}.png": x},
    "out_of_line": lambda i, x: {f"HR/a_1_{i}.png": x, f"LR/a1{i}.png": np.roll(_half(x), 1, 0)},
    "own_whites": lambda i, x: {f"{i}.tif": _deep(x // (1 + 2 * i), 4095 if i % 2 else 1)},
    "two_depths": lambda i, x: {f"HR/{i}.png": _deep(x, 4095), f"LR/{i}.png": _half(x)},
    "deep_lr": lambda i, x: {f"HR/{i}.png": x, f"LR/{i}.png": _deep(_half(x), 1023)},
    "named_lr": lambda i, x: {f"{i}.png": _deep(x, 65535), f"soft/{i}.png": _deep(_half(x), 4095)},
    "four_bands": lambda i, x: {f"{i}.tif": np.dstack([x, x[..., :1] * 0 + 255])},
}
CASES = json.loads((FIXTURES / "format_1/pictures.json").read_text())


def write(folder, kind):
    for i in range(4):
        for name, pixels in FOLDERS[kind](i, photo(48, 56, 40 + 60 * i)).items():
            files.write(folder / name, pixels)


def settings(folder, kind, adapting):
    data = {"data.train": folder, "data.eval": "auto" if adapting else folder}
    return TINY | data | ({"data.train_lr": folder / "soft"} if kind == "named_lr" else {})


@pytest.mark.parametrize("case", CASES)
def test_the_batches_are_those_of_its_version_wherever_the_files_move(tmp_path, case):
    (_, kind, *adapting), old = case.split(), CASES[case]
    unpaired = [photo(20, 20)] * bool(adapting)
    write(folder := tmp_path / "in", kind)
    config = config_files.load_config("configs/x4.py", flags(settings(folder, kind, adapting)))
    record = {"crop": 16, "model": {"scale": 2}, "data": config.data.to_dict()} | old["record"]
    new = json.loads(json.dumps(old_pictures.migrated(record, config, unpaired)))
    assert selection.choose(config, new["pictures"], False).validation
    assert kind not in ("plain", "official") or adapting or "files" not in new["pictures"]

    moved = folder.rename(tmp_path / "moved")
    config = config_files.load_config(
        "configs/x4.py", flags(settings(moved, kind, adapting) | {"data.eval": ""})
    )
    decoded = selection.decode(selection.choose(config, new["pictures"], False), config, unpaired)
    assert (decoded.inputs, decoded.kept) == (new["inputs"], new["pictures"])
    pixels = b"".join(level.tobytes() for level in Batches(decoded.training, 0, 16, 16)(0).pyramid)
    assert hashlib.sha256(pixels).hexdigest()[:16] == old["batches"]

    path = files.find(moved)[1]
    files.write(path, files.read(path).colour[::-1])
    with pytest.raises(UserError, match="training pictures: was"):
        old_pictures.migrated(record, config, unpaired)
