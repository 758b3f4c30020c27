"""The `upscale` command: picture files and videos through the predictor."""

import concurrent.futures
import contextlib
import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction

import psutil

from drn_jax import progress
from drn_jax.errors import UserError
from drn_jax.imaging import files, outputs, video, video_writer
from drn_jax.inference import pictures
from drn_jax.inference.predictor import Predictor

MAX_VIDEO_SIDE = 16384  # H.264's.


@dataclasses.dataclass(frozen=True)
class Options:
    height: int | None = None
    self_ensemble: bool = False
    start: float = 0.0
    duration: float | None = None
    crf: int = 18

    def __post_init__(self) -> None:
        for name, fine, wanted in (
            ("height", self.height is None or 0 < self.height <= 200_000, "from 1 to 200000"),
            ("start", 0 <= self.start < math.inf, "0 or more"),
            ("duration", self.duration is None or self.duration > 0, "above 0"),
            ("crf", 0 <= self.crf <= 51, "from 0 to 51"),
        ):
            if not fine:
                raise UserError(f"--{name} must be {wanted}, not {getattr(self, name)}.")

    def size(self, height: int, width: int, scale: int, multiple: int = 1) -> tuple[int, int]:
        """The result's height and width."""
        if self.height is None:
            return height * scale, width * scale
        return self.height, max(1, round(width * self.height / height / multiple)) * multiple


def _picture(predictor: Predictor, job: outputs.Job, options: Options) -> None:
    with job.source.open("rb") as stream:
        height, width = files.size(stream, job.source)
    size = options.size(height, width, predictor.scale)
    pixels = max(height * width * predictor.scale**2, math.prod(size))
    needed = pixels * (30 if options.self_ensemble else 6)  # The result, and its file or its sums.
    if needed > psutil.virtual_memory().total:
        raise UserError(
            f"{job.source} would have {pixels / 1e6:.0f} megapixels, which need {needed / 2**30:.0f} GiB: "
            "more memory than this machine has. Cut it into parts."
        )
    picture = files.read(job.source)
    files.check_writable(picture, job.target.suffix, max(size))
    files.write(job.target, pictures.enlarge(predictor, picture, size, options.self_ensemble))


def _video(predictor: Predictor, job: outputs.Job, options: Options) -> None:
    reader = video.Reader(job.source)
    height, width = reader.size
    size = options.size(height, width, predictor.scale, multiple=2)
    if reader.rotation % 180:  # --height is of the picture as it is shown.
        size = options.size(width, height, predictor.scale, multiple=2)[::-1]
    if max(size) > MAX_VIDEO_SIDE:
        raise UserError(
            f"{job.source} would be {size[1]}×{size[0]}, more than video can hold. Give a smaller --height."
        )
    stop = options.start + (options.duration or math.inf)
    seconds = min(stop, reader.duration or math.inf) - options.start

    with contextlib.ExitStack() as stack:
        frames = stack.enter_context(contextlib.closing(reader.frames(options.start, stop)))
        # One frame is decoded and one encoded while the network works on the one between.
        decoder = stack.enter_context(concurrent.futures.ThreadPoolExecutor(1))
        decoded = ((frame, reader.rgb(frame)) for frame in frames)
        if (item := next(decoded, None)) is None:
            raise UserError(f"{job.source} has no frames in that span. Check --start and --duration.")
        start = item[0].time if options.start else Fraction(0)
        write = stack.enter_context(
            video_writer.writing(job.target, reader, size, options.crf, start, stop - start)
        )
        encoder = stack.enter_context(concurrent.futures.ThreadPoolExecutor(1))
        total = round(seconds * reader.rate) if seconds < math.inf else reader.count()
        bar = stack.enter_context(progress.bar(None, job.source.name, "frame", total=total))
        written = encoder.submit(lambda: None)
        while item is not None:
            (frame, lr), following = item, decoder.submit(next, decoded, None)
            sr = predictor.upscale(lr, options.self_ensemble, one_size=True)
            written.result()
            written, item = encoder.submit(write, sr, frame), following.result()
            bar.total = max(bar.total, bar.n + 1) if item else bar.n + 1  # It was an estimate.
            bar.update()
        written.result()


def upscale(
    predictor: Predictor, inputs: Sequence[str], output: str | None, options: Options, overwrite: bool
) -> None:
    def work(job: outputs.Job) -> None:
        (_video if video.is_video(job.source) else _picture)(predictor, job, options)

    outputs.run(
        outputs.plan(inputs, output, f"_x{predictor.scale}", files.SUFFIXES + video.SUFFIXES), work, overwrite
    )
