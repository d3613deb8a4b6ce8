"""The watch for stalls, on scripted snapshots."""

import typing

import psutil
import pytest

from accel_magic.devices.usage import read_usage
from accel_magic.diagnose.stall import stalled
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.readings import HOST, Sample, Trace
from accel_magic.model.snapshot import Snapshot
from accel_magic.model.stall import Usage, Wait, WaitKind
from accel_magic.model.timeline import Lane, Line
from accel_magic.model.units import GIB
from accel_magic.monitor.watches.speed import SpeedOptions
from accel_magic.monitor.watches.stall import StallWatch
from accel_magic.program.waits import wait_of

LINE = Line("In [3]", 2, "for batch in loader:")
LOADER = Wait("loader", LINE)
IDLE = Usage(0, 0, children=frozenset([7]), workers=1)


class Starved:
    """Stands for the watch on speed."""

    def observe(self, snapshot):
        return Diagnosis("input-bound", "") if snapshot.seconds >= 30 else None


def waiting(seconds, wait=LOADER, utilization=0, held=9 * GIB):
    card = Lane("gpu0", "", Trace([held], [held], [utilization]), Sample(held, held, utilization))
    lanes = [card, Lane(HOST, "", Trace(), Sample(GIB, GIB))]
    return [Snapshot(second, lanes=lanes, line=LINE, wait=wait) for second in seconds]


def notices(snapshots, usage=lambda seconds: IDLE, muted=()):
    now = [0]
    watch = StallWatch(Starved(), lambda: SpeedOptions(30, muted), lambda _: usage(now[0]))
    found = []
    for snapshot in snapshots:
        now[0] = snapshot.seconds
        found.append(watch.observe(snapshot))
    return found


def codes(found):
    return {notice.code for notice in found if isinstance(notice, Diagnosis)}


def test_a_stall_is_said_once_after_slow_after_and_in_place_of_input_bound():
    found = notices(waiting(range(90)), lambda seconds: IDLE._replace(own_cpu_s=seconds * 0.04))
    assert found[:30] == [None] * 30 and all(notice == found[30] for notice in found[30:])
    assert (found[30].code, found[30].location.source) == ("stalled", LINE.source)
    assert "9.00 GiB on gpu0 at 0%" in found[30].findings[-1]


@pytest.mark.parametrize(
    "usage",
    [
        lambda seconds: None,
        lambda seconds: IDLE._replace(own_cpu_s=seconds / 2),
        lambda seconds: IDLE._replace(own_io_bytes=seconds * 10**6),
        lambda seconds: IDLE._replace(children_cpu_s=seconds / 50),
        lambda seconds: IDLE._replace(children_io_bytes=seconds),
        lambda seconds: IDLE._replace(children=frozenset([seconds])),
        lambda seconds: IDLE._replace(resting=True),
        lambda seconds: IDLE._replace(networked=True),
    ],
)
def test_any_work_or_an_unknown_reading_leaves_the_verdict_on_speed(usage):
    assert codes(notices(waiting(range(90)), usage)) == {"input-bound"}


@pytest.mark.parametrize(
    ("utilization", "held", "code"),
    [
        (60, GIB, "input-bound"),
        (None, GIB, "input-bound"),
        (60, None, "input-bound"),
        (60, 0, "stalled"),
    ],
)
def test_only_a_card_that_is_idle_or_anothers_counts_as_idle(utilization, held, code):
    found = notices(waiting(range(90), utilization=utilization, held=held))
    assert codes(found) == {code}


def test_a_bare_lock_needs_the_systems_word():
    snapshots = waiting(range(40), Wait("lock", LINE, guessed=True))
    assert "stalled" not in codes(notices(snapshots))
    assert "stalled" in codes(notices(snapshots, lambda _: IDLE._replace(on_lock=True)))


def test_the_watcher_is_asked_only_during_a_lasting_wait():
    asked = []
    notices(waiting(range(60), None) + waiting(range(60, 64)), asked.append)
    assert asked == []


@pytest.mark.parametrize(
    ("ran_s", "failed", "stays"),
    [(0, True, True), (1, True, True), (9, True, False), (0, False, False)],
)
def test_it_outlasts_an_interrupt_and_nothing_else(ran_s, failed, stays):
    end = Snapshot(40 + ran_s, ended=True, failed=failed)
    found = notices([*waiting(range(40)), *waiting(range(40, 40 + ran_s), None), end])
    assert found[-1] is not None and (found[-1] == found[39]) == stays


def test_muting_it_brings_no_wrong_verdict():
    assert codes(notices(waiting(range(60)), muted=["stalled"])) == set()


@pytest.mark.parametrize("kind", typing.get_args(WaitKind))
def test_every_kind_of_wait_has_words(kind):
    assert 1 <= len(stalled(Wait(kind, LINE), 30, IDLE, []).fixes) <= 3


def test_a_missing_counter_is_unknown(monkeypatch):
    assert read_usage(psutil.Process(), [], True).own_cpu_s > 0
    monkeypatch.delattr(psutil.Process, "io_counters")
    assert read_usage(psutil.Process(), [], True) is None


@pytest.mark.parametrize(
    ("inside", "kind"),
    [
        (["_invoke_run"], "ranks"),
        (["_invoke_run", "_monitor_workers"], "ranks"),
        (["_invoke_run", "_initialize_workers"], None),  # it may wait for other machines
        (["_invoke_run", "_exit_barrier"], None),
    ],
)
def test_the_elastic_launcher_waits_by_looking_again_and_again(inside, kind):
    path = "/env/site-packages/torch/distributed/elastic/agent/server/api.py"
    calls = [compile("", path, "exec").replace(co_name=name) for name in inside]
    stack = [(code, 1) for code in [compile("", "/home/me/cell.py", "exec"), *calls]]
    wait = wait_of(0, stack, Line("In [1]", 1, "notebook_launcher(f)"), None, lambda _: None)
    assert (wait and wait.kind) == kind
