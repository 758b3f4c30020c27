"""Pictures that a run's record lists one by one, with how each is read, whatever today's rules say."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from etils import epath

from drn_jax.data import entries, sources
from drn_jax.data.entries import Entry
from drn_jax.errors import UserError

# A picture is a dict of:
#   source   its source's place among those that are named, so that they may move
#   path     from that folder, or its name in another kind of source
#   reading  fields of `Entry`
#   lr       by factor, the same for its LR files; "named" says that the path is from the source's LR folder
Row = dict[str, Any]


def pictures(
    rows: Sequence[Row], named: Sequence[str], named_lr: Sequence[str], scale: int, tfds_dir: str
) -> list[Entry]:
    @functools.cache
    def by_name(source: str) -> dict[str, Entry]:
        return {entry.name: entry for entry in sources.one(source, scale, tfds_dir)}

    def file(row: Row, index: int) -> Entry:
        source = "".join((named_lr if row.get("named") else named)[index : index + 1])
        if not source or (not sources.is_folder(source) and row["path"] not in by_name(source)):
            raise UserError(f"The run read {row['path']}, which is not among these sources. Name its own.")
        if sources.is_folder(source):
            path = epath.Path(source).expanduser()
            for name in row["path"].split("/"):
                path = path.parent if name == ".." else path / name
            entry = entries.from_file(path, row["path"])
        else:
            entry = by_name(source)[row["path"]]
        shrunk = {int(factor): file(lr, index) for factor, lr in row.get("lr", {}).items()}
        return dataclasses.replace(entry, shrunk=shrunk, trusted=True, **row["reading"])

    return entries.each(lambda row: file(row, row["source"]), rows, "Listing", threads=1)
