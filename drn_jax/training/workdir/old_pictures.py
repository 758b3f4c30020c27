"""Restates how a run of format 1 chose and read its pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict


def migrated(record: dict[str, Any], config: ConfigDict, unpaired: Sequence[np.ndarray]) -> dict[str, Any]:
    """The `pictures` and `inputs` of the record in today's format."""
    return {
        "pictures": record.get("pictures", {"held_out": record.get("held_out")}),
        "inputs": record["inputs"],
    }
