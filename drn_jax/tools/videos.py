"""Enlarges a video's frames, from where an earlier run stopped."""

import concurrent.futures
import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from drn_jax import progress
from drn_jax.inference.predictor import Predictor
from drn_jax.video.decoding import Frame
from drn_jax.video.pieces import Pieces
from drn_jax.video.reader import Reader


def _remaining(
    frames: Iterable[Frame], reader: Reader, pieces: Pieces, reached: Fraction | None
) -> Iterator[tuple[Frame, Any]]:
    """Those after `reached`, each with what an earlier run made of it, or else with the network's input."""
    for frame in frames:
        if reached is None or frame.time > reached:
            yield frame, pieces.recall(frame) or reader.rgb(frame)


def enlarge(predictor: Predictor, reader: Reader, pieces: Pieces, how: Mapping[str, Any]) -> None:
    """One frame is decoded and one encoded while the network works on the one between."""
    reached = pieces.reached
    if reached is not None:
        logging.getLogger(__name__).info("Resuming %s after %d frames.", reader.path, pieces.frames)
    total = max(1, round((min(reader.stop, reader.duration) - reader.start) * reader.rate))
    with (
        contextlib.closing(reader.frames(None if reached is None else float(reached))) as frames,
        concurrent.futures.ThreadPoolExecutor(1) as decoder,
        concurrent.futures.ThreadPoolExecutor(1) as encoder,
        progress.bar(None, reader.path.name, "frame", total=total, initial=pieces.frames) as bar,
    ):
        decoded = _remaining(frames, reader, pieces, reached)
        written, item = encoder.submit(lambda: None), next(decoded, None)
        while item is not None:
            (frame, new), following = item, decoder.submit(next, decoded, None)
            if isinstance(new, np.ndarray):  # A fixed white, or dark frames would be treated differently.
                new = predictor.upscale(new, one_size=True, **{**how, "white": np.iinfo(new.dtype).max})
            written.result()
            written, item = encoder.submit(pieces.add, frame, new), following.result()
            bar.total = max(bar.total, bar.n + 1) if item else bar.n + 1  # It was an estimate.
            bar.update()
        written.result()
