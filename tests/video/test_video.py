from fractions import Fraction

import clips
import numpy as np
import pytest
from helpers import photo

from drn_jax import video

PICTURES = [photo(16, 24, left=170 + i) for i in range(24)]


@pytest.fixture
def upscale(cli, tmp_path, repeater):
    def run(source, name="out.mp4", *flags):
        cli("upscale", source, "--weights=x4", f"--output={tmp_path / name}", *flags)
        return clips.read(tmp_path / name)

    return run


@pytest.mark.parametrize("suffix", video.WRITABLE)
def test_times_sound_rotation_and_aspect_are_kept(upscale, tmp_path, suffix):
    times = [0, 1, 2, 5, 6, 11, 12, 13]
    source = clips.write(
        tmp_path / "a.mp4", PICTURES[:8], times, sound="aac", rotation=90, sample_aspect_ratio=Fraction(4, 3)
    )
    before, after = clips.read(source), upscale(source, f"out{suffix}")
    np.testing.assert_allclose(np.diff(after.times), np.diff(times) * 1001 / 24000, atol=1.1e-3)
    assert after.sound_seconds == pytest.approx(before.sound_seconds, abs=0.05)
    assert after.sound_codecs == ["opus" if suffix == ".webm" else "aac"]
    assert after.frames[0].rotation == 90
    assert (after.frames[0].height, after.frames[0].width * (after.aspect or 1)) == (64, 128)


@pytest.mark.parametrize(
    ("tags", "matrix"),
    [
        ({}, 6),
        ({"colorspace": 1, "color_range": 1}, 1),
        ({"colorspace": 6, "color_range": 2}, 6),
        ({"pix_fmt": "yuv420p10le"}, 6),
    ],
)
def test_colours_are_kept(upscale, tmp_path, tags, matrix):
    source = clips.write(tmp_path / "a.mp4", [np.full((16, 24, 3), (200, 60, 90), np.uint8)] * 2, **tags)
    before, after = clips.read(source).frames[0], upscale(source).frames[0]
    assert (after.colorspace, after.color_range, after.format.name) == (
        matrix,
        tags.get("color_range", 1),
        before.format.name,
    )
    kind, levels = (np.uint16, 4) if "pix_fmt" in tags else (np.uint8, 1)
    for old, new in zip(before.planes, after.planes, strict=True):
        middles = [
            np.frombuffer(p, kind).reshape(p.height, -1)[p.height // 2, p.width // 2] for p in (old, new)
        ]
        assert abs(int(middles[0]) - int(middles[1])) <= 1.5 * levels


def test_interlaced_video_loses_its_combs(upscale, tmp_path):
    woven = [
        np.where(
            np.arange(16)[:, None, None] % 2,
            photo(16, 24, left=175 + 10 * i),
            photo(16, 24, left=170 + 10 * i),
        )
        for i in range(6)
    ]

    def combs(name, *flags, **options):
        result = upscale(
            clips.write(tmp_path / f"{name}.mp4", woven, options=options), f"{name}_out.mp4", *flags
        )
        np.testing.assert_allclose(result.times, np.arange(6) * 1001 / 24000, atol=1e-4)
        return np.abs(np.diff(result.frames[3].to_ndarray(format="gray")[2::4].astype(int), axis=0)).mean()

    assert combs("flagged", **{"x264-params": "tff=1"}) < 0.7 * combs("plain", "--deinterlace=off")


def test_a_preview_at_another_height(upscale, tmp_path):
    source = clips.write(tmp_path / "a.mkv", PICTURES, rate=Fraction(1), sound="pcm_s16le")
    result = upscale(source, "out.mp4", "--start=15", "--duration=4", "--height=40", "--crf=10")
    assert result.times == [0, 1, 2, 3]
    assert (result.frames[0].height, result.frames[0].width, result.sound_codecs) == (40, 60, ["aac"])
    assert result.sound_seconds == pytest.approx(4, abs=0.1)
    first = result.frames[0].to_ndarray(height=16, width=24, format="rgb24") * 1.0
    assert np.argmin([np.abs(first - picture).mean() for picture in PICTURES]) == 15


@pytest.mark.parametrize("suffix", [".mkv", ".avi", ".ts"])
def test_silent_video_in_other_containers(upscale, tmp_path, suffix):
    result = upscale(clips.write(tmp_path / f"a{suffix}", PICTURES, rate=Fraction(25)))
    np.testing.assert_allclose(np.diff(result.times), [0.04] * 23, atol=1e-3)


@pytest.mark.parametrize("depth", ["yuv420p", "yuv420p10le"])
def test_through_the_network_at_any_scale(cli, tmp_path, depth):
    dark = [picture // 8 for picture in PICTURES[:3]]
    source = clips.write(tmp_path / "a.mp4", dark, sound="aac", pix_fmt=depth)
    cli("upscale", source, "--weights=x4", "--scale=1.5")
    before, after = clips.read(source), clips.read(tmp_path / "a_x1.5.mp4")
    assert [(frame.height, frame.width) for frame in after.frames] == [(24, 36)] * 3
    old, new = (one.frames[2].to_ndarray(height=16, width=24, format="rgb24") for one in (before, after))
    assert np.abs(old * 1.0 - new).mean() < 2
