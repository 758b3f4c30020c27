"""One time line for all of a file's streams, however its own clock restarts, jumps or stutters.

Each stream is cut into runs of packets whose times follow on. The video's runs are laid end to end
wherever the clock restarted, which gives stretches, each with one offset. A run of sound takes the
offset of the stretch that it lies beside in the file, so it stays in step as it was recorded.
Times here are floats, in seconds, and nothing here needs PyAV.
"""

import bisect
import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable

_HOLE = 0.5  # A longer gap between packets ends a run.
_LONGEST_HOLE = 10  # In a format whose clock may jump, a longer one is a jump. It is `ffmpeg`'s limit too.
_LONGEST_STILL = 3600  # The same, where there is no sound to jump along.
_LONGEST_STRAY = 1  # Of packets whose wrong times are followed by right ones again.
_REORDERED = 16  # The most packets by which a frame is stored before its turn.
_LAG = 2  # How far apart in time the picture and sound at one place in a file usually are, at most.


@dataclasses.dataclass
class _Run:
    first: int  # The number of its first packet in the stream.
    beside: dict[int, tuple[int, float]]  # By stream: the number and time of the packet before that one.
    # When its first and last packets are decoded, and when the last one ends.
    start: float
    last: float
    end: float
    # When it is on screen, which is later if frames are stored out of order.
    shown: float
    gone: float
    offset: float = 0
    stretch: int = 0


