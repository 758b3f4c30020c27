import os
import shutil
import types

import numpy as np
import pytest
from helpers import photo

from drn_jax.data import cache, sources
from drn_jax.data.batches import Batches
from drn_jax.errors import UserError
from drn_jax.imaging import files, resize


def _pyramids(folder, scale, tmp_path):
    return cache.pyramids(sources.folder(folder, scale), scale, str(tmp_path / "cache"))


def test_an_ordinary_folder(tmp_path):
    image, folder = photo(37, 50), tmp_path / "in"
    files.write(folder / "grey.PNG", image[..., :1])
    files.write(folder / "sub/deep.tif", image.astype(np.uint16) * 257)
    files.write(folder / "sub/rgba.png", files.Picture(image, np.full((37, 50, 1), 255, np.uint8)))
    for junk in (".DS_Store", "._grey.PNG", "notes.txt"):
        (folder / junk).write_text("junk")
    grey, deep, rgba = _pyramids(folder, 4, tmp_path)
    assert (grey[-1].pixels() == image[..., :1]).all()
    for levels in (deep, rgba):
        assert (levels[-1].pixels() == image).all()
        assert (levels[0].pixels() == resize.shrink(image[:36, :48], 4)).all()
        assert (levels[1].pixels() == resize.shrink(image[:36, :48], 2)).all()


def test_the_official_layout_brings_its_own_lr(tmp_path):
    root = tmp_path / "DF2K"
    files.write(root / "DF2K_HR/0001.png", photo(32, 32))
    files.write(lr := root / "DF2K_LR_bicubic/X4/0001x4.png", photo(8, 8))
    ((coarsest, *_),) = _pyramids(root, 4, tmp_path)
    assert (coarsest.pixels() == photo(8, 8)).all()
    files.write(lr, photo(9, 8))
    with pytest.raises(UserError, match=r"0001x4.png is 8×9, which is not 1/4"):
        sources.check_pairs(sources.folder(root, 4)[0])


def test_the_cache_decodes_once_and_notices_changes(tmp_path, monkeypatch):
    files.write(path := tmp_path / "in/a.png", photo())
    _pyramids(path.parent, 2, tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(files, "decode")
        _pyramids(path.parent, 2, tmp_path)
    files.write(path, photo(top=200))
    assert (_pyramids(path.parent, 2, tmp_path)[0][-1].pixels() == photo(top=200)).all()
    assert sum(len(names) for *_, names in os.walk(tmp_path / "cache")) <= 3  # Two levels and a lock.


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
def test_any_box_of_a_cached_picture(tmp_path, width):
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(9, width, 3), dtype=np.uint8)
    level = cache.Level(tmp_path / "level", image.shape)
    level.write(image)
    assert level.is_ready() and np.array_equal(level.pixels(), image)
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
