"""The kernel's record of a cluster, fed by real outboxes with made-up readings."""

import asyncio
import itertools
import pickle
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_magic.cluster import cells, plugins
from accel_magic.cluster.clock import Clock
from accel_magic.cluster.course import Course
from accel_magic.cluster.installing import how_to_install
from accel_magic.cluster.record import Record
from accel_magic.cluster.reports import UNKNOWN, Outbox, dated
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import HOST, DeviceStatus, HostDetails
from accel_magic.model.units import GIB, MIB

GPU = DeviceId("gpu", 0)


class Rig:
    """Times are seconds from 20 s ago. The scheduler and each worker have clocks of their own."""

    def __init__(self, workers=1, card=None):
        self.zero = time.monotonic() - 20
        self.record = Record()
        self.outboxes = {}
        self.tell(0, plugins.STARTED, "", plugins.pace_for(workers))
        for number in range(workers):
            self.join(0, f"w{number}", card)

    def tell(self, at, kind, address, content, delay=0):
        self.record.hear(at + 5e5, [(kind, address, at + 5e5, content)], self.zero + at + delay)

    def join(self, at, address, card=None, name=None):
        self.tell(at, plugins.JOINED, address, (name or address.upper(), "node", 7, "nanny"))
        outbox = self.outboxes[address] = Outbox(0)
        outbox.describe(DeviceStatus(HOST, "RAM", GIB, host=HostDetails("setting", 2)))
        if card:
            outbox.describe(DeviceStatus(GPU, "T4", 16 * GIB, uuid=card))
        self.report(at, address, (at, 100))

    def report(self, at, address, *levels, card=None, delay=0, last=False):
        outbox = self.outboxes[address]
        for when, mib in levels:
            outbox.add(HOST, (when - 9e4, mib * MIB, mib * MIB, 50))
        if card:
            outbox.add(GPU, (at - 9e4, *card, 0))
        self.tell(at, plugins.REPORT, address, outbox.take(at - 9e4, last=last), delay)

    def cell(self, start, end):
        self.record.begin_cell(self.zero + start)
        return self.record.end_cell(self.zero + end)


