"""The `upscale` command: picture files, animations and videos through the predictor."""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import pathlib
from collections.abc import Sequence
from typing import Any

import psutil

from drn_jax import progress, runtime, video
from drn_jax.errors import UserError
from drn_jax.imaging.io import animations, credits, files, formats
from drn_jax.inference.predictor import Predictor
from drn_jax.tools import jobs, outputs, stills, videos
from drn_jax.video.writer import Writer

_log = logging.getLogger(__name__)
MAX_VIDEO_SIDE = 16384  # H.264's.
_VIDEO_ONLY = ["start", "duration", "crf", "deinterlace"]
_SMALL = 1 / 8  # Of the memory at hand. A picture that needs less may be held beside its neighbours.


@dataclasses.dataclass(frozen=True)
class Options:
    scale: float
    height: int | None = None
    width: int | None = None
    white: float | None = None
    denoise: float = 1.0
    self_ensemble: bool = False
    quality: int | None = None
    start: float = 0.0
    duration: float | None = None
    crf: int = 18
    deinterlace: str = "auto"

    def __post_init__(self) -> None:
        for name, fine, wanted in (
            ("height", self.height is None or 0 < self.height <= 200_000, "from 1 to 200000"),
            ("width", self.width is None or 0 < self.width <= 200_000, "from 1 to 200000"),
            ("white", self.white is None or 0 < self.white < math.inf, "above 0"),
            ("denoise", 0 <= self.denoise <= 1, "from 0 to 1"),
            ("quality", self.quality is None or 0 < self.quality <= 100, "from 1 to 100"),
            ("start", 0 <= self.start < math.inf, "0 or more"),
            ("duration", self.duration is None or self.duration > 0, "above 0"),
            ("crf", 0 <= self.crf <= 51, "from 0 to 51"),
        ):
            if not fine:
                raise UserError(f"--{name} must be {wanted}, not {getattr(self, name)}.")

    def size(self, height: int, width: int, multiple: int = 1, aspect: float = 1) -> tuple[int, int]:
        """The result's height and width. Only a side that was asked for may be no multiple.

        `aspect` is a pixel's width over its height: the box is one on the screen.
        """
        box = (self.height, self.width and max(1, round(self.width / aspect)))
        scales = [
            limit / side if limit else math.inf for limit, side in zip(box, (height, width), strict=True)
        ]
        scale = min(scales) if any(box) else self.scale
        rows, columns = (
            limit
            if limit and own == scale and exact
            else min(max(1, int(side * scale / multiple + 0.5)) * multiple, _within(limit, multiple))
            for side, limit, own, exact in zip((height, width), box, scales, (True, aspect == 1), strict=True)
        )
        return int(rows), int(columns)

    @property
    def for_colours(self) -> dict[str, Any]:
        """The keywords of `Predictor.upscale`."""
        return {"self_ensemble": self.self_ensemble, "white": self.white, "denoise": self.denoise}

    def used_by(self, target: pathlib.Path) -> dict[str, object]:
        """The options that an output of this kind depends on."""
        unused = ["white"] if video.is_video(target) else [*_VIDEO_ONLY]
        unused += ["quality"] * (not files.has_quality(target.suffix))
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in unused}


