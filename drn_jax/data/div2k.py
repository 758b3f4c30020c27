"""A TFDS builder for DIV2K's HR pictures. The stock one needs TensorFlow, and fetches LR files too."""

import io
import logging
import shutil
import urllib.request
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from drn_jax import storage
from drn_jax.errors import UserError
from drn_jax.imaging import files


class Archive(NamedTuple):
    url: str
    size: int
    sha256: str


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
_PATIENCE = 5  # Seconds for the server to answer. TFDS by itself would wait without end.
_COPIES = 3  # On disk at once: the zip, TFDS's shuffle buckets and its records.


class Div2kHr(tfds.core.GeneratorBasedBuilder):
    """One config for each archive, so that either can be had without the other."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=name) for name in ARCHIVES]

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
        url, size, sha256 = ARCHIVES[self.builder_config.name]
        known = tfds.download.checksums.UrlInfo(tfds.core.utils.Size(size), sha256, url.rpartition("/")[2])
        dl_manager._url_infos[url] = known  # TFDS has no public way but a file beside the source.
        return {self.builder_config.name: self._generate_examples(dl_manager.download(url))}

    def _generate_examples(self, path: epath.Path) -> Iterator[tuple[int, dict]]:
        self.info.metadata["pictures"] = []
        with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
            for key, name in enumerate(sorted(n for n in archive.namelist() if n.endswith(".png"))):
                data = archive.read(name)
                self.info.metadata["pictures"].append(
                    [name.rpartition("/")[2], files.size(io.BytesIO(data), name)]
                )
                yield key, {"name": name, "hr": data}


def prepared(split: str, data_dir: str | None) -> Div2kHr:
    """Downloads and prepares it if that has not been done."""
    if split not in ARCHIVES:
        raise UserError(f"DIV2K has no split {split!r}. Name tfds:div2k or tfds:div2k:validation.")
    builder = Div2kHr(config=split, data_dir=data_dir, file_format="array_record")
    if builder.is_prepared():
        return builder
    url, size, _ = ARCHIVES[split]
    home = epath.Path(builder.data_dir_root)
    needed = f"{_COPIES * size / 1e9:.1f} GB in {home}"
    logging.getLogger(__name__).info(
        "DIV2K (%s; for academic research) is a download of %.1f GB, and needs %s.", split, size / 1e9, needed
    )
    try:
        urllib.request.urlopen(url, timeout=_PATIENCE).close()
        home.mkdir(parents=True, exist_ok=True)
        if not storage.is_remote(home) and shutil.disk_usage(home).free < _COPIES * size:
            raise UserError(
                f"DIV2K needs {needed}. Make room, or name another disk with --config.data.tfds_dir."
            )
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except (
        OSError,
        tfds.download.DownloadError,
        tfds.download.download_manager.NonMatchingChecksumError,
    ) as error:
        raise UserError(
            f"DIV2K could not be fetched from {url} ({str(error).splitlines()[0]}). "
            "Train on your own pictures with --config.data.train=FOLDER, or try --config=configs/demo.py, "
            "which needs no download."
        ) from None
    return builder
