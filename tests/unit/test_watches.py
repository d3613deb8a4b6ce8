"""The watches, on scripted snapshots."""

import pytest

from accel_magic.model.device_id import DeviceId
from accel_magic.model.holders import Holder, Holders
from accel_magic.model.readings import (
    HOST,
    Allocator,
    Build,
    Counter,
    DeviceStatus,
    Driver,
    Sample,
    Status,
    Trace,
)
from accel_magic.model.setup import Setup
from accel_magic.model.snapshot import Count, InputTime, RamPressure, Snapshot
from accel_magic.model.speed import Compiled, Feeder, StackSample
from accel_magic.model.timeline import Lane
from accel_magic.model.units import GIB, MIB
from accel_magic.monitor.watches.growth import GrowthWatch
from accel_magic.monitor.watches.pressure import PressureWatch
from accel_magic.monitor.watches.speed import SpeedOptions, SpeedWatch

FULL = RamPressure(15 * GIB, 16 * GIB, 14 * GIB)
LOADER = Feeder("DataLoader", "Scans.__getitem__", workers=0, framework="torch")
WAITING, WORKING = StackSample("input", "torch", LOADER), StackSample("compute", "torch")


def lane(device, levels, utilization=None):
    latest = Sample(levels[-1], levels[-1], total_bytes=16 * GIB)
    return Lane(device, "Card", Trace(levels, levels, [utilization] * len(levels)), latest)


def count(seconds, size, name="losses"):
    return Count(seconds, Holders([Holder(name, HOST, size, "list", length=size // MIB)]))


def test_pressure_waits_briefly_for_a_count_and_speaks_again_when_more_is_named():
    watch = PressureWatch()
    assert watch.observe(Snapshot(1.0)) is None and not watch.wants_count
    assert watch.observe(Snapshot(2.0, pressure=FULL)) is None and watch.wants_count
    unnamed = watch.observe(Snapshot(2.3, pressure=FULL))
    assert unnamed.title.startswith("RAM is 94% full") and unnamed.held == ()
    assert watch.observe(Snapshot(2.6, pressure=FULL)) is None
    named = Snapshot(9.0, pressure=FULL, counted=count(8.9, 13 * GIB))
    assert "`losses`" in watch.observe(named).held[0].label and not watch.wants_count
    assert watch.observe(named._replace(seconds=10.0, ended=True)) is None


def play_growth(level_at, count_at, seconds=40, device=HOST, allocated_at=None):
    """The notices by second. A count is there a second after it is wanted."""
    watch, notices, counted = GrowthWatch(), {}, None
    for now in range(1, seconds + 1):
        counted = count_at(now) if watch.wants_count else counted
        levels = [int(level_at(now - 1 + part / 4) * GIB) for part in (1, 2, 3, 4)]
        allocators = []
        if allocated_at:
            in_use, pool = Counter(int(allocated_at(now) * GIB)), Counter(levels[-1])
            allocators = [Allocator("torch", device, "Card", None, in_use, pool)]
        snapshot = Snapshot(now, now == seconds, "", 0, [lane(device, levels)], allocators, counted)
        if notice := watch.observe(snapshot):
            notices[now] = notice
    return notices


def test_a_leak_is_reported_then_named_then_summed_up():
    notices = play_growth(lambda t: 9 + t / 10, lambda now: count(now, now * 100 * MIB))
    first, named, last = notices.values()
    assert next(iter(notices)) == 10 and first.facts["holder"] is None
    assert first.facts["bytes_per_second"] == pytest.approx(GIB / 10, rel=0.1)
    assert "is growing" in named.title and named.facts["holder"] == "losses"
    assert "grew by" in last.title and last.facts["holder"] == "losses"


def test_a_holder_that_the_first_counts_missed_is_still_named():
    def counts(now):
        return count(now, now * 100 * MIB) if now > 15 else Count(now, Holders(estimated=True))

    *_, named, _ = play_growth(lambda t: 9 + t / 10, counts).values()
    assert named.facts["holder"] == "losses"


def test_a_climb_inside_a_frameworks_cache():
    notices = play_growth(lambda t: 15, lambda now: None, 20, "gpu0", lambda t: 9 + t / 10)
    assert notices[min(notices)].facts["device"] == "gpu0"


@pytest.mark.parametrize("level", [lambda t: 12, lambda t: 9 + t % 3, lambda t: 4 + min(t, 7)])
def test_a_level_a_sawtooth_and_a_warm_up_get_nothing(level):
    assert play_growth(level, lambda now: None) == {}


def play_speed(sample_at, utilization_at, seconds, muted=(), **last):
    status = Status((DeviceStatus(HOST, "RAM"),), (), Driver(), (), ())
    watch = SpeedWatch(lambda: SpeedOptions(30, muted), lambda: (status, Setup()))
    notices = {}
    for tick in range(1, 4 * seconds + 1):
        now = tick / 4
        lanes = [] if tick % 4 else [lane("gpu0", [GIB] * 4, utilization_at(now))]
        snapshot = Snapshot(now, False, "train()", now, lanes, stack_sample=sample_at(now))
        snapshot = snapshot._replace(ended=True, **last) if now == seconds else snapshot
        if notice := watch.observe(snapshot):
            notices[now] = notice
    return notices, watch


def test_a_verdict_comes_only_after_slow_after():
    notices, _ = play_speed(lambda t: WAITING, lambda t: 8, 45)
    assert min(notices) == 30 and {notice.code for notice in notices.values()} == {"input-bound"}
    assert play_speed(lambda t: WAITING, lambda t: 8, 29)[0] == {}
    assert play_speed(lambda t: WAITING, lambda t: 8, 45, ["input-bound"])[0] == {}
    assert play_speed(lambda t: WAITING, lambda t: 95, 45)[0] == {}


def test_a_verdict_is_withdrawn_only_after_a_long_recovery():
    def play(seconds):
        notices, _ = play_speed(
            lambda t: WAITING if t < 40 else WORKING, lambda t: 8 if t < 40 else 95, seconds
        )
        return notices[max(notices)]

    assert play(70).code == "input-bound"
    assert play(200) == "An earlier part of this cell was `input-bound`. That has passed."


def test_a_timed_cell_gets_its_split_however_short():
    notices, watch = play_speed(
        lambda t: None,
        lambda t: 8,
        4,
        input_time=InputTime(3.0, feeder=LOADER),
        compiled=[Compiled("torch", "step", 1, 0.5)],
    )
    assert (watch.split.input_s, watch.split.compile_s, watch.split.rest_s) == (3.0, 0.5, 0.5)
    assert notices[4].code == "input-bound"


@pytest.mark.parametrize(("kernel_bytes", "codes"), [(0, {"device-unused"}), (None, set())])
def test_a_tpu_that_is_held_and_serves_no_figures_is_not_idle(kernel_bytes, codes):
    tpu = DeviceStatus(DeviceId("tpu", 0), "TPU v5e")
    status = Status(
        (DeviceStatus(HOST, "RAM"), tpu), (), Driver(), (Build("torch", "2.8", False),), ()
    )
    watch = SpeedWatch(lambda: SpeedOptions(30), lambda: (status, Setup()))
    trace = Trace([kernel_bytes], [None], [None])
    lanes = [Lane(tpu.id, tpu.name, trace, Sample(None, kernel_bytes))]
    snapshots = (
        Snapshot(t, False, "train()", t, lanes, stack_sample=WORKING) for t in range(1, 45)
    )
    assert {notice.code for notice in map(watch.observe, snapshots) if notice} == codes
