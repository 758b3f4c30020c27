"""The user's own pairs: finding them, matching them and checking them."""

import logging
import re

import numpy as np
import pytest
from helpers import photo

from drn_jax.data import cache, likeness, pairs, sources
from drn_jax.data.batches import Batches
from drn_jax.errors import UserError
from drn_jax.imaging import degradations, resize
from drn_jax.imaging.io import files


@pytest.fixture
def said(caplog, monkeypatch):
    log = logging.getLogger("drn_jax")
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    caplog.set_level(logging.INFO, "drn_jax")
    return caplog


def _touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"Listing decodes nothing.")


def _listed(root, entries):
    def short(entry):
        return entry and entry.place.removeprefix(f"{root}/")

    return {short(entry): short(entry.shrunk.get(4)) for entry in entries}


@pytest.mark.parametrize(
    ("hr", "lr"),
    [
        ("HR/{}.png", "LR/{}.png"),
        ("hr/{}.png", "lr/{}.jpg"),
        ("GT/{}.png", "LQ/{}.png"),
        ("train_gt/{}_gt.tif", "train_lq/{}_lq.tif"),
        ("X_HR/{}.png", "X_LR_unknown/X4/{}x4.png"),
        ("X_HR/{}.png", "X_LR_mild/{}x4m.png"),
        ("HR/{}_HR.png", "LR/x4/{}_LR4.png"),
        ("GTmod12/{}.png", "LRbicx4/{}.png"),
        ("high_res/{}.png", "low_res/{}_x4.png"),
        ("sets/one/HR/day/{}.png", "sets/one/LR/day/{}.png"),
    ],
)
def test_layouts_as_people_name_them(tmp_path, said, hr, lr):
    wanted = {hr.format(name): lr.format(name) for name in ("1", "11", "a.b")}
    _touch(tmp_path, *wanted, *wanted.values())
    found = sources.folder(tmp_path, 4)
    assert _listed(tmp_path, found) == wanted and all(entry.own_lr for entry in found)
    assert "Paired 3 picture(s)" in said.text
    assert _listed(tmp_path, sources.folder(tmp_path)) == dict.fromkeys(wanted)


@pytest.mark.parametrize(
    ("wanted", "unused"),
    [
        ({"A_HR/a.png": "A_LR/a.png", "B_HR/a.png": "B_LR/a.png", "more/c.png": None}, ""),
        ({"HR/a.png": "LR_x4/a.png"}, "LR_x2/a.png"),
        ({"HR/a.png": "LR_bicubic/X4/ax4.png"}, "LR_unknown/X4/ax4.png"),
        ({"HR/a.png": None}, "LR_bicubic/X3/ax3.png"),
        ({"Christmas/a.png": None, "SLR/a.png": None, "lrv/a.png": None}, ""),
        ({"driving test/a.png": None, "valley/a.png": None, "contest/a.png": None}, ""),
        ({"train/a.png": None, "more/a.png": None}, ""),
        ({"test/day/a.png": None, "test/night/a.png": None}, ""),
        ({"HR/a_1_11.png": "LR/a_1_11_LR.png", "HR/a_11_1.png": "LR/a_11_1_LR.png"}, ""),
    ],
)
def test_folders_with_more_in_them(tmp_path, said, wanted, unused):
    _touch(tmp_path, *filter(None, [*wanted, *wanted.values(), unused]))
    assert _listed(tmp_path, sources.folder(tmp_path, 4)) == wanted
    assert (f"Not using {unused.partition('/')[0]}" in said.text) == bool(unused)


