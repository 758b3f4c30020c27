"""Pictures from TensorFlow Datasets, read from ArrayRecord files without TensorFlow."""

import functools
import io
import logging
import threading

import tensorflow_datasets as tfds

from drn_jax.data import div2k
from drn_jax.data.sources import Entry
from drn_jax.errors import UserError

# TFDS warns of a folder without metadata whenever a set is yet to be prepared.
logging.getLogger("absl").addFilter(lambda record: record.msg != "Variant folder %s has no %s")


def _prepared(name: str, data_dir: str | None) -> tfds.core.DatasetBuilder:
    try:
        builder = tfds.builder(name, data_dir=data_dir, try_gcs=False)
        if not builder.is_prepared():
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config, file_format="array_record")
    except (
        tfds.core.DatasetNotFoundError,
        tfds.download.DownloadError,
        ImportError,
        OSError,
        ValueError,
    ) as error:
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
        with lock:
            return io.BytesIO(records[index][key])

    listed = (
        builder.info.metadata["pictures"] if name == "div2k" else [(i, None) for i in range(len(records))]
    )
    return [
        Entry(
            name=str(label),
            place=f"{builder.data_dir}:{split}:{label}",
            version=str(builder.info.splits[split].num_bytes),
            open=functools.partial(open_record, index),
            known_size=size and tuple(size),
        )
        for index, (label, size) in enumerate(listed)
    ]
