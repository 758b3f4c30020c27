"""Progress bars that do not flood a log file."""

import math
import sys
import threading
from collections.abc import Iterable
from typing import Any

import tqdm


class Bar(tqdm.tqdm):
    """Without tqdm's lock among processes, for which Python starts a helper that warns after a kill."""


Bar.set_lock(threading.RLock())


def bar(items: Iterable | None, label: str, unit: str, **options: Any) -> tqdm.tqdm:
    """Redrawn every second on a terminal, and otherwise twice a minute. `options` are tqdm's."""
    seconds = 1 if sys.stderr.isatty() else 30
    return Bar(items, label, unit=unit, mininterval=seconds, maxinterval=math.inf, **options)
