import math

import pytest

from accel_magic.diagnose.memory.growth import MemoryLevels, climb, with_holder, with_missed
from accel_magic.model.holders import Growth, Holder, Holders
from accel_magic.model.readings import HOST
from accel_magic.model.units import GIB

LIMIT = 16 * GIB


def first_warning(gibibytes_at, seconds=60, counted=None):
    """Plays a level through a cell, as the watcher's columns of peaks would show it."""

    def columns(level, start, end):
        step = (end - start) / 20
        times = ([start + (n + part / 8) * step for part in range(1, 9)] for n in range(20))
        return [int(max(map(level, column)) * GIB) for column in times]

    for now in range(10, seconds):
        course = MemoryLevels(
            columns(gibibytes_at, now - 10, now),
            columns(gibibytes_at, 0, now),
            int(gibibytes_at(now) * GIB),
            LIMIT,
            counted and columns(counted, now - 10, now),
        )
        if growth := climb("host", course, 10):
            return now, growth.bytes_per_s / GIB
    return None


@pytest.mark.parametrize(
    ("level", "when", "rate"),
    [
        (lambda t: 4 + t / 5, 21, 0.2),
        (lambda t: 9 + int(t) / 10, 10, 0.1),
        (lambda t: 9 + t / 20 + (t * 5) % 1, 10, 0.05),  # a leak beneath each step's own swing
    ],
)
def test_a_climb_is_reported_once_past_half(level, when, rate):
    assert first_warning(level) == (when, pytest.approx(rate, rel=0.15))


@pytest.mark.parametrize(
    "level",
    [
        lambda t: 12,
        lambda t: 4 + min(t, 7),  # warm-ups
        lambda t: 14 - 10 * math.exp(-t / 4),
        lambda t: 9 + t % 3,  # sawteeth
        lambda t: 9 + t % 7 / 2,
        lambda t: 15 if t < 2 else 9 + t % 15 / 3,
        lambda t: min(t / 4, 7.9),  # a load that ends below half
        lambda t: 9 if t < 25 else 14,
        lambda t: 9 + t / 1e5,
    ],
)
def test_other_courses_get_no_warning(level):
    assert first_warning(level) is None


def test_reading_a_mapped_file_is_no_growth():
    assert first_warning(lambda t: 9 + t / 10, counted=lambda t: 9) is None


def test_a_holder_is_compared_with_how_it_was_first_seen():
    def losses(length):
        return Holders([Holder("losses", HOST, 4 * length, "list", length=length, graphs=True)])

    growth = Growth(HOST, 9 * GIB, LIMIT, GIB / 10, 10)
    assert with_holder(growth, Holders(), losses(200), ()).holder is None
    first = with_missed(with_missed(Holders(), losses(100)), losses(200))
    assert with_holder(growth, first, losses(200), ()).holder.name == "losses"
