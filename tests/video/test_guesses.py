"""What a video states is believed, and nothing that might tell a place is copied."""

from fractions import Fraction

import av
import clips
import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw, ImageFont

from drn_jax import video
from drn_jax.imaging.io import credits

SCENE = skimage.data.astronaut()


def _from_frames(path, frames, options, rate=25):
    height, width = frames[0].shape[:2]
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {rate} -i -"
    clips.ffmpeg(source, "-pix_fmt yuv420p", options, path, data=np.array(frames).tobytes())
    return path


def _pan(count, across, down=0):
    return [SCENE[40 + down * i :, across * i :][:96, :128] for i in range(count)]


def _is_left_alone(path):
    found, plain = (video.Reader(path, deinterlace=mode) for mode in ("auto", "off"))
    pairs = zip(found.frames(), plain.frames(), strict=True)
    return all((found.rgb(ours) == plain.rgb(theirs)).all() for ours, theirs in pairs)


@pytest.mark.parametrize("size", [8, 11, 16])
@pytest.mark.parametrize("speed", [1, 2, 3, 4, -2])
def test_text_that_scrolls_is_not_deinterlaced(tmp_path, logged, size, speed):
    page = Image.new("RGB", (160, 200), "white")
    for top in range(0, 200, size + 1):
        ImageDraw.Draw(page).text((2, top), f"{top} EEE = FEE ZEST", "black", ImageFont.load_default(size))
    frames = [np.asarray(page)[40 + speed * i :][:96] for i in range(15)]
    assert _is_left_alone(_from_frames(tmp_path / "a.avi", frames, "-c:v mpeg4 -q:v 2")) and not logged


@pytest.mark.parametrize("motion", [(1, 0), (4, 0), (2, 3), (0, 2)])
@pytest.mark.parametrize("name, codec", [("a.avi", "-c:v mpeg4 -q:v 4"), ("a.mp4", "-crf 18")])
def test_a_pan_is_deinterlaced_only_if_it_is_woven(tmp_path, motion, name, codec):
    frames = _pan(30, *motion)
    assert _is_left_alone(_from_frames(tmp_path / name, frames, codec))
    assert not _is_left_alone(
        _from_frames(tmp_path / name, frames, f"-vf tinterlace=4,setfield=prog {codec}")
    )


def test_in_doubt_frames_are_left_and_the_flag_is_named(tmp_path, logged):
    frames = np.array(_pan(41, 2))
    frames[:20:2, 1::2] = frames[1:20:2, 1::2]
    assert _is_left_alone(_from_frames(tmp_path / "a.avi", frames[::2], "-c:v ffv1"))
    assert "--deinterlace=frames" in logged[0]


def test_the_network_sees_each_frame_as_it_is(upscale, tmp_path, repeater):
    noisy = np.random.default_rng(0).normal(128, 3, (6, 32, 32, 1)).astype(np.uint8).repeat(3, 3)
    upscale(source := _from_frames(tmp_path / "a.mkv", noisy, "-c:v ffv1"))
    assert np.abs(np.array(repeater)[..., :1] * 1.0 - clips.pictures(source)[0]).max() <= 1


@pytest.mark.parametrize(
    "name, options",
    [
        ("a.vob", "-vf telecine -flags +ilme+ildct -top 1 -q:v 2"),
        ("a.vob", "-vf telecine=first_field=bottom -flags +ilme+ildct -top 0 -q:v 2"),
        ("a.mkv", "-vf telecine=pattern=32,setfield=prog -c:v ffv1"),
        ("a.mkv", "-vf telecine=first_field=bottom,setfield=prog -c:v ffv1"),
    ],
)
def test_pulldown_is_pointed_out_and_undone(upscale, tmp_path, repeater, name, options):
    film = _pan(32, 3)
    source = _from_frames(tmp_path / name, film, options, "24000/1001")
    assert "--deinterlace=film" in upscale(source)[1]
    repeater.clear()
    result, _ = upscale(source, "--deinterlace=film", name="film.mp4")
    errors = np.array([[np.abs(lr * 1.0 - frame).mean() for frame in film] for lr in repeater])
    assert errors.argmin(axis=1).tolist() == list(range(32)) and errors.min(axis=1).max() < 4
    np.testing.assert_allclose(np.diff(clips.pictures(result)[1]), 1001 / 24000, atol=1e-4)


