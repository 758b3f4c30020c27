"""Progress bars that do not flood a log file."""

import math
import sys
from collections.abc import Iterable
from typing import Any

import tqdm


def bar(items: Iterable | None, label: str, unit: str, **options: Any) -> tqdm.tqdm:
    """Redrawn every second on a terminal, and otherwise twice a minute. `options` are tqdm's."""
    seconds = 1 if sys.stderr.isatty() else 30
    return tqdm.tqdm(items, label, unit=unit, mininterval=seconds, maxinterval=math.inf, **options)
