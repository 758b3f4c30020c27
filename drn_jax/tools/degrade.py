"""The `degrade` command: the benchmarks' LR pictures, as files for other tools."""

import contextlib
import os
import pathlib

import numpy as np
from etils import epath

from drn_jax import storage
from drn_jax.data import entries, layouts
from drn_jax.errors import UserError
from drn_jax.evaluation import sets
from drn_jax.imaging import catalogue, depth
from drn_jax.imaging.io import files
from drn_jax.tools import jobs, outputs


def _suffixes(path: pathlib.Path) -> tuple[str, ...]:
    with contextlib.suppress(UserError, OSError):  # The job names the fault.
        header = files.header(path)
        if sets.needs_tiff(np.empty((0, 0, header.bands), header.dtype)):
            return ".tif", ".tiff"
    return files.WRITABLE


def _planned(folder: str, output: str) -> list[outputs.Job]:
    """For the pictures that `eval` takes for HR. If one HR folder has them all, its name is left out."""
    root, out, naming = (
        epath.Path(folder).expanduser(),
        os.path.expanduser(output),
        outputs.Naming(files.SUFFIXES, _suffixes),
    )
    if storage.is_remote(folder) or not root.is_dir():
        return outputs.plan([folder], output, naming)
    inside = not storage.is_within(root, out)
    parts = layouts.parts(root, pairing=True, skip=lambda path: inside and storage.is_within(path, out))
    homes, hr = {part.home for part in parts}, {os.fspath(path) for part in parts for path in part.pictures}
    planned = outputs.plan([os.fspath(homes.pop() if len(homes) == 1 else root)], output, naming)
    if not (planned := [job for job in planned if os.fspath(job.source) in hr]):
        raise UserError(f"{folder} holds no pictures. Name a folder of {', '.join(files.WRITABLE)} files.")
    return planned


def degrade_folder(
    folder: str, scale: int, degradation: str, output: str, overwrite: bool, white: float | None = None
) -> None:
    """Writes exactly what `eval` gives a network, in each picture's own type and bands."""
    if scale < 2:
        raise UserError(f"--scale must be 2 or more, not {scale}.")
    catalogue.benchmark(degradation)
    planned = _planned(folder, output)

    def entry(job: outputs.Job) -> entries.Entry:
        return entries.from_file(epath.Path(job.source), job.source.name).stating(white)

    def measured(job: outputs.Job) -> tuple[np.dtype, float]:
        with contextlib.suppress(UserError, OSError):
            if files.header(job.source).dtype != np.uint8:
                return (pixels := entry(job).pixels()).dtype, depth.white(pixels, white)
        return np.dtype(np.uint8), 255

    whites = depth.of_set(entries.each(measured, planned, "Measuring"))

    def work(job: outputs.Job, path: pathlib.Path, stamp: str) -> None:
        lr = files.Picture(sets.pair(entry(job), scale, degradation, whites).lr)
        files.check_writable(lr, path.suffix, max(lr.colour.shape))
        path.write_bytes(files.encode(lr, path.suffix, stamp=stamp))

    def settings(job: outputs.Job) -> list:
        dtype = files.header(job.source).dtype
        return [scale, degradation, *([] if dtype == np.uint8 else [whites.get(dtype)])]

    jobs.run(planned, "degrade", settings, work, overwrite)