def test_naming_one_half_is_not_silent(tmp_path, said):
    _touch(tmp_path, "HR/a.png", "LR/a.png")
    assert _listed(tmp_path, sources.folder(tmp_path / "HR", 4)) == {"HR/a.png": None}
    sources.folder(tmp_path / "LR", 4)
    assert "Not using LR" in said.text and "taken as HR" in said.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("HR/a.png LR_mild/a.png LR_wild/a.png", "LR_mild and LR_wild .* more than one"),
        ("HR/a.png GT/a.png LR/a.png", "which of GT and HR"),
        ("sharp/a.png lr/a.png", "lr is named as a folder of LR pictures"),
        ("a.png LR/a.png", "LR is named as a folder of LR pictures"),
        ("HR/a.png LR/X2/a.png", "nothing there is at ×4"),
        ("HR/a.png HR/b.png HR/c.png LR/b.png", "(?s)a.png has no LR.*c.png has no LR"),
        ("HR/a.tif LR/a.png LR/a.jpg", "a.tif has 2 LR files"),
        ("HR/a_1_11.png HR/a_11_1.png LR/a_1_11_LR.png", "a_11_1.png has no LR"),
        ("HR/a_1.png HR/a-1.png LR/a1.png", "LR file of a-1.png or of a_1.png"),
        ("train_HR/a.png val_HR/b.png", "train_HR and val_HR, which are different splits"),
        ("trainHR/a.png validHR/b.png", "different splits"),
        ("train/HR/a.png test/HR/b.png", "test/HR and train/HR"),
        ("HR/Training/a.png HR/Validation2017/b.png", "different splits"),
        ("valid_HR/a.png test_HR/b.png", "different splits"),
        ("a.png testset/b.png", "pictures of its own and testset"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_reason(tmp_path, names, message):
    _touch(tmp_path, *names.split())
    with pytest.raises(UserError, match=message):
        sources.folder(tmp_path, 4)


def test_lr_folders_by_name(tmp_path, said):
    _touch(tmp_path, "sharp/a.png", "sharp/soft/a.png", "sharp/soft/spare.png", "photos/b.png")
    names, lr = f"{tmp_path}/photos,{tmp_path}/sharp", f"{tmp_path}/sharp/soft"
    found = sources.resolve(names, 4, lr=f",{lr}")
    assert _listed(tmp_path, found) == {"photos/b.png": None, "sharp/a.png": "sharp/soft/a.png"}
    assert "spare.png, have no HR" in said.text
    for wrong, message in ((lr, "one for each"), (f",{tmp_path}/nowhere", "not a folder")):
        with pytest.raises(UserError, match=message):
            sources.resolve(names, 4, lr=wrong)


def _pyramids(tmp_path, white=None, **pictures):
    for name, (hr, lr) in pictures.items():
        files.write(tmp_path / f"in/HR/{name}.tif", hr)
        files.write(tmp_path / f"in/LR/{name}.tif", lr)
    found = [entry.stating(white) for entry in sources.folder(tmp_path / "in", 4)]
    return cache.pyramids(found, 4, str(tmp_path / "cache"))


def test_batches_hold_the_users_own_lr_whatever_the_degradation(tmp_path):
    hr = photo(64, 80)
    batches = Batches(_pyramids(tmp_path, a=(hr, hr[::4, ::4] // 2)), 0, 16, 32, degradations.mild)
    for lr, crop in zip(*batches(0).pyramid[::2], strict=True):
        assert any(np.array_equal(lr, crop[y::4, x::4] // 2) for y in (0, 3) for x in (0, 3))


def test_pairs_of_different_pictures_are_all_named(tmp_path):
    a, b, c, d = (photo(128, 128, top, left) for top in (40, 300) for left in (60, 200))
    small = {name: resize.shrink(x, 4) for name, x in zip("abcd", (a, b, c, d), strict=True)}
    with pytest.raises(UserError, match="3 of 4") as error:
        _pyramids(tmp_path, a=(a, small["b"]), b=(b, small["a"]), c=(c, small["c"]), d=(d, small["d"][::-1]))
    assert [f"LR/{name}.tif" in str(error.value) for name in "abcd"] == [True, True, False, True]


def test_a_poor_picture_of_the_same_scene_is_a_pair():
    rng = np.random.default_rng(0)
    for _ in range(20):
        hr = photo(256, 256, *rng.integers(256, size=2))
        lr = np.roll(degradations.mild(hr, 4, rng), rng.integers(-1, 2, 2), (0, 1)) * rng.uniform(0.4, 1, 3)
        assert likeness.same_scene(
            *map(likeness.grey, (resize.to_uint8(lr + rng.normal(0, 20, lr.shape)), hr))
        )
    flat = np.full((128, 128, 3), 90, np.uint8)
    assert likeness.same_scene(*map(likeness.grey, (resize.to_uint8(rng.normal(90, 30, (32, 32, 3))), flat)))


@pytest.mark.parametrize(
    ("hr_kind", "lr_kind"),
    [
        (("uint16", 4095), ("uint16", 4095)),
        (("uint16", 65535), ("uint8", 255)),
        (("uint8", 255), ("uint16", 1023)),
        (("float32", 1), ("uint8", 255)),
    ],
)
def test_both_of_a_pair_are_equally_bright(tmp_path, hr_kind, lr_kind):
    """Dim pictures, in which the highest bit is of no help: only HR has a bright spot."""
    levels = photo() * 0.3
    lr = resize.bicubic(levels, 16, 16)
    levels[5, 5] = 100 if hr_kind[0] != lr_kind[0] else 200
    pictures = [
        (x * white / 255 + 0.5 * (white > 1)).astype(dtype)
        for x, (dtype, white) in ((levels, hr_kind), (lr, lr_kind))
    ]
    stated = {4095: 4095, 1023: 1023}.get(max(hr_kind[1], lr_kind[1]))
    small, _, large = Batches(_pyramids(tmp_path, stated, a=pictures), 0, 1, 64)(0).pyramid
    assert small.mean() == pytest.approx(large.mean(), rel=0.01)
    assert large.mean() == pytest.approx(levels.mean(), rel=0.01)


@pytest.mark.parametrize(
    ("hr_kind", "lr_kind", "message"),
    [
        (("uint16", 65535), ("uint16", 4095), "16 times darker"),
        (("uint16", 1023), ("uint16", 4095), "4 times brighter"),
        (("float32", 255), ("float32", 1), "255 times darker"),
        (("uint16", 4095), ("uint8", 255), "16 times brighter.*State the deeper one's with --white"),
    ],
)
def test_a_pair_with_two_ranges_is_refused(tmp_path, hr_kind, lr_kind, message):
    both = (photo(), hr_kind), (resize.shrink(photo(), 4), lr_kind)
    with pytest.raises(UserError, match=message):
        _pyramids(tmp_path, a=[(x * (white / 255)).astype(dtype) for x, (dtype, white) in both])


@pytest.mark.parametrize(
    ("scale", "down", "across"), [(2, 0, 2), (3, -3, 0), (4, 0, 4), (4, 5, -7), (8, 7, 0)]
)
def test_a_pair_that_is_out_of_line_is_refused_with_its_shift(scale, down, across):
    hr, moved = (photo(192, 192, 60 + n * down, 170 + n * across) for n in (0, 1))
    with pytest.raises(UserError, match="out of line") as error:
        pairs.check_together(resize.shrink(moved, scale), hr, None, "lr", "hr")
    said = map(float, re.search(r"about (\S+) HR pixels across and (\S+) down", str(error.value)).groups())
    assert list(said) == pytest.approx([across, down], abs=0.5)


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
def test_no_way_of_shrinking_is_out_of_line(scale):
    rng, (y, x) = np.random.default_rng(scale), np.indices((192, 192))
    drawn = [
        np.dstack([255 * one.astype(np.uint8)] * 3) for one in (x > y, x % 24 < 12, (x // 9 + y // 9) % 2)
    ]
    for hr in [photo(192, 192, *rng.integers(300, size=2)) for _ in range(3)] + drawn:
        ends = hr[::scale, ::scale], hr[scale - 1 :: scale, ::scale]
        for lr in (*ends, degradations.bd(hr, scale), degradations.mild(hr, scale, rng)):
            assert likeness.shift(likeness.grey(lr), likeness.grey(hr)) is None
