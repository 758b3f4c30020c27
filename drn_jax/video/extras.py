"""Carries over what a video has beside its streams: tags, chapters, fonts and cover art."""

import io
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from drn_jax.errors import UserError
from drn_jax.imaging.io import files
from drn_jax.video import ffmpeg
from drn_jax.video.tracks import Span

# Only tags that are known to be harmless: every maker has its own name for a location.
_TAGS = (
    *("title", "date", "creation_time", "artist", "album", "album_artist", "composer", "genre"),
    *("comment", "description", "synopsis", "copyright", "show", "episode_id"),
)
_ALIASES = {"com.apple.quicktime.creationdate": "date", "date_recorded": "date", "date_released": "date"}
_COORDINATES = re.compile(r"[-+]\d+\.\d+,? ?[-+]\d+\.\d+")  # As some drones put in the comment.
_COVERS = {"mjpeg": ("image/jpeg", ".jpg"), "png": ("image/png", ".png")}


def _text(value: str) -> str:
    """Tags that are not UTF-8 are most often Windows's Western text."""
    data = value.encode(errors="surrogateescape")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def tags(metadata: Mapping[str, str], names: tuple[str, ...] = _TAGS) -> dict[str, str]:
    found = {name.lower(): _text(value) for name, value in metadata.items()}
    found = {_ALIASES[name]: value for name, value in found.items() if name in _ALIASES} | found
    return {name: found[name] for name in names if found.get(name) and not _COORDINATES.search(found[name])}


def _chapters(source: Any, span: Span) -> list[dict]:
    chapters: list[dict] = []
    for old in source.chapters():
        start, end = (old[name] * ffmpeg.fraction(old["time_base"]) for name in ("start", "end"))
        if start < span.stop and (end > span.start or start >= span.start):
            start, end = (round(1000 * max(0, min(time, span.stop) - span.start)) for time in (start, end))
            times = {"start": start, "end": max(start, end), "time_base": Fraction(1, 1000)}
            chapters.append({"id": len(chapters) + 1, "metadata": tags(old["metadata"], ("title",)), **times})
    return chapters


def _cover(data: bytes, suffix: str) -> bytes:
    """A photo brings its location along, so one with such metadata is saved again."""
    if not re.search(rb"Exif\0\0|eXIf|adobe[.:]", data):
        return data
    return files.encode(files.decode(io.BytesIO(data), "The cover"), suffix)


def _add_covers(source: Any, container: Any) -> list[Any]:
    """Gives the packets to write. Covers come before a file's other packets."""
    packets, streams = [], [stream for stream in source.streams.video if ffmpeg.is_cover(stream)]
    for stream, packet in zip(streams, source.demux(streams) if streams else [], strict=False):
        if not (stream.codec_context and stream.codec_context.name in _COVERS and packet.size):
            continue
        mime, suffix = _COVERS[stream.codec_context.name]
        try:
            data = _cover(bytes(packet), suffix)
        except UserError:
            continue
        if container.format.name == "matroska":
            container.add_attachment(_text(stream.metadata.get("filename", f"cover{suffix}")), mime, data)
        elif container.format.name == "mp4":
            packet = ffmpeg.pyav().Packet(data)
            packet.stream = container.add_stream_from_template(stream, opaque=True)
            packet.stream.disposition, packet.pts, packet.dts = int(stream.disposition.value), 0, 0
            packets.append(packet)
    return packets


def add(source: Any, container: Any, span: Span) -> list[Any]:
    """Adds all that the container might hold, and gives the packets that go with it."""
    container.metadata.update(tags(source.metadata))
    container.set_chapters(_chapters(source, span))
    packets = _add_covers(source, container)
    for stream in source.streams.attachments if container.format.name == "matroska" else []:
        name, mime = stream.name or f"attachment{stream.index}", stream.mimetype or "application/octet-stream"
        container.add_attachment(_text(name), _text(mime), stream.data)
    return packets


def lost(source: Any, result: Any, span: Span) -> list[str]:
    """Names what a file that `add` was used on turned out not to hold."""

    def covers(container: Any) -> int:
        return sum(map(ffmpeg.is_cover, container.streams.video))

    names = [f"the {name} tag" for name in tags(source.metadata) if name not in tags(result.metadata)]
    names += ["the chapters"] * (len(result.chapters()) < len(_chapters(source, span)))
    names += ["the cover art"] * (covers(result) < covers(source))
    if not result.streams.attachments:
        names += [f"the attachment {_text(stream.name or '')}" for stream in source.streams.attachments]
    return names
