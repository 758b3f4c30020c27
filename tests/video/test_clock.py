"""The repaired clock, on made-up recordings whose true times are known."""

from fractions import Fraction

import numpy as np
import pytest

from drn_jax.video.clock import Clock
from drn_jax.video.decoding import Frame, in_order

VIDEO, SOUND = 0, 1
STEPS = {VIDEO: 0.04, SOUND: 0.024}


def _part(start, seconds, lag=0.0, sound_seconds=None):
    """(stream, time) in the order of a file whose sound is stored `lag` seconds late."""
    lengths = {VIDEO: seconds, SOUND: seconds if sound_seconds is None else sound_seconds}
    packets = [(s, start + i * step) for s, step in STEPS.items() for i in range(round(lengths[s] / step))]
    return sorted(packets, key=lambda packet: packet[1] + lag * packet[0])


def _repaired(packets, jumps=True):
    clock, counts, numbers = Clock(VIDEO, jumps), [0, 0], []
    for stream, time in packets:
        clock.note(stream, counts[stream], time, time, STEPS[stream])
        numbers.append(counts[stream])
        counts[stream] += 1
    clock.settle(STEPS[VIDEO])
    return np.array([time + clock.offset(s, n) for (s, time), n in zip(packets, numbers, strict=True)])


@pytest.mark.parametrize("seed", range(40))
def test_each_part_of_a_joined_file_moves_as_one_and_follows_the_last(seed):
    rng, parts = np.random.default_rng(seed), []
    for number in range(4):
        start, seconds = rng.choice([1.4, 1.4, 1000.0 * number + 500]), 0.12 * rng.integers(15, 50)
        parts.append(_part(start, seconds, rng.uniform(-0.5, 0.7), seconds + rng.choice([0, 0, -0.6, 0.6])))
    packets = [packet for part in parts for packet in part]
    times, streams = _repaired(packets), np.array(packets)[:, 0]
    moves = np.split(times - np.array(packets)[:, 1], np.cumsum([len(part) for part in parts])[:-1])
    assert max(map(np.ptp, moves)) < 1e-6
    assert np.diff(times[streams == VIDEO]).min() > 0.039 and np.diff(times[streams == VIDEO]).max() < 0.7
    assert np.diff(times[streams == SOUND]).min() > -0.05


@pytest.mark.parametrize("jumps", [True, False])
@pytest.mark.parametrize("error", [-5000, -3, 0.8, 3, 5000])
@pytest.mark.parametrize("stream", [VIDEO, SOUND])
def test_a_few_wrong_times_move_nothing_else(stream, error, jumps):
    whole = _part(10, 4)
    wrong = [(s, time + error * (s == stream and 12 <= time < 12.1)) for s, time in whole]
    np.testing.assert_allclose(_repaired(wrong, jumps), np.array(whole)[:, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("gap", "streams", "jumps"),
    [(5, {VIDEO, SOUND}, True), (60, {VIDEO}, True), (60, {SOUND}, True), (60, {VIDEO, SOUND}, False)],
)
def test_true_gaps_stay(gap, streams, jumps):
    packets = [(s, time) for s, time in _part(0, 70) if not (s in streams and 3 < time < 3 + gap)]
    np.testing.assert_allclose(_repaired(packets, jumps), np.array(packets)[:, 1])


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ([0, 1, 90, 3, 4], [0, 1, 2, 3, 4]),
        ([0, 1, -90, 3, 4], [0, 1, 2, 3, 4]),
        ([0, 1, 1, 2, 7], [0, 1, 1.5, 2, 7]),
        ([0, 1, 2, 1, 2, 3, 4, 5], [0, 1, 2, 2.5, 2.75, 3, 4, 5]),
    ],
)
def test_only_frames_that_are_out_of_order_move(given, wanted):
    frames = [Frame(Fraction(time), Fraction(1), None, None) for time in given]
    assert [frame.time for frame in in_order(frames)] == wanted