def ram_mib(use):
    return tuple(level and level // MIB for level in use.devices[HOST].memory[:3])


def test_a_late_report_completes_the_cells_that_it_belongs_to():
    rig = Rig()
    first, second = rig.cell(3, 5), rig.cell(5, 8)
    assert first[0].devices[HOST].problem == cells.NOT_YET
    rig.report(3.2, "w0", (3.1, 150), delay=6)
    assert (ram_mib(first[0]), first[0].unreported_s) == ((100, None, 150), 1.8)
    rig.report(9, "w0", (4, 700), (4.5, 200), (6, 300), (8.9, 900), delay=1)
    assert (ram_mib(first[0]), ram_mib(second[0])) == ((100, 200, 700), (200, 300, 300))
    assert (first[0].devices[HOST].utilization_pct, first[0].devices[HOST].problem) == (50, None)


def test_what_a_task_frees_as_its_cell_ends_is_not_kept():
    rig = Rig()
    first, second = rig.cell(3, 5), rig.cell(5.001, 8)
    freed_at = dated((5.05, 100 * MIB, 0, 0), (4.95, 400 * MIB, 0, 0))[0]
    rig.report(9, "w0", (4, 400), (freed_at, 100))
    assert (ram_mib(first[0]), ram_mib(second[0])) == ((100, 100, 400), (100, 100, 100))
    assert dated((5.05, 400 * MIB, 0, 0), (4.95, 100 * MIB, 0, 0))[0] == 5.05


def test_a_cluster_can_be_left_with_no_worker():
    rig = Rig()
    assert rig.record.has_workers()
    rig.tell(1, plugins.LEFT, "w0", False)
    assert not rig.record.has_workers()


def test_a_cluster_stands_still_only_if_every_worker_is_paused_and_idle():
    rig = Rig(2)

    def rest(worker):
        rig.outboxes[worker].add(HOST, (2 - 9e4, 900 * MIB, 900 * MIB, 2))
        rig.report(2, worker)

    rest("w0")
    for worker in ("w0", "w1"):
        rig.tell(1, plugins.PAUSED, worker, True)
    assert rig.record.paused() is None  # w1 is finishing a task
    rest("w1")
    assert rig.record.paused() == (2, 900 * MIB, GIB)
    rig.tell(3, plugins.PAUSED, "w0", False)
    assert rig.record.paused() is None


def test_a_short_cell_has_the_level_of_a_worker_that_had_nothing_to_report():
    rig = Rig()
    assert ram_mib(rig.cell(0.2, 0.4)[0]) == (100, 100, 100)
    assert not rig.cell(0.5, 0.51)


def test_a_late_report_corrects_the_level_that_a_short_cell_was_given():
    rig = Rig()
    rig.report(1, "w0", (0.9, 400))
    cell = rig.cell(1.5, 1.7)
    assert ram_mib(cell[0]) == (400, 400, 400)
    rig.report(1.8, "w0", (1.2, 100))
    assert ram_mib(cell[0]) == (100, 100, 100)


def test_a_worker_keeps_its_name_through_a_death_and_each_process_its_own_past():
    rig = Rig()
    cell = rig.cell(1, 10)
    rig.tell(3, plugins.LEFT, "w0", True)
    assert rig.record.status() == ()
    rig.report(3.1, "w0", (2.9, 950), last=True)
    rig.join(5, "again", name="W0")
    rig.report(11, "again")
    assert [(use.name, use.deaths, ram_mib(use)[2]) for use in cell] == [("W0", 1, 950)]
    dead, living = (rig.record.past(address, wait_s=0) for address in ("w0", "again"))
    assert (dead.ended, dead.devices[0].kernel_bytes) == (True, 950 * MIB)
    assert dead.timeline.lanes[0].trace.kernel_bytes[-1] == 950 * MIB
    assert (living.ended, max(living.timeline.lanes[0].trace.kernel_bytes)) == (False, 100 * MIB)
    assert rig.record.past(pid=7, wait_s=0) is None  # both had it


def test_a_silent_worker_says_so_and_its_chart_stops():
    rig = Rig()
    rig.report(5, "w0")
    assert "have stopped" in rig.record.status()[0].problem
    (lane,) = rig.record.lanes(rig.zero, rig.zero + 20, 20)[0].lanes
    assert (lane.trace.kernel_bytes[3], lane.trace.kernel_bytes[7]) == (100 * MIB, None)


def test_the_fullest_are_named_and_the_rest_summed_with_a_shared_card_once():
    rig = Rig(8, card="GPU-shared")
    for at, number in itertools.product((10, 19), range(8)):
        rig.report(at, f"w{number}", (at, 200 + 10 * number), card=(GIB // 16, GIB // 2))
    for _ in range(2):  # the second time from the columns that were kept
        *named, rest = rig.record.lanes(rig.zero, rig.zero + 20, 20)
        assert [worker.name for worker in named] == ["W7", "W6", "W5"]
        card, ram = rest.lanes
        assert (rest.workers, rest.host, ram.latest.total_bytes) == (5, "node", 5 * GIB)
        assert (ram.trace.kernel_bytes[5], ram.trace.kernel_bytes[15]) == (500 * MIB, 1100 * MIB)
        assert (card.trace.kernel_bytes[15], card.trace.used_bytes[15]) == (320 * MIB, GIB // 2)
        assert (card.trace.used_bytes[5], card.latest.total_bytes) == (None, 16 * GIB)


def test_a_share_that_one_worker_does_not_know_is_not_summed_as_zero():
    rig = Rig(6, card="GPU-shared")
    for number in range(6):
        rig.report(19, f"w{number}", (19, 200 + number), card=(MIB if number else UNKNOWN, GIB))
    card = rig.record.lanes(rig.zero, rig.zero + 20, 20)[-1].lanes[0]
    assert (card.trace.kernel_bytes[-1], card.latest.kernel_bytes) == (None, None)


def test_old_cells_keep_only_their_fullest_workers(monkeypatch):
    monkeypatch.setattr(cells, "_MOST_NUMBERS", 500)
    rig, finished = Rig(10), []
    for at in range(1, 19, 3):
        finished.append(rig.cell(at, at + 2))
        for number in range(10):
            rig.report(at + 2, f"w{number}", (at + 1, 200 + at + number))
    assert sorted(use.name for use in finished[0]) == ["W6", "W7", "W8", "W9"]
    assert len(finished[-1]) == 10


@given(st.lists(st.integers(0, 10**12), min_size=1, max_size=300))
def test_a_course_stays_bounded_and_keeps_its_peak_and_its_end(levels):
    course = Course()
    for at, level in enumerate(levels):
        course.extend([(at, level, level, 0)], 24)
    assert len(course.times) <= 24
    assert max(course.columns(0, len(levels) / 7, 7)[0]) == max(levels)
    assert course.at()[1] == levels[-1]


@pytest.mark.parametrize(("devices", "workers"), [(1, 1), (9, 1), (2, 500)])
def test_reports_stay_within_their_budget_however_much_moves(devices, workers):
    outbox, reports = Outbox(plugins.pace_for(workers)), []
    for step in range(2000):
        for device in range(devices):
            outbox.add(f"gpu{device}", (step * 0.03, step % 9 * GIB, GIB, 1))
        reports += filter(None, [outbox.take(step * 0.03)])
    assert sum(len(pickle.dumps(report)) + 170 for report in reports) / 60 < 2000
    assert 10 < len(reports) <= 60 * min(2, 125 / workers) + 4


def test_a_clock_ignores_delays_and_follows_a_jump():
    clock = Clock()
    assert [clock.ours(*times) for times in ((0, 105), (10, 110), (11, 190))] == [105, 110, 111]
    assert [clock.ours(sent, sent + 500) for sent in (20, 60, 100)][-1] == 600


def test_a_worker_with_another_version_is_told_how_to_match():
    async def place():
        said = asyncio.Queue()
        scheduler = SimpleNamespace(log_event=lambda topic, msg: said.put(msg))
        source = Path(plugins.__file__).read_text()
        shipped = plugins.Shipped(source, "Beside", "topic", "99.0", ("w0", 1, None, 1.0))
        plugin = pickle.loads(pickle.dumps(shipped))
        plugin.setup(worker=SimpleNamespace(scheduler=scheduler))
        return await said.get()

    rig = Rig()
    rig.tell(1, *asyncio.run(place()))
    line = how_to_install(rig.record.take_unwatched(), "99.0", "client")
    assert "against 99.0 here" in line and "-m pip install" in line and "\n" not in line
    assert "another accel_magic" in rig.record.status()[0].problem
