"""Recordings as they really come. The `ffmpeg` program makes the inputs and reads the results."""

from fractions import Fraction

import clips
import numpy as np
import pytest
from PIL import Image

from drn_jax import main, video

H264 = "-c:v libx264 -preset veryfast"
KINDS = {
    ".ts": f"{H264} -g 8 -c:a aac",
    ".vob": "-c:v mpeg2video -bf 2 -q:v 3 -c:a ac3",
    ".mpg": "-c:v mpeg2video -q:v 3 -c:a mp2",
    ".mkv": f"{H264} -g 8 -c:a libvorbis",
    ".mp4": f"{H264} -g 8 -c:a aac -movflags faststart",
    ".avi": "-c:v mpeg4 -bf 2 -q:v 3 -c:a libmp3lame",
    ".flv": "-c:v flv -q:v 3 -c:a libmp3lame -ar 44100",
}


def _joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def _assert_in_step(path, count, frame):
    flashes, beeps = clips.onsets(path)
    assert len(flashes) == len(beeps) == count
    np.testing.assert_allclose(beeps, flashes, atol=frame)


@pytest.mark.parametrize(("suffix", "out"), [(".ts", ".mp4"), (".vob", ".mkv"), (".mpg", ".webm")])
def test_joined_files_play_on_in_step(upscale, tmp_path, suffix, out):
    one = clips.make(tmp_path / f"one{suffix}", KINDS[suffix], rate=25)
    late = clips.make(tmp_path / f"late{suffix}", f"{KINDS[suffix]} -output_ts_offset 5000", 1, 25)
    mute = clips.make(tmp_path / f"mute{suffix}", f"{KINDS[suffix]} -af atrim=end=0.8", 2, 25)
    result, _ = upscale(_joined(tmp_path / f"a{suffix}", one, one, late, mute, one), name=f"out{out}")
    times = clips.pictures(result)[1]
    np.testing.assert_allclose(np.diff(times), [0.04] * 224, atol=1.1e-3)
    flashes, beeps = clips.onsets(result)
    np.testing.assert_allclose(beeps, np.delete(flashes, 6), atol=0.02)
    assert len(clips.sound(result)[0]) / 8000 == pytest.approx(9, abs=0.08)


def test_the_picture_waits_for_sound_that_outlasts_it(upscale, tmp_path):
    part = clips.make(tmp_path / "part.ts", f"{KINDS['.ts']} -af apad=pad_dur=0.7")
    result, _ = upscale(_joined(tmp_path / "a.ts", part, part))
    _assert_in_step(result, 4, 0.02)
    assert len(clips.sound(result)[0]) / 8000 == pytest.approx(5.4, abs=0.12)


def test_a_hole_in_the_sound_is_filled(upscale, tmp_path):
    holed = "-af aselect='not(between(t,0.7,4.2))' -c:a flac"
    result, _ = upscale(clips.make(tmp_path / "a.mkv", f"{H264} {holed}", 5), name="out.mkv")
    flashes, beeps = clips.onsets(result)
    np.testing.assert_allclose(beeps, flashes[[0, 4]], atol=0.02)
    assert clips.probe(result)["streams"][1]["codec_name"] == "flac"


def test_channels_and_rates_may_change(upscale, tmp_path):
    mono = clips.make(tmp_path / "1.ts", f"{H264} -c:a mp2 -ar 32000")
    stereo = clips.make(tmp_path / "2.ts", f"{H264} -c:a mp2 -output_ts_offset 1.9", channels=2)
    result, _ = upscale(_joined(tmp_path / "a.ts", mono, stereo))
    _assert_in_step(result, 4, 0.03)
    assert clips.probe(result)["streams"][1]["channels"] == 2


