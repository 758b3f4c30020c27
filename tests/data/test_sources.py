import hashlib
import os
import shutil
import types

import numpy as np
import pytest
from harm import DAMAGE
from helpers import photo
from PIL import Image

from drn_jax.data import cache, sources
from drn_jax.data.batches import Batches
from drn_jax.errors import UserError
from drn_jax.imaging import catalogue, depth, resize
from drn_jax.imaging.io import files


def _pyramids(folder, scale, tmp_path, channels=3):
    return cache.pyramids(sources.folder(folder, scale), scale, str(tmp_path / "cache"), channels)


def test_an_ordinary_folder(tmp_path):
    image, folder = photo(37, 50), tmp_path / "in"
    files.write(folder / "grey.PNG", image[..., :1])
    files.write(folder / "sub/deep.tif", image.astype(np.uint16) * 257)
    files.write(folder / "sub/rgba.png", files.Picture(image, np.full((37, 50, 1), 255, np.uint8)))
    for junk in (".DS_Store", "._grey.PNG", "notes.txt"):
        (folder / junk).write_text("junk")
    grey, deep, rgba = _pyramids(folder, 4, tmp_path)
    assert (grey[-1].pixels() == image[..., :1]).all()
    assert (deep[-1].pixels() == image.astype(np.uint16) * 257).all()
    assert (rgba[-1].pixels() == image).all()
    assert (rgba[0].pixels() == resize.shrink(image[:36, :48], 4)).all()
    assert (rgba[1].pixels() == resize.shrink(image[:36, :48], 2)).all()


def test_the_official_layout_brings_its_own_lr(tmp_path):
    root = tmp_path / "DF2K"
    files.write(root / "DF2K_HR/0001.png", photo(32, 32))
    files.write(lr := root / "DF2K_LR_bicubic/X4/0001x4.png", photo(8, 8))
    ((coarsest, *_),) = _pyramids(root, 4, tmp_path)
    assert (coarsest.pixels() == photo(8, 8)).all()
    files.write(lr, photo(9, 8))
    with pytest.raises(UserError, match=r"0001x4.png is 8×9, which is not 1/4"):
        _pyramids(root, 4, tmp_path)


def test_the_cache_decodes_once_and_notices_changes(tmp_path, monkeypatch):
    files.write(path := tmp_path / "in/a.png", photo())
    _pyramids(path.parent, 2, tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(files, "decode")
        _pyramids(path.parent, 2, tmp_path)
    files.write(path, photo(top=200))
    assert (_pyramids(path.parent, 2, tmp_path)[0][-1].pixels() == photo(top=200)).all()
    assert sum(len(names) for *_, names in os.walk(tmp_path / "cache")) <= 4  # Two levels, a record, a lock.


def test_the_cache_checks_for_room(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=100))
    with pytest.raises(UserError, match="data.cache"):
        _pyramids(photos, 2, tmp_path)


def test_batches_are_aligned_and_a_function_of_seed_and_step(photos, tmp_path):
    pyramids = _pyramids(photos, 4, tmp_path)
    batches = Batches(pyramids, 0, 8, 32, candidates=3)
    lr, _, hr = batches(7).pyramid
    for small, large in zip(lr, hr, strict=True):
        assert np.abs(resize.shrink(large, 4).astype(int) - small)[2:-2, 2:-2].max() <= 1
    assert (batches(7, range(4, 8)).pyramid[2] == hr[4:]).all()
    assert (batches(8).pyramid[2] != hr).any()
    assert (Batches(pyramids, 1, 8, 32, candidates=3)(7).pyramid[2] != hr).any()


def test_crops_come_in_all_eight_turns(tmp_path):
    files.write(tmp_path / "in/a.png", image := photo(16, 16))
    crops = Batches(_pyramids(tmp_path / "in", 2, tmp_path), 0, 64, 16)(0).pyramid[1]
    turns = [np.rot90(side, quarters) for side in (image, np.fliplr(image)) for quarters in range(4)]
    assert {crop.tobytes() for crop in crops} == {turn.tobytes() for turn in turns}


@pytest.mark.parametrize("width", [5, 2 * cache.STRIP, 2 * cache.STRIP + 1, 3 * cache.STRIP - 7])
@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 3), ("uint16", 1), ("float32", 3)])
def test_any_box_of_a_cached_picture(tmp_path, width, dtype, channels):
    rng = np.random.default_rng(0)
    image = rng.integers(2**16, size=(9, width, channels)).astype(dtype)
    level = cache.Level.write(tmp_path, image)
    assert np.array_equal(level.pixels(), image)
    for _ in range(100):
        (top, bottom), (left, right) = (sorted(rng.choice(n + 1, 2, replace=False)) for n in (9, width))
        assert np.array_equal(level.cut(top, left, bottom, right), image[top:bottom, left:right])


def test_a_cached_picture_cut_short_is_an_error(photos, tmp_path):
    level = _pyramids(photos, 2, tmp_path)[0][-1]
    os.truncate(level.path, 100)
    with pytest.raises(UserError, match="cut short"):
        level.pixels()


def test_degraded_crops_equal_the_whole_pictures(tmp_path):
    files.write(tmp_path / "in/a.png", photo(64, 48))
    pyramids = _pyramids(tmp_path / "in", 4, tmp_path)
    afresh = Batches(pyramids, 0, 16, 32, lambda hr, scale, _: resize.shrink(hr, scale))(0).pyramid[0]
    assert np.abs(afresh.astype(int) - Batches(pyramids, 0, 16, 32)(0).pyramid[0]).max() <= 1


