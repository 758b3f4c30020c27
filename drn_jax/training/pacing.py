"""Keeps saving and validating from taking a run's time, however fast its steps are."""

import concurrent.futures
import contextlib
import math
import time
from collections.abc import Callable, Iterator

_FREE_SECONDS = 1.0  # A short run is not worth leaving anything out of.


class Budget:
    """The time that one kind of pause may take: a `share` of all that has passed.

    The first pause is not counted, since it compiles.
    """

    def __init__(self, share: float, clock: Callable[[], float] = time.perf_counter) -> None:
        self._share, self._clock, self._start = share, clock, clock()
        self._spent, self._last = 0.0, math.nan

    @property
    def spare(self) -> float:
        """The seconds that would be left after another pause like the last. Below 0, it must wait."""
        allowed = max(_FREE_SECONDS, self._share * (self._clock() - self._start))
        return allowed - self._spent - (0 if math.isnan(self._last) else self._last)

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        start = self._clock()
        yield
        self._last = 0 if math.isnan(self._last) else self._clock() - start
        self._spent += self._last


class Background:
    """Writes files on another thread, in order. An error there is raised here, at the next call."""

    def __init__(self) -> None:
        self._pool = concurrent.futures.ThreadPoolExecutor(1)
        self._pending: list[concurrent.futures.Future] = []

    def submit(self, work: Callable[[], None]) -> None:
        earlier = self._pending[-1:]

        def after_the_earlier() -> None:
            for future in earlier:
                future.result()
            earlier.clear()
            work()

        self._pending.append(self._pool.submit(after_the_earlier))

    def is_idle(self, patience: float | None = 0) -> bool:
        """Whether all is written, after waiting so many seconds for that. None waits to the end."""
        if patience != 0:
            concurrent.futures.wait(self._pending, patience)
        while self._pending and self._pending[0].done():
            self._pending.pop(0).result()
        return not self._pending

    def close(self) -> None:
        self._pool.shutdown()
