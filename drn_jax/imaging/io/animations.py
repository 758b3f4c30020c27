"""Animated GIF and WebP: whole frames in, and out again with their times."""

import dataclasses
import pathlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyvips

from drn_jax.errors import UserError
from drn_jax.imaging.io import credits, formats, tags
from drn_jax.imaging.io.picture import Picture, field, to_vips

SUFFIXES = (".gif", ".webp")


@dataclasses.dataclass(frozen=True)
class Animation:
    frames: Iterable[Picture]  # Each as it is shown, not as a change to the one before.
    delays: list[int]  # Milliseconds.
    plays: int  # 0 is for ever.
    profile: bytes | None
    credits: credits.Credits


def read(path: pathlib.Path) -> Animation:
    with formats.explained(path):
        image = pyvips.Image.new_from_buffer(path.read_bytes(), "", n=-1, fail_on="truncated")
        pixels = image.numpy().reshape(-1, image.get_page_height(), image.width, image.bands)
    frames: Iterator[Picture] = map(Picture.split, pixels)
    named = credits.read(field(image, "xmp-data"), tags.exif_tags(field(image, "exif-data")))
    profile = field(image, "icc-profile-data")
    return Animation(frames, image.get("delay"), field(image, "loop", 0), profile, named)


def check_writable(suffix: str, side: int) -> None:
    if side > (65535 if suffix.lower() == ".gif" else 16383):
        raise UserError(f"A {suffix} file cannot hold a side of {side} pixels. Give a smaller --scale.")


def encode(animation: Animation, suffix: str, quality: int | None, stamp: str) -> bytes:
    frames = [
        to_vips(frame.colour if frame.alpha is None else np.dstack([frame.colour, frame.alpha]))
        for frame in animation.frames
    ]
    image = pyvips.Image.arrayjoin(frames, across=1)
    image, keep = tags.attach(image, animation.profile, "", animation.credits, stamp)
    image.set_type(pyvips.GValue.gint_type, "page-height", frames[0].height)
    image.set_type(pyvips.GValue.array_int_type, "delay", animation.delays)
    image.set_type(pyvips.GValue.gint_type, "loop", animation.plays)
    if suffix.lower() == ".webp":
        return image.webpsave_buffer(keep=keep, **({"Q": quality} if quality else {"lossless": True}))
    data = image.gifsave_buffer(keep_duplicate_frames=True)
    comment = b"\x21\xfe" + bytes([len(stamp)]) + stamp.encode() + b"\0"
    return data[:-1] + comment + data[-1:]
