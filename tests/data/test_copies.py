"""A source that holds the same pictures at two sizes."""

import numpy as np
import pytest
from helpers import photo, train_command

from drn_jax.data import copies, sources
from drn_jax.imaging import degradations, resize
from drn_jax.imaging.io import files


def _scenes(count, height=66, width=75):
    return [photo(height, width, 20 + 90 * (i // 4), 100 + 80 * (i % 4)) for i in range(count)]


@pytest.mark.parametrize(
    ("hr", "lr"),
    [
        ("high/{}.png", "low/{}.png"),
        ("target/{}.png", "input/other_{}.jpg"),
        ("trainHR/{}.png", "trainLR/{}.png"),
        ("{}_HR.png", "{}_LR.png"),
    ],
)
def test_training_and_eval_refuse_them_whatever_they_are_called(cli, tmp_path, hr, lr):
    for i, scene in enumerate(_scenes(2)):
        files.write(tmp_path / "in" / hr.format(i), scene)
        files.write(tmp_path / "in" / lr.format(i), resize.shrink(scene[:64, :72], 4))
    for words in (
        ["eval", tmp_path / "in", "--weights=bicubic", "--scale=2"],
        train_command(tmp_path / "run", tmp_path / "in", crop=32, steps=1),  # LR is smaller than the crop.
    ):
        said = cli(*words, status=1).err
        assert "2 picture(s) at two sizes" in said and lr.format(1) in said


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
def test_each_copy_is_found_with_its_original(tmp_path, scale):
    rng = np.random.default_rng(scale)
    for i, scene in enumerate(_scenes(8, 99, 131)):
        files.write(tmp_path / f"a{i}.png", scene)
        if i % 2:
            lr = degradations.mild(resize.crop_to_multiple(scene, scale), scale, rng)
            files.write(tmp_path / f"b{i}.png", lr.astype(np.uint16) * 9)
    found = copies.find(sources.folder(tmp_path))
    assert {small.name: large.name for small, large in found} == {
        f"b{i}.png": f"a{i}.png" for i in (1, 3, 5, 7)
    }


def test_duplicates_blanks_and_other_pictures_of_one_shape_pass(tmp_path, monkeypatch):
    for i, scene in enumerate(_scenes(8, 64, 64)):
        files.write(tmp_path / f"{i}.png", resize.shrink(scene, 1 + i % 2))
        files.write(tmp_path / f"again{i}.png", resize.shrink(scene, 1 + i % 2))
    for side in (32, 64):
        files.write(tmp_path / f"blank{side}.png", np.full((side, side, 3), 200, np.uint8))
    assert not copies.find(sources.folder(tmp_path))
    monkeypatch.delattr(files, "decode")  # A second look reads no picture.
    assert not copies.find(sources.folder(tmp_path))


def test_one_stray_in_a_large_collection_is_named_and_let_be(tmp_path, logged):
    for i in range(60):
        files.write(tmp_path / f"{i}.png", photo(32, 32, 7 * i))
    files.write(tmp_path / "icon.png", resize.shrink(photo(32, 32, 70), 2))
    copies.check(sources.folder(tmp_path), "photos")
    assert "icon.png is" in logged[0] and "10.png" in logged[0]


def test_a_crop_or_a_shared_horizon_is_no_copy(tmp_path):
    for side in (64, 84):
        files.write(tmp_path / f"crop{side}.png", photo(side, side))
        horizon = photo(side, side, 3 * side) // 8
        horizon[: side // 2] += 200
        files.write(tmp_path / f"horizon{side}.png", horizon)
    assert not copies.find(sources.folder(tmp_path))