def _within(limit: int | None, multiple: int) -> float:
    return (limit // multiple * multiple or limit) if limit else math.inf


def _needs_tiff(source: pathlib.Path, header: formats.Header) -> bool:
    if header.bands == 4 and header.dtype.kind != "f":
        with contextlib.suppress(Exception):  # Its turn will come to fail.
            return stills.without_padding(files.read(source)).multiband
    return header.dtype.kind == "f" or header.bands not in (1, 3)


def _suffixes(source: pathlib.Path, wanted: str | None) -> list[str]:
    """Those that the result may have. The first is the one wanted, or else one that loses nothing."""
    suffix, header, is_video = source.suffix.lower(), None, video.is_video(source)
    if not is_video and os.path.isfile(source):
        with contextlib.suppress(Exception):  # Its turn will come to fail.
            header = files.header(source)
        with contextlib.suppress(Exception):
            is_video = not header and suffix not in outputs.PICTURES and video.holds_video(source)
    if is_video:
        known, usual = video.WRITABLE, suffix if suffix in (".mkv", ".mov") else ".mp4"
    elif header and header.animated:
        known, usual = animations.SUFFIXES, ".gif" if suffix == ".gif" else ".webp"
    else:
        known, usual = files.WRITABLE, ".tif" if header and _needs_tiff(source, header) else ".png"
    return sorted(known, key=lambda one: (one != wanted, one != usual))


def _memory_at_hand() -> int:
    process, limit = psutil.Process(), runtime.host_memory()
    by_address = hasattr(psutil, "RLIMIT_AS") and limit == process.rlimit(psutil.RLIMIT_AS)[0]
    return max(0, limit - (process.memory_info().vms if by_address else process.memory_info().rss))


def _check_memory(source: pathlib.Path, pixels: int, needed: float) -> None:
    if needed > (at_hand := _memory_at_hand()):
        raise UserError(
            f"{source} would have {pixels / 1e6:.0f} megapixels, which need {needed / 2**30:.1f} GiB of "
            f"memory, and {at_hand / 2**30:.1f} GiB is at hand. Cut it into parts, or give a smaller --scale."
        )


def _memory_for(predictor: Predictor, header: formats.Header, options: Options) -> tuple[int, float]:
    """A picture's most pixels on the way, and the bytes that they need."""
    made = header.height * header.width * predictor.scale**2
    kept = math.prod(options.size(header.height, header.width))
    # The network's result and any sums for it, beside another where alpha hides colours or bands go one by
    # one. Then what is kept of each frame, and the file, held twice.
    twice = header.alpha or header.bands not in (1, 3)
    working = made * (header.dtype.itemsize * (1 + twice) + 8 * options.self_ensemble)
    held = kept * header.dtype.itemsize * (header.frames if header.animated else 1) * (1.5 + (made != kept))
    return max(made, kept), header.channels * (working + held)


def _size(predictor: Predictor, source: pathlib.Path, options: Options) -> tuple[int, int]:
    """A picture's new size, if there is the memory for it."""
    header = files.header(source)
    _check_memory(source, *_memory_for(predictor, header, options))
    return options.size(header.height, header.width)


def _without_coordinates(named: credits.Credits, source: pathlib.Path) -> credits.Credits:
    placed = {name: "" for name, text in named._asdict().items() if credits.has_coordinates(text)}
    if placed:
        _log.warning("%s: leaving out the %s, for the coordinates there.", source, " and ".join(placed))
    return named._replace(**placed)


def _picture(predictor: Predictor, job: outputs.Job, options: Options) -> jobs.Compute:
    """Reads it."""
    size, picture = _size(predictor, job.source, options), stills.without_padding(files.read(job.source))
    files.check_writable(picture, job.target.suffix, max(size))

    def compute() -> jobs.Work:
        result = stills.enlarge(predictor, picture, size, options.for_colours)

        def write(_: outputs.Job, path: pathlib.Path, stamp: str) -> None:
            clean = dataclasses.replace(result, credits=_without_coordinates(result.credits, job.source))
            path.write_bytes(files.encode(clean, path.suffix, options.quality, stamp))

        return write

    return compute


def _animation(
    predictor: Predictor, source: pathlib.Path, path: pathlib.Path, options: Options, stamp: str
) -> None:
    size = _size(predictor, source, options)
    animations.check_writable(path.suffix, max(size))
    animation = animations.read(source)
    frames = (
        stills.enlarge(predictor, frame, size, options.for_colours, keep_hidden=False)
        for frame in progress.bar(
            animation.frames, source.name, "frame", total=len(animation.delays), delay=3
        )
    )
    named = _without_coordinates(animation.credits, source)
    animation = dataclasses.replace(animation, frames=frames, credits=named)
    path.write_bytes(animations.encode(animation, path.suffix, options.quality, stamp))


def _video(
    predictor: Predictor, source: pathlib.Path, path: pathlib.Path, options: Options, stamp: str
) -> None:
    stop = options.start + (options.duration or math.inf)
    reader = video.Reader(source, options.start, stop, options.deinterlace)
    (height, width), aspect = reader.look.size, float(reader.look.aspect)
    size = options.size(height, width, 2, aspect)
    if reader.first.decoded.rotation % 180:  # --height and --width are of the picture as it is shown.
        size = options.size(width, height, 2, 1 / aspect)[::-1]
    if max(size) > MAX_VIDEO_SIDE:
        raise UserError(
            f"{source} would be {size[1]}×{size[0]}, more than video can hold. Give a smaller --height."
        )
    made = height * width * predictor.scale**2  # The encoder holds dozens of frames.
    _check_memory(source, made, made * (12 + 24 * options.self_ensemble) + 64 * math.prod(size))
    writer = Writer(path, reader, size, options.crf, stamp)
    videos.enlarge(predictor, reader, writer.pieces, options.for_colours)
    writer.finish()


def upscale(
    predictor: Predictor,
    identity: object,
    inputs: Sequence[str],
    output: str | None,
    format: str | None,
    options: Options,
    overwrite: bool,
) -> None:
    """`identity` tells this predictor from others, as JSON values. `format` is a suffix without its dot."""
    wanted = format and f".{format}"
    suffixes = functools.partial(_suffixes, wanted=wanted)
    naming = outputs.Naming(outputs.PICTURES + video.SUFFIXES, suffixes, f"_x{options.scale:g}")
    planned = outputs.plan(inputs, output, naming)
    if given := {files.kind(job.target.suffix) for job in planned if os.path.isfile(job.source)}:
        if wanted and files.kind(wanted) not in given:
            raise UserError(
                f"--format={format} fits none of the outputs ({', '.join(sorted(given))}). Leave it out."
            )
        if options.quality and not any(map(files.has_quality, given)):
            raise UserError("--quality is for JPEG and WebP. Give --format=jpg with it, or for video --crf.")
        if options.white and given <= set(video.WRITABLE):
            raise UserError("--white is for pictures: a video states its own range. Leave it out.")

    def work(job: outputs.Job, path: pathlib.Path, stamp: str) -> None:
        if video.is_video(path):
            _video(predictor, job.source, path, options, stamp)
        elif files.header(job.source).animated:
            _animation(predictor, job.source, path, options, stamp)
        else:
            _picture(predictor, job, options)()(job, path, stamp)

    def read_ahead(job: outputs.Job) -> jobs.Compute | None:
        if video.is_video(job.target) or (header := files.header(job.source)).animated:
            return None
        small = _memory_for(predictor, header, options)[1] < _SMALL * _memory_at_hand()
        return _picture(predictor, job, options) if small else None

    jobs.run(
        planned, "upscale", lambda job: [identity, options.used_by(job.target)], work, overwrite, read_ahead
    )
