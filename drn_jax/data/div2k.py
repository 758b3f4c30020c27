"""A TFDS builder for DIV2K's HR pictures. The stock one needs TensorFlow, and fetches LR files too."""

import io
import logging
import pathlib
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import requests
import tensorflow_datasets as tfds
from etils import epath

from drn_jax.data import disk, download, staging
from drn_jax.data.download import Archive
from drn_jax.errors import UserError
from drn_jax.imaging.io import files

_log = logging.getLogger(__name__)
_HOME = "https://data.vision.ee.ethz.ch/cvl/DIV2K/"
ARCHIVES = {
    "train": Archive(
        f"{_HOME}DIV2K_train_HR.zip",
        3_530_603_713,
        "9d0b9c463f6e35b6c62cc6a930ee2224f670b34c1df841a57670f9acf0f6c335",
    ),
    "validation": Archive(
        f"{_HOME}DIV2K_valid_HR.zip",
        448_993_893,
        "20dd31fd84d777bc1cf5d6b7654a3f569c0aec74458ae094122ad1d0489900fc",
    ),
}
_PLACES = ("*.zip", "downloads/*.zip", "downloads/*/*.zip")  # Below a TFDS folder.
_COPIES = 2  # On disk beside the zip: TFDS's shuffle buckets and its records.


def _check_room(folder: pathlib.Path, needed: int) -> None:
    disk.check_room(folder, needed, "DIV2K", "--config.data.tfds_dir; for a bucket, with $DRN_JAX_CACHE")


def _zip(archive: Archive, home: epath.Path, folder: pathlib.Path) -> epath.Path:
    """The archive, under any name, from the TFDS folder `home` or the local `folder`, or else fetched."""
    _check_room(folder, _COPIES * archive.size)
    for root in dict.fromkeys([epath.Path(folder.parent), home]):
        for path in (path for pattern in _PLACES for path in root.glob(pattern)):
            if archive.is_at(path):
                _log.info("Preparing DIV2K from %s.", path)
                return path
    if (path := folder / archive.name).exists():
        raise UserError(f"{path} is damaged, or is not the file at {archive.url}. Remove it, or replace it.")
    _log.info("%s (DIV2K; for academic research) is a download of %.1f GB.", path, archive.size / 1e9)
    _check_room(folder, (_COPIES + 1) * archive.size - download.fetched(path))
    try:
        download.fetch(archive, path)
    except requests.RequestException as error:
        raise UserError(
            f"DIV2K could not be fetched from {archive.url} ({str(error).splitlines()[0]}). Run the same "
            f"command to go on, or put that file in {folder}. Or train on your own pictures with "
            "--config.data.train=FOLDER, or try --config=configs/demo.py, which needs no download."
        ) from None
    return epath.Path(path)


class Div2kHr(tfds.core.GeneratorBasedBuilder):
    """One config for each archive, so that either can be had without the other."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=name) for name in ARCHIVES]

    def __init__(self, home: epath.Path | None = None, **options: Any) -> None:
        """`home` is the TFDS folder that the set will be published in."""
        super().__init__(**options)
        self._home = home or epath.Path(self.data_dir_root)

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description="The HR pictures of DIV2K (Agustsson and Timofte, 2017), for academic research.",
            features=tfds.features.FeaturesDict({"name": np.str_, "hr": tfds.features.Image()}),
            homepage=_HOME,
            metadata=tfds.core.MetadataDict(),  # Each picture's size, so that listing reads no record.
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        split = self.builder_config.name
        path = _zip(ARCHIVES[split], self._home, pathlib.Path(dl_manager.download_dir))
        return {split: self._generate_examples(path)}

    def _generate_examples(self, path: epath.Path) -> Iterator[tuple[int, dict]]:
        self.info.metadata["pictures"] = []
        with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
            for key, name in enumerate(sorted(n for n in archive.namelist() if n.endswith(".png"))):
                data = archive.read(name)
                self.info.metadata["pictures"].append(
                    [name.rpartition("/")[2], files.size(io.BytesIO(data), name)]
                )
                yield key, {"name": name, "hr": data}


def prepared(split: str, data_dir: str | None) -> tfds.core.DatasetBuilder:
    """Downloads and prepares it if that has not been done."""
    if split not in ARCHIVES:
        raise UserError(f"DIV2K has no split {split!r}. Name tfds:div2k or tfds:div2k:validation.")
    home = epath.Path(data_dir or tfds.core.constants.get_default_data_dir()).expanduser()
    return staging.prepared(
        lambda folder: Div2kHr(home, config=split, data_dir=folder, file_format="array_record"), data_dir
    )
