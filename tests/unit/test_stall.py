"""The watch for stalls, on scripted snapshots."""

import concurrent.futures
import fcntl
import multiprocessing.connection
import operator
import os
import re
import sys
import threading
import time
import traceback
import typing

import filelock
import psutil
import pytest

from accel_magic.devices import file_locks
from accel_magic.devices.mount_table import Mount
from accel_magic.devices.procfs import read_text
from accel_magic.devices.usage import read_usage
from accel_magic.diagnose.stall import stalled
from accel_magic.model.children import Child
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.readings import HOST, Sample, Trace
from accel_magic.model.snapshot import Snapshot
from accel_magic.model.stall import LockFile, LockHolder, Usage, Wait, WaitKind
from accel_magic.model.timeline import Lane, Line
from accel_magic.model.units import GIB
from accel_magic.monitor.watches.speed import SpeedOptions
from accel_magic.monitor.watches.stall import StallWatch
from accel_magic.program import waits
from accel_magic.program.blocked import on_private_pipe, polled_file
from accel_magic.program.waits import wait_of
from tests.support.kernel import wait_until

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
    watch = StallWatch(Starved(), lambda: SpeedOptions(30, muted), lambda *_: usage(now[0]))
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


def test_a_full_queue_that_a_process_may_have_copied_is_not_to_be_made_endless():
    shared = stalled(Wait("full-queue", LINE), 30, IDLE, [])
    copied = stalled(Wait("full-queue", LINE, may_be_copied=True), 30, IDLE, [])
    assert "`maxsize`" in str(shared.fixes)
    assert "`multiprocessing.Queue`" in str(copied.fixes) and "`maxsize`" not in str(copied.fixes)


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


FLOCK = Wait("file-lock", LINE, file=LockFile("/cache/model.lock"))
BUILD = Wait("build-lock", LINE, file=LockFile("/cache/op/lock", is_marker=True))
HERE, CHILD, STOPPED, OTHER = map(LockHolder, range(4), ("kernel", "child", "stopped", "other"))


@pytest.mark.parametrize(
    ("wait", "facts", "fix"),
    [
        (FLOCK, {"holders": [HERE, CHILD]}, "restart the kernel; then release"),
        (FLOCK, {"holders": [CHILD]}, "`!kill -9 1`"),
        (FLOCK, {"holders": [STOPPED]}, "`!kill -CONT 2`"),
        (FLOCK, {"holders": [CHILD], "networked": True}, None),
        (FLOCK, {"holders": [CHILD], "resting": True}, None),
        (FLOCK, {"holders": [HERE, OTHER]}, None),
        (FLOCK, {"holders": None}, None),
        (BUILD, {"holders": []}, "restart the kernel; then run `import os; os.remove('/cache/op/"),
        (BUILD, {"holders": [OTHER]}, None),
        (BUILD, {"holders": None}, None),
        (Wait("pipe", LINE), {"workers": 0}, "`close()`"),
        (Wait("pipe", LINE), {}, "`send` an answer"),
        (Wait("pipe", LINE, call="send"), {}, "start what reads"),
        (Wait("pipe", LINE), {"polling": True}, None),
        (Wait("pipe", LINE), {"resting": True}, None),
        (Wait("process", LINE), {"writing": True}, "`get` any results"),
        (Wait("process", LINE), {"writing": False}, "leave its loop at `None`"),
    ],
)
def test_the_first_fix_follows_who_is_at_the_other_end(wait, facts, fix):
    last = notices(waiting(range(40), wait), lambda _: IDLE._replace(**facts))[-1]
    assert fix in last.fixes[0] if fix else last.code != "stalled"


@pytest.mark.parametrize(("call", "items"), [("map", [1, 0]), ("starmap", [(1, 1), (1, 0)])])
def test_the_call_that_replaces_a_pools_raises_its_workers_error(call, items):
    fix = stalled(Wait("pool", LINE, call=call), 30, IDLE, []).fixes[0]
    function = operator.truediv if call == "starmap" else lambda n: 1 / n
    with concurrent.futures.ThreadPoolExecutor() as pool, pytest.raises(ZeroDivisionError):
        eval(re.findall("`(.*?)`", fix)[1], {"pool": pool, "function": function, "items": items})