def test_film_at_another_rate_is_refused(cli, tmp_path, repeater):
    said = cli("upscale", clips.make(tmp_path / "a.mp4", rate=25), "--deinterlace=film", status=1).err
    assert "29.97" in said and not repeater


def _with_still(path, options="", channels=0):
    """No frames from 1 to 21 seconds."""
    keep = "-vf select='not(between(t,0.95,20.95))' -vsync vfr -c:v libx264"
    return clips.make(path, f"{keep} {options}", 22, channels=channels)


@pytest.mark.parametrize("options", ["", "-g 5"])
@pytest.mark.parametrize(
    "suffix, out", [(".ts", ".mp4"), (".ts", ".mkv"), (".mkv", ".webm"), (".mp4", ".mov")]
)
def test_a_silent_recording_keeps_its_still_stretches(upscale, tmp_path, suffix, out, options):
    source = _with_still(tmp_path / f"a{suffix}", options)
    result, _ = upscale(source, name=f"out{out}")
    before, after = (clips.pictures(path)[1] for path in (source, result))
    np.testing.assert_allclose(after - after[0], before - before[0], atol=1e-3)
    assert float(clips.probe(result)["format"]["duration"]) == pytest.approx(22, abs=0.15)


@pytest.mark.parametrize("suffix, out", [(".ts", ".mkv"), (".mkv", ".mp4")])
@pytest.mark.parametrize("start, seconds", [(18, 4), (5, 3), (0, 3)])
def test_a_span_may_begin_and_end_in_a_still(upscale, tmp_path, repeater, suffix, out, start, seconds):
    source = _with_still(tmp_path / f"a{suffix}", "-c:a aac", channels=1)
    result, _ = upscale(source, f"--start={start}", f"--duration={seconds}", name=f"out{out}")
    errors = np.abs(clips.pictures(source, "rgb24")[0] * 1.0 - repeater[0]).mean(axis=(1, 2, 3))
    assert errors.argmin() == (9 if start else 0)
    np.testing.assert_allclose(clips.onsets(result)[1], np.arange(seconds) + 0.4, atol=0.05)
    assert clips.pictures(result)[1][-1] == pytest.approx(seconds, abs=0.15)


def test_a_span_may_lie_in_a_still_that_ends_the_video(upscale, tmp_path):
    result, _ = upscale(clips.make(tmp_path / "a.mkv", "-vf trim=end=1 -c:a aac", 6), "--start=3")
    np.testing.assert_allclose(clips.onsets(result)[1], [0.4, 1.4, 2.4], atol=0.05)
    assert clips.pictures(result)[1][-1] == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize(
    "name, codec, rate",
    [
        ("a.mkv", "flac", 44100),
        ("a.mkv", "flac", 96000),
        ("a.mp4", "alac", 44100),
        ("a.mov", "pcm_s16le", 8000),
    ],
)
def test_lossless_sound_keeps_its_rate_and_samples_in_a_span(upscale, tmp_path, name, codec, rate):
    source = clips.make(tmp_path / name, f"-af aeval='random(0)-0.5' -c:a {codec} -ar {rate}", 3)
    result, _ = upscale(source, "--start=1", name=f"out{source.suffix}")
    stream = clips.probe(result)["streams"][1]
    assert (stream["codec_name"], int(stream["sample_rate"])) == (codec, rate)
    before, after = (clips.ffmpeg("-i", path, "-f s32le -") for path in (source, result))
    assert len(after) / 4 / rate == pytest.approx(2, abs=0.06) and after[rate:-rate] in before


