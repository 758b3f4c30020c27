"""Prepares a TFDS set on local disk and then publishes it whole. TFDS cannot prepare in a bucket."""

import pathlib
import shutil
from collections.abc import Callable

import filelock
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core import DatasetBuilder

from drn_jax import storage

_LAST = "dataset_info.json"  # TFDS takes a folder that has it for a prepared set.


def downloads(builder: DatasetBuilder) -> pathlib.Path:
    """The local folder for the downloads of a set, and for preparing it."""
    home = builder.data_dir_root
    return (storage.cache_root() if storage.is_remote(home) else pathlib.Path(home)) / "downloads"


def _publish(staged: pathlib.Path, final: epath.Path) -> None:
    for path in sorted((p for p in staged.rglob("*") if p.is_file()), key=lambda path: path.name == _LAST):
        target = final / path.relative_to(staged).as_posix()
        if storage.is_remote(final):
            epath.Path(path).copy(target, overwrite=True)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target)


def prepared(build: Callable[[str | None], DatasetBuilder], data_dir: str | None) -> DatasetBuilder:
    """`build(data_dir)`, with its set ready to read."""
    if (builder := build(data_dir)).is_prepared():
        return builder
    # A folder that cannot be written to is found before any download.
    storage.write(probe := builder.data_path / ".writable", b"")
    probe.unlink(missing_ok=True)
    folder = downloads(builder)
    folder.mkdir(parents=True, exist_ok=True)
    stage = folder / f"{builder.name}.preparing"
    with filelock.FileLock(folder / f"{builder.name}.lock"):  # Runs that share the disk prepare it once.
        if not build(data_dir).is_prepared():
            shutil.rmtree(stage, ignore_errors=True)  # From a killed run.
            try:
                (local := build(str(stage))).download_and_prepare(
                    download_dir=folder,
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False),
                    file_format="array_record",
                )
                _publish(pathlib.Path(local.data_dir), builder.data_path)
            finally:
                shutil.rmtree(stage, ignore_errors=True)
    return build(data_dir)
