import time
from types import SimpleNamespace

import pytest

from accel_magic.model.cells import CellRecord, Level, Usage
from accel_magic.model.readings import Counter, Sample
from accel_magic.monitor.kept import largest_keepers
from accel_magic.monitor.levels import card_usage, counter_level
from accel_magic.watcher import poller
from accel_magic.watcher.track import Timed, Track
from tests.support.cards import MIB
from tests.support.kernel import wait_until


@pytest.mark.parametrize(
    ("before", "after", "peak", "exact"),
    [
        (Counter(10, 50, 100), Counter(20, 80, 300), 80, True),  # a new record
        (Counter(10, 50, 100), Counter(5, 50, 100), 10, True),  # nothing allocated
        (Counter(10, 50, 100), Counter(30, 50, 120), 30, True),  # all that was allocated is kept
        (Counter(10, 50, 100), Counter(20, 50, 300), 20, False),  # under an earlier record
        (Counter(10, 50, 100), Counter(20, 30, 300), 30, False),  # the cell reset the peak
        (Counter(10, 50, 100), Counter(20, 50, 7), 20, False),  # the cell reset the total
        (Counter(10, 50, None), Counter(10, 50, None), 10, False),  # cudaMallocAsync
        (Counter(10, 50, None), Counter(10, 80, None), 80, True),
        (Counter(10, None, None), Counter(20, None, None), 20, False),
    ],
)
def test_an_allocators_peak_without_resetting_it(before, after, peak, exact):
    assert counter_level(before, after) == Level(before.current, after.current, peak, exact)


def play(*events, lag_s=0.5):
    """Events are ("begin" | "end", cell, time) or (time, sample). Gives each cell's usage."""
    spans = {}
    track = Track(lag_s, spans.update)
    for event in events:
        if isinstance(event[0], str):
            getattr(track, event[0])(*event[1:])
        else:
            track.add(Timed(event[0], event[0] + 0.001, event[1]))
    return {cell: card_usage(span) for cell, span in spans.items()}


def held(size, utilization=0):
    return Sample(size + 7, size, utilization)


def test_a_cell_is_measured_from_the_reading_before_it_even_if_its_mark_comes_late():
    usage = play((0, held(10)), (1.1, held(90)), ("begin", 1, 1), ("end", 1, 2), (2, held(30)))[1]
    assert (usage.memory, usage.scope) == (Level(10, 30, 90), "kernel")


def test_a_cells_start_can_have_a_reading_however_costly_they_are(monkeypatch):
    monkeypatch.setattr(poller, "_LONGEST_BUSY_INTERVAL_S", 1000)
    source = SimpleNamespace(sample=lambda busy: held(10), busy_interval_s=0.2, idle_interval_s=2)
    readings, track = [], Track(0, print)
    track.add = readings.append
    reader = poller.Poller(source, track, cpu_share=1e-12)
    wait_until(lambda: readings)
    reader.begin(1, time.monotonic() + 1, prompt=True)
    wait_until(lambda: len(readings) == 2)


def test_a_reading_that_runs_into_the_next_cell_counts_for_that_cell():
    usages = play(
        (0, held(10)),
        *[("begin", 1, 1), ("end", 1, 1.001), ("begin", 2, 1.002)],
        (1.003, held(90)),
        ("end", 2, 2),
        (2, held(90)),
    )
    assert [usages[cell].memory.delta_bytes for cell in (1, 2)] == [0, 80]


def test_the_previous_cells_load_is_not_counted():
    samples = [(tenth / 10, held(1, 100 if tenth < 5 else 20)) for tenth in range(1, 20)]
    usage = play(("begin", 1, 0), *samples, ("end", 1, 2), (2, held(1, 20)))[1]
    assert usage.utilization_pct == 20


def test_a_start_that_nobody_saw_is_unknown():
    usage = play(("begin", 1, 0), (0.3, held(50)), ("end", 1, 0.5), (0.5, held(50)))[1]
    assert (usage.memory.peak_bytes, usage.memory.delta_bytes) == (50, None)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([100, 900, 10, 300, 200], [("In [2]", 900), ("In [4]", 300), ("In [5]", 200)]),
        ([900, 300, -900], [("In [2]", 300)]),
        ([900, 300, -1200], []),
        ([900, -200], [("In [1]", 700)]),
    ],
)
def test_cells_whose_memory_was_freed_are_not_blamed(changes, expected):
    records = [
        CellRecord(count, "x", 1, {"host": Usage(Level(0, change * MIB), "kernel")})
        for count, change in enumerate(changes, 1)
    ]
    kept = largest_keepers(records)["host"]
    assert [(share.label, share.bytes // MIB) for share in kept] == expected


@pytest.mark.parametrize("release", ["del a", "a = None", "x = 1; del q, a"])
def test_of_two_equal_cells_the_one_whose_name_went_is_dropped(release):
    cells = [("a = load(1)", 256), ("b = load(2)", 256), (release, -256)]
    records = [
        CellRecord(count, source, 1, {"host": Usage(Level(0, change * MIB), "kernel")})
        for count, (source, change) in enumerate(cells, 1)
    ]
    assert [share.source for share in largest_keepers(records)["host"]] == ["b = load(2)"]