@pytest.mark.parametrize(
    ("name", "sound", "out", "wanted"),
    [
        ("a.mkv", "-c:a ac3 -ac 6", ".webm", ("opus", 6)),
        ("a.avi", "-c:a libmp3lame -ar 11025", ".mp4", ("aac", 1)),
        ("a.avi", "-c:a pcm_u8 -ac 2", ".mp4", ("aac", 2)),
        ("a.mxf", "-c:a pcm_s16le -r 25", ".mov", ("pcm_s16le", 1)),
        ("a.ts", "-c:a aac", ".mkv", ("aac", 1)),
        ("a.ts", "-c:a ac3", ".mp4", ("ac3", 1)),
        ("a.ogv", "-c:a libvorbis", ".mkv", ("vorbis", 1)),
        ("a.webm", "-c:a libopus", ".mp4", ("opus", 1)),
    ],
)
def test_sound_is_copied_or_encoded(upscale, tmp_path, name, sound, out, wanted):
    result, _ = upscale(clips.make(tmp_path / name, sound), name=f"out{out}")
    stream = clips.probe(result)["streams"][1]
    assert (stream["codec_name"], stream["channels"]) == wanted
    _assert_in_step(result, 2, 0.11)


def test_what_cannot_be_encoded_is_named_before_any_frame(cli, tmp_path, repeater):
    source = clips.make(tmp_path / "a.mkv", "-af pan=16c|c0=c0 -ac 16 -c:a pcm_s16le")
    assert "audio stream 1 (pcm_s16le)" in cli("upscale", source, "--format=webm", status=1).err
    assert not repeater and list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("suffix", [".ts", ".mkv", ".h264"])
def test_a_span_far_from_a_key_frame(upscale, tmp_path, suffix):
    source = clips.make(
        tmp_path / f"a{suffix}", f"{H264} -g 140 -sc_threshold 0", 30, channels=int(suffix != ".h264")
    )
    result, _ = upscale(source, "--start=26", "--duration=3", "--scale=4", "--crf=0")
    frames, times = clips.pictures(result)
    np.testing.assert_allclose(times, np.arange(30) / 10, atol=1e-3)
    errors = np.abs(clips.pictures(source)[0] * 1.0 - frames[0, ::4, ::4]).mean(axis=(1, 2, 3))
    assert errors.argmin() == 260
    if suffix != ".h264":
        _assert_in_step(result, 3, 0.02)
        assert len(clips.sound(result)[0]) / 8000 == pytest.approx(3, abs=0.06)


def test_sizes_may_change_without_loss_of_detail_or_shape(upscale, tmp_path, repeater):
    parts = []
    for number, (size, aspect) in enumerate([("32x24", 1), ("160x90", 1), ("90x90", "16/9"), ("158x90", 1)]):
        parts.append(tmp_path / f"{number}.ts")
        clips.ffmpeg(f"-f lavfi -i color=white:s={size}:r=10:d=0.3,setsar={aspect}", H264, parts[-1])
    frames, _ = clips.pictures(upscale(_joined(tmp_path / "a.ts", *parts))[0])
    assert [lr.shape[:2] for lr in repeater[::3]] == [(24, 32), (90, 160), (90, 90), (90, 158)]
    assert frames.shape == (12, 180, 320, 1)
    np.testing.assert_allclose((frames[::3, 90, :, 0] > 128).sum(axis=1), [240, 320, 320, 320], atol=3)


def _woven(path, order, options):
    """A bar that moves 3 pixels in each field."""
    bar = "color=s=160x48:r=50:d=0.8,geq=lum='if(between(X,3*N,3*N+20),235,16)':cb=128:cr=128"
    clips.ffmpeg(f"-f lavfi -i {bar},tinterlace=interleave_{order}", options, path)
    return path


def _bar(lr):
    """Where it begins, and by how much that differs between rows."""
    edges = (lr[4:-4, :, 1] > 128).argmax(axis=1)
    return edges.min(), np.ptp(edges)


@pytest.mark.parametrize("order", ["top", "bottom"])
def test_interlacing_is_found_unflagged_and_may_be_overridden(upscale, tmp_path, repeater, order):
    source = _woven(tmp_path / "a.avi", order, "-vf setfield=prog -c:v ffv1")
    for mode, starts, combs, step in (
        ("auto", range(0, 120, 6), 0, 0.04),
        ("off", range(0, 120, 6), 3, 0.04),
        ("fields", range(0, 120, 3), 0, 0.02),
    ):
        repeater.clear()
        result, _ = upscale(source, f"--deinterlace={mode}", "--overwrite")
        assert [_bar(lr) for lr in repeater][2:-2] == [(start, combs) for start in starts][2:-2]
        np.testing.assert_allclose(np.diff(clips.pictures(result)[1]), step, atol=1e-4)