@pytest.mark.parametrize(("workers", "twice"), [(1, False), (2, True)])
def test_a_pool_of_several_may_need_a_second_interrupt(workers, twice):
    fix = stalled(Wait("pool", LINE), 30, IDLE._replace(workers=workers), []).fixes[0]
    assert ("twice" in fix) == twice


def test_one_late_reading_is_not_enough():
    def is_stalled(*times):
        found = notices(waiting(times, Wait("pool", LINE)), lambda _: IDLE)
        return any(getattr(notice, "code", None) == "stalled" for notice in found)

    assert not is_stalled(0, 10, 100) and is_stalled(0, 10, 100, 110)


def test_a_function_that_crashed_its_worker_is_not_to_be_called_in_the_kernel():
    usage = IDLE._replace(died=Child(8, "python", signal="SIGSEGV"))
    found = stalled(Wait("pool", LINE), 30, usage, [])
    assert len(found.fixes) == 1 and "SIGSEGV" in found.findings[1]


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@linux_only
def test_a_file_is_held_by_who_has_locked_it_and_a_marker_by_who_has_it_open(tmp_path, monkeypatch):
    path, me = tmp_path.resolve() / "lock", os.getpid()

    def holders(is_marker, kernel=me, system="ext4"):
        monkeypatch.setattr(file_locks, "mounts", lambda: [Mount("/", "/", system, ())])
        return file_locks.holders_of(LockFile(str(path), is_marker), kernel, frozenset())

    with path.open("w") as file:
        assert (holders(False), holders(True, kernel=0)) == (None, [(me, "other")])
        fcntl.flock(file, fcntl.LOCK_EX)
        assert holders(False) == [(me, "kernel")]
    assert (holders(True), holders(True, system="nfs4")) == ([], None)


def test_a_look_finds_the_file_that_filelock_keeps_trying(tmp_path, monkeypatch):
    path, seen = tmp_path.resolve() / "model.lock", []

    def look(_):
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))][::-1]
        stack = [(frame.f_code, frame.f_lineno) for frame in frames]
        seen.extend([waits._kind(stack, "", ""), polled_file(frames)])
        raise KeyboardInterrupt

    with filelock.FileLock(path), monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(time, "sleep", look)
        filelock.FileLock(path).acquire(timeout=60)
    assert seen == ["file-lock", LockFile(str(path))]


def to_a_server():
    with multiprocessing.connection.Listener(family="AF_UNIX") as server:
        return multiprocessing.connection.Client(server.address), server.accept()


@linux_only
@pytest.mark.parametrize(
    ("connect", "private"),
    [
        (multiprocessing.Pipe, True),
        (lambda: multiprocessing.Pipe(False), True),
        (to_a_server, False),
    ],
)
def test_a_pipe_is_told_from_a_connection_to_a_server(connect, private):
    (here, there), seen = connect(), []

    def look():
        try:
            wait_until(lambda: re.search("pipe_|unix_stream", read_text("/proc/self/wchan")))
            seen.append(on_private_pipe())
        finally:
            there.send(None)

    with here, there:
        (thread := threading.Thread(target=look)).start()
        here.recv()
        thread.join()
    assert seen == [private]


@pytest.mark.parametrize(
    ("body", "called", "stalls"),
    [
        ("def f():\n while True: print('alive'); time.sleep(9)", "acquire", True),
        ("def f(): time.sleep(9)", "join", False),
        ("def f():\n with lock: time.sleep(9)", "acquire", False),
        ("def f(): time.sleep(9); finish()", "acquire", False),
        ("def f(then): time.sleep(9); then()", "acquire", False),
        ("def f(): time.sleep(9); (lambda: lock.release())()", "acquire", False),
    ],
)
def test_a_thread_that_can_only_sleep_ends_no_wait(body, called, stalls, monkeypatch):
    cell = compile(body, "/home/me/cell.py", "exec")
    inside = cell.replace(co_filename=threading.__file__, co_name=called)
    other = [(threading.Thread.run.__code__, 1), (cell.co_consts[0], 1)]
    monkeypatch.setattr(waits, "other_threads", lambda: [1])
    monkeypatch.setattr(waits, "stack_of", lambda _: other)
    stack = [(cell, 1), (inside, 1), (threading.Condition.wait.__code__, 1)]
    assert bool(wait_of(0, stack, LINE, None, lambda _: LINE)) == stalls
