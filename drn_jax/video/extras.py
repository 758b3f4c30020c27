"""Carries over what a video has beside its streams: tags, chapters, fonts and cover art."""

import io
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from drn_jax.errors import UserError
from drn_jax.imaging.io import credits, files
from drn_jax.video import ffmpeg
from drn_jax.video.tracks import Span

# Only tags that are known to be harmless: every maker has its own name for a location, or uses the comment.
_TAGS = (
    *("title", "date", "creation_time", "artist", "album", "album_artist", "composer", "genre"),
    *("description", "synopsis", "copyright", "show", "episode_id"),
)
_PLUMBING = ("major_brand", "minor_version", "compatible_brands", "encoder", "software", "duration")
_FONTS = (".ttf", ".otf", ".ttc", ".otc", ".woff", ".woff2")
_ALIASES = {"com.apple.quicktime.creationdate": "date", "date_recorded": "date", "date_released": "date"}
_COVERS = {"mjpeg": ("image/jpeg", ".jpg"), "png": ("image/png", ".png")}


def _text(value: str) -> str:
    return credits.decoded(value.encode(errors="surrogateescape"))


def tags(metadata: Mapping[str, str], names: tuple[str, ...] = _TAGS) -> dict[str, str]:
    found = {name.lower(): _text(value) for name, value in metadata.items()}
    found = {_ALIASES[name]: value for name, value in found.items() if name in _ALIASES} | found
    return {
        name: found[name] for name in names if found.get(name) and not credits.has_coordinates(found[name])
    }


def _chapters(source: Any, span: Span) -> list[dict]:
    chapters: list[dict] = []
    for old in source.chapters():
        start, end = (old[name] * ffmpeg.fraction(old["time_base"]) for name in ("start", "end"))
        if start < span.stop and (end > span.start or start >= span.start):
            start, end = (round(1000 * max(0, min(time, span.stop) - span.start)) for time in (start, end))
            times = {"start": start, "end": max(start, end), "time_base": Fraction(1, 1000)}
            chapters.append({"id": len(chapters) + 1, "metadata": tags(old["metadata"], ("title",)), **times})
    return chapters


def _fonts(source: Any) -> list[Any]:
    return [one for one in source.streams.attachments if (one.name or "").lower().endswith(_FONTS)]


def _add_covers(source: Any, container: Any) -> list[Any]:
    """Gives the packets to write. Covers come before a file's other packets."""
    packets, streams = [], [stream for stream in source.streams.video if ffmpeg.is_cover(stream)]
    for stream, packet in zip(streams, source.demux(streams) if streams else [], strict=False):
        if not (stream.codec_context and stream.codec_context.name in _COVERS and packet.size):
            continue
        mime, suffix = _COVERS[stream.codec_context.name]
        try:  # Its pixels alone: a photo brings its location along.
            old = files.decode(io.BytesIO(bytes(packet)), "The cover")
            data = files.encode(files.Picture(old.colour, old.alpha, old.profile), suffix)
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
    for font in _fonts(source) if container.format.name == "matroska" else []:
        container.add_attachment(_text(font.name), _text(font.mimetype or "font/sfnt"), font.data)
    return packets


def lost(source: Any, result: Any, span: Span) -> list[str]:
    """Names what a file that `add` was used on turned out not to hold."""

    def covers(container: Any) -> int:
        return sum(map(ffmpeg.is_cover, container.streams.video))

    names = [f"the {name} tag" for name in tags(source.metadata) if name not in tags(result.metadata)]
    names += ["the chapters"] * (len(result.chapters()) < len(_chapters(source, span)))
    names += ["the cover art"] * (covers(result) < covers(source))
    if not result.streams.attachments:
        names += [f"the attachment {_text(font.name)}" for font in _fonts(source)]
    return names


def withheld(source: Any) -> list[str]:
    """Names what `add` leaves out of any container, since it might tell where the video was taken."""
    known = (*tags(source.metadata), *_PLUMBING, *_ALIASES)
    names = [
        f"the {_text(name)} tag"
        for name, text in source.metadata.items()
        if text and name.lower() not in known
    ]
    others = [one for one in source.streams.attachments if one not in _fonts(source)]
    return names + [f"the attachment {_text(one.name or '')}" for one in others]
