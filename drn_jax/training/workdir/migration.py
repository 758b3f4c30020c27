"""Restates the record of an older format in today's. No other module knows how old runs differed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from drn_jax import config as config_lib
from drn_jax.imaging import catalogue
from drn_jax.training.workdir import old_pictures

# The digests of the weights that were shipped while runs had format 1.
_SHIPPED = {
    "d7c387823bf4b38f": "x8",
    "2b00d95d4356ce39": "x4-real",
    "6a2ba117a871d5f3": "x8-real",
    "8e83dbd983ec91c4": "x4-real",
    "5ca228f47714693b": "x8-real",
    "39f208996996e60a": "x4",
    "93fc0d4067c48b9a": "x8",
    "4cb542eb52f90f35": "x2-real",
    "9abb51ce5a4212af": "x4-real",
    "d072884cf0525e0f": "x8-real",
}


def from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """All but its `pictures`, which take the files to work out: see `with_pictures`."""
    record = dict(old)
    for name, default in config_lib.defaults().to_dict().items():  # A newer setting had its default then.
        if name == "model":
            record[name] = {"network": "drn", "dual": None, "channels": 3} | old[name]
        else:
            record[name] = (
                default | old.get(name, {}) if isinstance(default, dict) else old.get(name, default)
            )
    record["loss"] = {
        k: v for k, v in record["loss"].items() if k.endswith("_weight") or k in ("terms", "unpaired_dual")
    }
    record["data"]["degradation"] = catalogue.ALIASES.get(name := old["data"]["degradation"], name)
    record["optimizer"]["adam_layers"] = "/(squeeze|excite|reduce)/kernel$"  # In any network.

    # What the run never applied, whatever its config says.
    pinned = {} if "drawn_share" in old["adapt"] else {"adapt.drawn_share": 0.0}
    if record["optimizer"]["name"] == "adam":
        pinned["optimizer.weight_decay"] = record["optimizer"]["weight_decay"] = 0.0

    inputs, start = dict(old["inputs"]), {}
    if digest := inputs.pop("starting weights", None):
        start = {"digest": digest} | ({"name": _SHIPPED[digest]} if digest in _SHIPPED else {})
    revisions = old.get("revisions") or [{"version": "0.2.0 or older"}]
    return record | {"pinned": pinned, "inputs": inputs, "start": start, "revisions": revisions}


def with_pictures(
    record: dict[str, Any], config: ConfigDict, unpaired: Sequence[np.ndarray]
) -> dict[str, Any]:
    if record["format_version"] > 1:
        return record
    return record | old_pictures.migrated(record, config, unpaired)
