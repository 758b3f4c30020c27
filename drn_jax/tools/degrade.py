"""The `degrade` command: the benchmarks' LR pictures, as files for other tools."""

import os
import pathlib

from drn_jax.data import sources
from drn_jax.errors import UserError
from drn_jax.imaging import degradations, resize
from drn_jax.imaging.io import files
from drn_jax.tools import jobs, outputs


def degrade_folder(folder: str, scale: int, degradation: str, output: str, overwrite: bool) -> None:
    """Writes 8-bit RGB, exactly what `eval` gives a network."""
    if scale < 2:
        raise UserError(f"--scale must be 2 or more, not {scale}.")

    def work(job: outputs.Job, path: pathlib.Path, stamp: str) -> None:
        hr = resize.crop_to_multiple(files.read(job.source).rgb(), scale)
        if not hr.size:
            raise UserError(f"{job.source} is smaller than {scale}×{scale}. Leave it out.")
        lr = files.Picture(degradations.BENCHMARK[degradation](hr, scale))
        path.write_bytes(files.encode(lr, path.suffix, stamp=stamp))

    # In the official layout, what lies beside the HR folder is not HR.
    hr = [os.fspath(path) for path in pathlib.Path(folder).glob("*HR") if sources.is_hr_folder(path)]
    planned = outputs.plan(hr or [folder], output, outputs.Naming(files.SUFFIXES, lambda _: files.WRITABLE))
    jobs.run(planned, "degrade", lambda _: [scale, degradation], work, overwrite)