class Clock:
    """Is told of every packet, then settled, and then gives each packet's offset.

    Args:
      video: the index of the stream that leads.
      jumps: whether the format lets its clock jump, as those for broadcast and discs do.
      latest: a time past which the file says that it has nothing.
    """

    def __init__(self, video: int, jumps: bool, latest: float = math.inf) -> None:
        self._video, self._jumps, self._latest = video, jumps, latest
        self._runs: dict[int, list[_Run]] = collections.defaultdict(list)
        self._strays: dict[tuple[int, int], float] = {}  # Corrections, by stream and packet.
        self._seen: dict[int, tuple[int, float]] = {}
        self.played = self.skipped = 0.0  # So far: the video's runs, and the gaps between them.
        self.restarts = 0

    def note(self, stream: int, number: int, dts: float, pts: float | None, duration: float) -> None:
        runs = self._runs[stream]
        if len(runs) > 1 and not self._follows(runs[-1], dts):
            self._mend_stray(stream, number, dts)
        if not (runs and self._follows(runs[-1], dts)):
            gap = max(0, dts - runs[-1].end) if runs else 0
            self.skipped += gap if stream == self._video else 0
            for early in range(number - _REORDERED, number):  # No strays, if they only crossed the gap first.
                if gap and abs(self._strays.get((stream, early), math.inf) + gap) < _LAG:
                    del self._strays[stream, early]
            runs.append(_Run(number, dict(self._seen), dts, dts, dts, dts if pts is None else pts, -math.inf))
        run = runs[-1]
        pts = dts + run.shown - run.start if pts is None else pts
        self.played += dts + duration - run.end if stream == self._video else 0
        run.last, run.end = dts, dts + duration
        run.shown, run.gone = min(run.shown, pts), max(run.gone, pts + duration)
        self._seen[stream] = number, dts

    @staticmethod
    def _follows(run: _Run, dts: float) -> bool:
        return run.last < dts <= run.end + _HOLE

    def _mend_stray(self, stream: int, number: int, dts: float) -> None:
        """Takes the last run into the one before, if the times now go on from that one."""
        *_, before, run = self._runs[stream][-2:]
        length, error = run.end - run.start, run.start - before.end
        returned = abs(dts - before.end - length) < min(_HOLE, abs(error)) / 2
        if returned and length <= _LONGEST_STRAY and (error < 0 or dts <= run.last):
            self._strays |= {(stream, stray): -error for stray in range(run.first, number)}
            before.last, before.end = min(run.last - error, math.nextafter(dts, -math.inf)), run.end - error
            self._runs[stream].pop()

    def _run_at(self, stream: int, number: int) -> _Run:
        runs = self._runs[stream]
        return runs[max(0, bisect.bisect(runs, number, key=lambda run: run.first) - 1)]

    def _is_wild(self, before: _Run, run: _Run) -> bool:
        """Whether the step between two runs is no mere stutter or gap."""
        far = self._jumps or run.start > self._latest + _LONGEST_HOLE
        return run.start < before.last - 2 * _HOLE or (far and run.start > before.end + _LONGEST_HOLE)

    def _restarts_at(self, before: _Run, run: _Run) -> bool:
        sounds = [(self._run_at(s, n), time) for s, (n, time) in run.beside.items() if s != self._video]
        if run.start > before.last and not sounds:  # Nothing speaks against the time that the file states.
            return self._is_wild(before, run) and (not self._jumps or run.start > before.end + _LONGEST_STILL)
        if run.start > before.last:  # Sound that plays through a gap shows it to be a still picture.
            heard = any(
                sound.start - _LAG < before.end and run.start < sound.end + _LAG for sound, _ in sounds
            )
            return self._is_wild(before, run) and not heard
        steady = any(sound.start + 2 * _HOLE < time < sound.end - 2 * _HOLE for sound, time in sounds)
        return self._is_wild(before, run) or (self._jumps and not steady)

    def _place(self, run: _Run, before: _Run | None, stretches: list[list[_Run]]) -> None:
        """Gives a run of sound the offset that best fits both its place in the file and the run before."""
        number, time = run.beside.get(self._video, (0, -math.inf))
        beside = self._run_at(self._video, number)
        now = min(max(time, beside.start), beside.end) + beside.offset
        due = before.end + before.offset if before else now
        choices = []
        for runs in stretches[max(beside.stretch - 1, before.stretch if before else 0) : beside.stretch + 2]:
            offset = runs[0].offset
            lag, gap = abs(run.start + offset - now), run.start + offset - due
            if runs[0].start + offset - 1 < now < runs[-1].end + offset + 1 and lag < _LONGEST_HOLE:
                choices.append((lag > _LAG, max(gap, -4 * gap), offset, runs[0].stretch))
        if choices:
            *_, run.offset, run.stretch = min(choices)
        elif before:
            run.offset, run.stretch = before.offset, before.stretch
        if before and run.stretch == before.stretch and self._is_wild(before, run):
            if not choices or run.start < before.last:  # The sound's clock jumped alone.
                run.offset = (now if now > due + _LAG else due) - run.start
        elif not (choices or before) and self._jumps:
            run.offset, run.stretch = now - run.start, beside.stretch

    def settle(self, frame: float) -> None:
        """Works out the offsets. `frame` is how long one lasts."""
        video = self._runs[self._video]
        for before, run in itertools.pairwise(video):
            restart = self._restarts_at(before, run)
            run.offset = before.offset + (before.gone - run.shown if restart else 0)
            run.stretch = self.restarts = before.stretch + restart
        stretches = [list(runs) for _, runs in itertools.groupby(video, lambda run: run.stretch)]
        # Where the sound outlasts the picture at a join, the picture waits for it, in whole frames.
        waits = [0.0] * (self.restarts + 1)
        for runs in (runs for runs in self._runs.values() if runs is not video and video):
            self._place(runs[0], None, stretches)
            for before, run in itertools.pairwise(runs):
                self._place(run, before, stretches)
                if run.stretch > before.stretch:
                    overlap = before.end + before.offset - run.start - run.offset
                    wait = math.ceil((overlap - min(0.1, max(frame, 0.05))) / frame) * frame
                    waits[run.stretch] = max(waits[run.stretch], wait)
        waits = list(itertools.accumulate(waits))
        for run in self._all_runs():
            run.offset += waits[run.stretch]

    def _all_runs(self) -> Iterable[_Run]:
        return itertools.chain.from_iterable(self._runs.values())

    def offset(self, stream: int, number: int) -> float:
        """What to add to the times of a stream's packet of that number."""
        if not self._runs.get(stream):
            return 0
        return self._run_at(stream, number).offset + self._strays.get((stream, number), 0)

    def stretch(self, number: int) -> int:
        """How many restarts come before the video's packet of that number."""
        return self._run_at(self._video, number).stretch if self._runs[self._video] else 0

    @property
    def first_shown(self) -> float:
        return self._runs[self._video][0].shown if self._runs[self._video] else 0

    @property
    def end(self) -> float:
        return max((run.end + run.offset for run in self._all_runs()), default=0)