def test_candidates_favour_detail(tmp_path):
    files.write(tmp_path / "in/a.png", np.hstack([photo(32, 32), np.zeros((32, 96, 3), np.uint8)]))
    pyramids = _pyramids(tmp_path / "in", 2, tmp_path)
    blank = [np.mean(Batches(pyramids, 0, 64, 16, candidates=n)(0).pyramid[1] == 0) for n in (1, 16)]
    assert blank[0] > 0.6 and blank[1] < 0.3


@pytest.mark.parametrize(
    ("options", "digest"),
    [
        ({}, "3ab834ae00bfd3c7"),
        ({"candidates": 3}, "b1ac384dbe4e610a"),
        ({"unpaired": [photo(20, 20, 0, 0)], "unpaired_count": 2}, "d6ef3917d7b38ad1"),
    ],
)
def test_batches_are_those_of_version_0_2(photos, tmp_path, options, digest):
    batches = Batches(_pyramids(photos, 4, tmp_path), 0, 8, 32, **options)
    pixels = b"".join(level.tobytes() for step in range(5) for level in batches(step).pyramid)
    assert hashlib.sha256(pixels).hexdigest()[:16] == digest


def _rewrite(path, data):
    """In place, and with the time that it had."""
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("changed", ["HR", "LR"])
def test_a_file_of_the_same_size_and_time_is_not_taken_for_the_old_one(tmp_path, changed):
    pictures = {"HR": photo(128, 128), "LR": resize.shrink(photo(128, 128), 2)}
    for name, pixels in pictures.items():
        (tmp_path / "in" / name).mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / f"in/{name}/a.bmp")
    _pyramids(tmp_path / "in", 2, tmp_path)
    pictures[changed][0, 0] ^= 1
    Image.fromarray(pictures[changed]).save(other := tmp_path / "other.bmp")
    _rewrite(tmp_path / f"in/{changed}/a.bmp", other.read_bytes())
    ((lr, hr),) = _pyramids(tmp_path / "in", 2, tmp_path)
    assert np.array_equal(lr.pixels(), pictures["LR"]) and np.array_equal(hr.pixels(), pictures["HR"])


@pytest.mark.parametrize("damage", DAMAGE)
def test_any_damage_to_the_cache_is_mended(tmp_path, damage):
    files.write(tmp_path / "in/a.png", photo(128, 128))
    wanted = [level.pixels() for level in _pyramids(tmp_path / "in", 4, tmp_path)[0]]
    paths = [path for path in tmp_path.glob("cache/*/*") if path.name != "lock"]
    assert len(paths) == 4
    for path in paths:
        _rewrite(path, DAMAGE[damage](path.read_bytes()))
        for level, pixels in zip(_pyramids(tmp_path / "in", 4, tmp_path)[0], wanted, strict=True):
            assert np.array_equal(level.pixels(), pixels)


def test_scales_share_the_cache_without_undoing_each_other(photos, tmp_path, monkeypatch):
    first = [_pyramids(photos, scale, tmp_path) for scale in (2, 4)]
    monkeypatch.delattr(files, "decode")
    assert [_pyramids(photos, scale, tmp_path) for scale in (2, 4)] == first
    assert first[0][0][-1].path == first[1][0][-1].path


def test_a_workdirs_figures_are_not_pictures_to_train_on(tmp_path):
    for name in ("a.png", "kernel.png", "runs/x4/comparison.png"):
        files.write(tmp_path / name, photo())
    (tmp_path / "runs/x4/config.json").write_text('{"format_version": 1}')
    assert [entry.name for entry in sources.folder(tmp_path, 2)] == ["a.png", "kernel.png"]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("dtype", "white"), [("uint16", 1023), ("uint16", 4095), ("uint16", 65535), ("float32", 1)]
)
def test_deep_pictures_reach_the_network_whole(tmp_path, dtype, white, channels):
    """A ramp of 1024 values, which 8 bits would cut to 256, or to 4 if only the low bits were filled."""
    ramp = np.linspace(0, white, 1024).reshape(32, 32, 1)
    files.write(tmp_path / "in/a.tif", pixels := (ramp.round() if white > 1 else ramp).astype(dtype))
    lr, hr = Batches(_pyramids(tmp_path / "in", 2, tmp_path, channels), 0, 1, 32)(0).pyramid
    assert hr.dtype == lr.dtype == np.float32 and hr.shape == (1, 32, 32, channels)
    np.testing.assert_allclose(np.unique(hr), pixels.ravel() * 255.0 / white, rtol=1e-6)
    np.testing.assert_allclose(lr[0], np.clip(resize.bicubic(hr[0], 16, 16), 0, 255), atol=0.15)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_one_channel_of_colour_pictures_with_a_codecs_degradation(tmp_path, dtype):
    pixels = depth.from_255(photo(32, 32).astype(np.float32), np.iinfo(dtype).max, np.dtype(dtype))
    files.write(tmp_path / "in/a.png", pixels)
    pyramids = _pyramids(tmp_path / "in", 2, tmp_path, channels=1)
    grey = depth.to_255(pyramids[0][-1].pixels(), pyramids[0][-1].white)[..., 0]
    assert np.abs(grey - np.asarray(Image.fromarray(photo(32, 32)).convert("L"))).max() <= 1
    jpeg = catalogue.DEGRADATIONS["jpeg"]
    clean, saved = (Batches(pyramids, 0, 4, 32, degrade)(0).pyramid[0] for degrade in (None, jpeg))
    assert saved.shape == (4, 16, 16, 1) and saved.dtype == clean.dtype
    assert 0.5 < np.abs(saved.astype(float) - clean).mean() < 6
