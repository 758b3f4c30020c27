"""Pictures from TensorFlow Datasets, read from ArrayRecord files without TensorFlow."""

import functools
import importlib.util
import io
import logging
import threading

import tensorflow_datasets as tfds

from drn_jax import storage
from drn_jax.data import div2k, staging
from drn_jax.data.entries import Entry, signature
from drn_jax.errors import UserError

# TFDS warns of a folder without metadata whenever a set is yet to be prepared.
logging.getLogger("absl").addFilter(lambda record: record.msg != "Variant folder %s has no %s")


def _prepared(name: str, data_dir: str | None) -> tfds.core.DatasetBuilder:
    try:
        builder = staging.prepared(
            lambda folder: tfds.builder(name, data_dir=folder, try_gcs=False), data_dir
        )
    except (
        tfds.core.DatasetNotFoundError,
        tfds.download.DownloadError,
        ImportError,
        OSError,
        ValueError,
    ) as error:
        if storage.is_full(error):
            raise
        raise UserError(
            f"TFDS could not prepare {name} ({str(error).strip().splitlines()[0]}). Check the name; "
            "some data sets need TensorFlow installed to be prepared. Or name a folder of pictures."
        ) from None
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise UserError(
            f"{builder.data_dir} is not in ArrayRecord format, the one that reads without TensorFlow. "
            "Name another --config.data.tfds_dir, to have it prepared there."
        )
    return builder


def entries(source: str, data_dir: str | None) -> list[Entry]:
    """From `NAME[/CONFIG][:VERSION][:SPLIT]`: the feature `hr` if there is one, or else `image`."""
    if not importlib.util.find_spec("array_record"):
        raise UserError(
            f"tfds:{source} needs the package array_record, which exists only for Linux and Apple silicon. "
            "Install it, or unpack the pictures and name their folder, as in "
            "--config.data.train=DIV2K_train_HR --config.data.eval=DIV2K_valid_HR."
        )
    name, colon, split = source.rpartition(":")
    if not colon or split[:1].isdigit():
        name, split = source, "train"
    builder = div2k.prepared(split, data_dir) if name == "div2k" else _prepared(name, data_dir)
    key = next((key for key in ("hr", "image") if key in builder.info.features), None)
    if key is None or split not in builder.info.splits:
        raise UserError(
            f"tfds:{source} needs a feature `hr` or `image` and a split `{split}`. It has the features "
            f"{', '.join(builder.info.features)} and the splits {', '.join(builder.info.splits)}."
        )
    records = builder.as_data_source(split, decoders={key: tfds.decode.SkipDecoding()})
    lock = threading.Lock()

    def open_record(index: int) -> io.BytesIO:
        try:
            with lock:
                return io.BytesIO(records[index][key])
        except RuntimeError as error:  # ArrayRecord's, for any cause.
            raise UserError(
                f"{builder.data_dir} cannot be read ({str(error).split(':')[0]}). If it is damaged, delete "
                "it, and it is prepared again."
            ) from None

    # The description is written anew whenever the set is.
    version = f"{builder.info.splits[split].num_bytes}-{signature(builder.data_path / 'dataset_info.json')}"
    listed = (
        builder.info.metadata["pictures"] if name == "div2k" else [(i, None) for i in range(len(records))]
    )
    return [
        Entry(
            name=str(label),
            place=f"{builder.data_dir}:{split}:{label}",
            version=version,
            open=functools.partial(open_record, index),
            known_size=size and tuple(size),
        )
        for index, (label, size) in enumerate(listed)
    ]