@pytest.mark.parametrize(
    "card", ["testsrc=s=64x48", "testsrc2=s=320x180", "color=s=64x48,noise=alls=30:allf=t"]
)
def test_progressive_video_is_left_alone(tmp_path, card):
    clips.ffmpeg(
        f"-f lavfi -i {card.replace('=s=', '=r=10:s=')} -t 2 -c:v mpeg4 -q:v 3", path := tmp_path / "a.avi"
    )
    found, plain = (video.Reader(path, deinterlace=mode) for mode in ("auto", "off"))
    for ours, theirs in zip(found.frames(), plain.frames(), strict=True):
        assert (found.rgb(ours) == plain.rgb(theirs)).all()


def test_interlaced_frames_stay_whole_when_their_size_changes(upscale, tmp_path, repeater):
    options = "-flags +ilme+ildct -c:v mpeg2video -q:v 2"
    narrow = _woven(tmp_path / "1.ts", "top", f"-vf crop=144:32:0:0 {options}")
    source = _joined(tmp_path / "a.ts", narrow, _woven(tmp_path / "2.ts", "top", options), narrow)
    upscale(source)
    sizes = [(one["height"], one["width"]) for one in clips.probe(source, "-show_frames")["frames"]]
    assert [lr.shape[:2] for lr in repeater] == sizes
    assert np.median([_bar(lr)[1] for lr in repeater]) == 0
    assert max(np.ptp(lr.astype(int), axis=2).max() for lr in repeater) < 8  # No green.


@pytest.fixture
def laden(tmp_path):
    (tmp_path / "chapters").write_text(
        ";FFMETADATA1\n"
        + "".join(f"[CHAPTER]\nTIMEBASE=1/1\nSTART={i}\nEND={i + 1}\ntitle=Été {i}\n" for i in (0, 1))
    )
    (tmp_path / "a.srt").write_text("1\n00:00:00,500 --> 00:00:01,500\nHello\n")
    (tmp_path / "a.ttf").write_bytes(b"a font")
    exif = Image.Exif()
    exif[0x8825] = {27: b"Secret place"}
    Image.new("RGB", (16, 16), "red").save(tmp_path / "cover.jpg", exif=exif)
    clips.ffmpeg(
        *("-i", clips.make(tmp_path / "plain.mp4"), "-i", tmp_path / "a.srt", "-i", tmp_path / "chapters"),
        *(
            "-map 0 -map 1 -map_chapters 2 -c copy -attach",
            tmp_path / "a.ttf",
            "-attach",
            tmp_path / "cover.jpg",
        ),
        "-metadata:s:t:0 mimetype=application/x-truetype-font -metadata:s:t:1 mimetype=image/jpeg",
        "-metadata:s:a language=fra",
        *("-metadata", b"title=Caf\xe9", "-metadata date=1987 -metadata creation_time=2001-02-03T04:05:06Z"),
        "-metadata location=+48.8577+002.2950/ -metadata comment=+48.8577+002.2950",
        tmp_path / "a.mkv",
    )
    return tmp_path / "a.mkv"


@pytest.mark.parametrize(
    ("suffix", "kept", "named"),
    [
        (".mkv", {"subrip", "ttf", "mjpeg"}, []),
        (".mp4", {"mjpeg"}, ["subtitle stream 2", "a.ttf"]),
        (".mov", set(), ["subtitle stream 2", "a.ttf", "cover art"]),
        (".webm", set(), ["subtitle stream 2", "a.ttf", "cover art"]),
    ],
)
def test_extras_are_kept_or_named(upscale, laden, suffix, kept, named):
    result, said = upscale(laden, name=f"out{suffix}")
    found = clips.probe(result)
    tags = {name.lower(): value for name, value in found["format"]["tags"].items()}
    assert (tags["title"], tags["date"], tags["creation_time"][:19]) == (
        "Café",
        "1987",
        "2001-02-03T04:05:06",
    )
    assert [(round(float(one["start_time"]), 1), one["tags"]["title"]) for one in found["chapters"]] == [
        (0, "Été 0"),
        (1, "Été 1"),
    ]
    assert {one["codec_name"] for one in found["streams"][2:]} - {"bin_data"} == kept
    assert found["streams"][1]["tags"]["language"] == "fra"
    assert all(name in said for name in named) and ("cannot hold" in said) == bool(named)
    for secret in (b"48.85", b"Secret place"):
        assert secret in laden.read_bytes() and secret not in result.read_bytes()