def test_a_dvds_subtitles_keep_their_place(upscale, tmp_path):
    # A box of 16×8 from (40, 32): two fields of rows that are one run each, and then its commands.
    show, hide = "0000 002c 01 033210 04fff0 05028037020027 060004000c ff", "0050 002c 02 ff"
    spu = bytes.fromhex(f"0032 0014 {'0001' * 8} {show} {hide}")
    clips.make(tmp_path / "plain.vob", "-c:a ac3", rate=25)
    with (
        av.open(str(tmp_path / "plain.vob")) as plain,
        av.open(str(source := tmp_path / "a.vob"), "w") as disc,
    ):
        stream = disc.add_stream_from_template(plain.streams.video[0])
        packet = av.Packet(spu)
        packet.stream, packet.time_base = disc.add_mux_stream("dvd_subtitle"), Fraction(1, 10)
        packet.pts = packet.dts = 8
        disc.mux(packet)
        for packet in (one for one in plain.demux(video=0) if one.dts is not None):
            packet.stream = stream
            disc.mux(packet)

    def box(path):
        """As shares of the picture, where a player draws it."""
        graph = "[0:v]drawbox=c=red:t=fill[v];[0:s][v]scale2ref[s][w];[w][s]overlay"
        clips.ffmpeg("-i", path, f"-filter_complex {graph} -c:v ffv1", shown := tmp_path / "shown.mkv")
        frames = clips.pictures(shown)[0][..., 0].astype(int)
        drawn = np.argwhere((np.abs(frames - frames[0, -1, 0]) > 30).any(axis=0))
        return np.array([drawn.min(axis=0), drawn.max(axis=0) + 1]) / frames.shape[1:]

    np.testing.assert_allclose(
        box(upscale(source, name="out.mkv")[0]), [[32 / 48, 40 / 64], [40 / 48, 56 / 64]], atol=0.03
    )


@pytest.mark.parametrize(
    "name, options", [("a.webm", "-pix_fmt yuva420p"), ("a.mov", "-c:v qtrle -pix_fmt argb")]
)
def test_transparency_is_named(upscale, tmp_path, name, options):
    assert "transparency" in upscale(clips.make(tmp_path / name, options, 0.3, channels=0))[1]


PLACES = [
    "[iso : 100] [latitude: 12.345678] [longitude: 23.456789]",
    "F/2.8, GPS (23.4567, 12.3456, 19), D 24.26m",
    "HOME(23.4567,12.3456) 2017.08.05",
    "12.3456, 23.4567",
    "+12.34+023.45/",
    "12°20'44.2\"N 23°27'24.1\"E",
    "N12.345 E23.456 54km/h",
    "12.345N 23.456E",
    "$GPRMC,123519,A,1220.73,N,02327.40,E,022.4",
    "Lat: 12,3456 Lon: 23,4567",
]


@pytest.mark.parametrize("text", PLACES)
def test_coordinates_are_known(text):
    assert credits.has_coordinates(text)


@pytest.mark.parametrize(
    "text", ["It costs 12.50, or 23.45.", "Pi is 3.14159", "It was 30° in the S. E. wing", "Flat 2.1"]
)
def test_other_numbers_are_not_coordinates(text):
    assert not credits.has_coordinates(text)


@pytest.mark.parametrize(
    "suffix, codec", [(".mp4", "mov_text"), (".mkv", "srt"), (".mkv", "ass"), (".webm", "webvtt")]
)
def test_no_coordinates_are_copied_and_all_that_is_dropped_is_named(upscale, tmp_path, suffix, codec):
    for name, text in (("drone", PLACES[0]), ("film", r"{\pos(12.98765,20.98765)}Hello")):
        (tmp_path / f"{name}.srt").write_text(f"1\n00:00:00,500 --> 00:00:01,500\n{text}\n")
    (tmp_path / "flight.gpx").write_text('<trkpt lat="12.345678" lon="23.456789"/>')
    attached = ["-attach", tmp_path / "flight.gpx", "-metadata:s:t mimetype=text/xml"] * (suffix == ".mkv")
    clips.ffmpeg(
        *("-f lavfi -i testsrc=s=32x32:r=5:d=2 -i", tmp_path / "drone.srt", "-i", tmp_path / "film.srt"),
        *(f"-map 0 -map 1 -map 2 -c:s {codec}", *attached, "-metadata comment=8FVC2222+22"),
        "-metadata title=12.3456,23.4567 -metadata location=+12.3456+023.4567/ -metadata artist=Someone",
        source := tmp_path / f"a{suffix}",
    )
    result, said = upscale(source, name=f"out{suffix}")
    data = result.read_bytes()
    assert b"Hello" in data and b"Someone" in data and b"12.345" not in data and b"8FVC" not in data
    named = ["subtitle stream 1", "comment tag", "title tag", "location tag"] + ["flight.gpx"] * bool(
        attached
    )
    assert all(name in said.lower() for name in named) and "stream 2" not in said


def test_a_data_stream_is_named(upscale, tmp_path):
    assert "data stream 2" in upscale(clips.make(tmp_path / "a.mov", "-timecode 01:00:00:00", rate=25))[1]
