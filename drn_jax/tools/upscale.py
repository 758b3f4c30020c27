"""The `upscale` command: picture files, animations and videos through the predictor."""

import contextlib
import dataclasses
import functools
import math
import os
import pathlib
from collections.abc import Sequence

import psutil

from drn_jax import progress, runtime, video
from drn_jax.errors import UserError
from drn_jax.imaging.io import animations, files, formats
from drn_jax.inference.predictor import Predictor
from drn_jax.tools import jobs, outputs, stills, videos
from drn_jax.video.writer import Writer

MAX_VIDEO_SIDE = 16384  # H.264's.
_VIDEO_ONLY = ["start", "duration", "crf", "deinterlace"]


@dataclasses.dataclass(frozen=True)
class Options:
    scale: float
    height: int | None = None
    self_ensemble: bool = False
    quality: int | None = None
    start: float = 0.0
    duration: float | None = None
    crf: int = 18
    deinterlace: str = "auto"

    def __post_init__(self) -> None:
        for name, fine, wanted in (
            ("height", self.height is None or 0 < self.height <= 200_000, "from 1 to 200000"),
            ("quality", self.quality is None or 0 < self.quality <= 100, "from 1 to 100"),
            ("start", 0 <= self.start < math.inf, "0 or more"),
            ("duration", self.duration is None or self.duration > 0, "above 0"),
            ("crf", 0 <= self.crf <= 51, "from 0 to 51"),
        ):
            if not fine:
                raise UserError(f"--{name} must be {wanted}, not {getattr(self, name)}.")

    def size(self, height: int, width: int, multiple: int = 1) -> tuple[int, int]:
        """The result's height and width. Only a `height` that was asked for may be no multiple."""
        scale = self.height / height if self.height else self.scale
        rows, columns = (max(1, int(side * scale / multiple + 0.5)) * multiple for side in (height, width))
        return self.height or rows, columns

    def that_shape(self, target: pathlib.Path) -> dict[str, object]:
        """Those that an output of this kind depends on."""
        unused = _VIDEO_ONLY * (not video.is_video(target)) + ["quality"] * (
            not files.has_quality(target.suffix)
        )
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in unused}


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


def _check_memory(source: pathlib.Path, pixels: int, needed: float) -> None:
    process, limit = psutil.Process(), runtime.host_memory()
    by_address = hasattr(psutil, "RLIMIT_AS") and limit == process.rlimit(psutil.RLIMIT_AS)[0]
    at_hand = max(0, limit - (process.memory_info().vms if by_address else process.memory_info().rss))
    if needed > at_hand:
        raise UserError(
            f"{source} would have {pixels / 1e6:.0f} megapixels, which need {needed / 2**30:.1f} GiB of "
            f"memory, and {at_hand / 2**30:.1f} GiB is at hand. Cut it into parts, or give a smaller --scale."
        )


def _size(
    predictor: Predictor, source: pathlib.Path, header: formats.Header, options: Options
) -> tuple[int, int]:
    """A picture's new size, if there is the memory for it."""
    size = options.size(header.height, header.width)
    made, kept = header.height * header.width * predictor.scale**2, math.prod(size)
    # The network's result and any sums for it; then what is kept of each frame, and the file, held twice.
    working = made * (header.dtype.itemsize + 8 * options.self_ensemble)
    held = kept * header.dtype.itemsize * (header.frames if header.animated else 1) * (1.5 + (made != kept))
    _check_memory(source, max(made, kept), header.channels * (working + held))
    return size


def _picture(
    predictor: Predictor, source: pathlib.Path, path: pathlib.Path, options: Options, stamp: str
) -> None:
    header = files.header(source)
    size = _size(predictor, source, header, options)
    enlarge = functools.partial(stills.enlarge, predictor, size=size, self_ensemble=options.self_ensemble)
    if header.animated:
        animations.check_writable(path.suffix, max(size))
        animation = animations.read(source)
        frames = progress.bar(animation.frames, source.name, "frame", total=header.frames, delay=3)
        animation = dataclasses.replace(animation, frames=map(enlarge, frames))
        path.write_bytes(animations.encode(animation, path.suffix, options.quality, stamp))
    else:
        picture = stills.without_padding(files.read(source))
        files.check_writable(picture, path.suffix, max(size))
        path.write_bytes(files.encode(enlarge(picture), path.suffix, options.quality, stamp))


def _video(
    predictor: Predictor, source: pathlib.Path, path: pathlib.Path, options: Options, stamp: str
) -> None:
    stop = options.start + (options.duration or math.inf)
    reader = video.Reader(source, options.start, stop, options.deinterlace)
    height, width = reader.canvas.size
    size = options.size(height, width, multiple=2)
    if reader.first.decoded.rotation % 180:  # --height is of the picture as it is shown.
        size = options.size(width, height, multiple=2)[::-1]
    if max(size) > MAX_VIDEO_SIDE:
        raise UserError(
            f"{source} would be {size[1]}×{size[0]}, more than video can hold. Give a smaller --height."
        )
    made = height * width * predictor.scale**2  # The encoder holds dozens of frames.
    _check_memory(source, made, made * (12 + 24 * options.self_ensemble) + 64 * math.prod(size))
    writer = Writer(path, reader, size, options.crf, stamp)
    videos.enlarge(predictor, reader, writer.pieces, options.self_ensemble)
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

    def work(job: outputs.Job, path: pathlib.Path, stamp: str) -> None:
        (_video if video.is_video(path) else _picture)(predictor, job.source, path, options, stamp)

    jobs.run(planned, "upscale", lambda job: [identity, options.that_shape(job.target)], work, overwrite)