def test_a_span_has_its_own_part_of_the_chapters_and_subtitles(upscale, laden):
    result, _ = upscale(laden, "--start=1.2", name="out.mkv")
    (chapter,) = clips.probe(result)["chapters"]
    assert chapter["tags"]["title"] == "Été 1" and float(chapter["end_time"]) == pytest.approx(0.8, abs=0.05)
    assert b"00:00:00,000 --> 00:00:00,3" in clips.ffmpeg("-i", result, "-f srt -")


@pytest.mark.parametrize("suffix", video.WRITABLE)
def test_hdr10_is_kept(upscale, tmp_path, suffix):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    options = "-pix_fmt yuv420p10le -color_primaries bt2020 -color_trc smpte2084 -colorspace bt2020nc"
    settings = f"-c:v libx265 -x265-params log-level=0:master-display={display}:max-cll=1000,400"
    source = clips.make(tmp_path / "a.mp4", f"{options} {settings}", 0.3, channels=0)

    def light(found):
        numbers = {name: value for one in found["side_data_list"] for name, value in one.items()}
        wanted = ("red_x", "green_y", "blue_x", "white_point_y", "min_luminance", "max_luminance")
        return [float(Fraction(numbers[name])) for name in (*wanted, "max_content", "max_average")]

    result, said = upscale(source, name=f"out{suffix}")
    stream = clips.probe(result)["streams"][0]
    np.testing.assert_allclose(light(stream), light(clips.probe(source, "-show_frames")["frames"][0]), 1e-4)
    assert stream["color_transfer"] == "smpte2084"
    assert "more than 8 bits" in said if suffix == ".webm" else stream["pix_fmt"] == "yuv420p10le"
    assert stream["r_frame_rate"] == "10/1" and len(clips.pictures(result)[0]) == 3


def test_a_bad_packet_is_counted_and_a_short_file_named(upscale, tmp_path):
    source = clips.make(tmp_path / "a.mp4", KINDS[".mp4"], 4)
    at, data = (
        int(clips.probe(source, "-select_streams v -show_packets")["packets"][7]["pos"]),
        source.read_bytes(),
    )
    source.write_bytes(data[:at] + b"\xff" * 4 + data[at + 4 :])
    result, said = upscale(source)
    assert "1 damaged packet" in said and len(clips.pictures(result)[0]) == len(clips.pictures(source)[0])
    source.write_bytes(data[: len(data) // 2])
    result, said = upscale(source, "--overwrite")
    assert "cut short" in said and len(clips.pictures(result)[0]) == len(clips.pictures(source)[0])


def damage(data, rng):
    data = bytearray(data * rng.integers(1, 3))
    for _ in range(rng.integers(1, 5)):
        at, length = rng.integers(len(data)), int(2 ** rng.uniform(0, 12))
        data[at : at + length] = [b"", bytes(length), rng.bytes(length), data[at // 2 :][:length]][
            rng.integers(4)
        ]
    return data


@pytest.mark.parametrize("suffix", KINDS)
def test_any_damage_ends_in_a_result_or_a_message(tmp_path, capsys, repeater, suffix):
    whole, results = clips.make(tmp_path / f"whole{suffix}", KINDS[suffix], rate=25).read_bytes(), 0
    for seed in range(5):
        (source := tmp_path / f"{seed}{suffix}").write_bytes(damage(whole, np.random.default_rng(seed)))
        repeater.clear()
        if main.main(["upscale", str(source), "--weights=x4", "--height=48", "--format=mp4"]):
            assert "Copy or encode it again" in capsys.readouterr().err
        else:
            times, results = clips.read(tmp_path / f"{seed}_x4.mp4").times, results + 1
            assert len(times) == len(repeater) and np.diff(times).min() > 0 and times[-1] < 60
    assert results >= 3 and not list(tmp_path.glob(".*"))
