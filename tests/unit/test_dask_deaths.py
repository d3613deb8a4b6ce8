"""Joining a death to the cluster's events, and the advice for each kind of cluster."""

from types import SimpleNamespace

import pytest

from accel_magic.cluster.deaths import from_events, most_at_once, with_log
from accel_magic.diagnose.findings import word
from accel_magic.diagnose.tasks.deaths import explain_death
from accel_magic.diagnose.tasks.room import smaller_pieces
from accel_magic.model.tasks import Collection, Fate, Host, Job, Task, Worker, WrittenCall
from accel_magic.model.units import GIB, MIB
from accel_magic.program.tasks import cells

A, B = "tcp://10.0.0.2:9000", "tcp://10.0.0.2:9001"
WORKER = Worker(A, "w", 70, 4, 2 * GIB, "tcp://10.0.0.2:9100")
STATE = SimpleNamespace(address=A, name="w", pid=70, nthreads=4, memory_limit=0, nanny=None)
KILLED = SimpleNamespace(task="fit", last_worker=STATE, allowed_failures=3)
LOCAL = Job(True, True, "c", WrittenCall("In [1]", "Client", {}))


def added(at, address=A):
    return at, {"action": "add-worker", "worker": address}


def removed(at, address=A, task="fit"):
    return at, {"action": "remove-worker", "worker": address, "processing-tasks": {task}}


def kill(at, pid, address=A):
    return at, {"worker": address, "pid": pid, "rss": GIB}


def test_an_earlier_process_at_the_same_address_is_not_blamed():
    closing = 2, {"action": "closing-worker", "reason": "nanny-close"}
    silence = 2, {"action": "worker-ttl-timed-out", "workers": [A], "ttl": 300}
    life = [added(1), closing, removed(3), added(4), removed(9)]
    fate = from_events(
        KILLED,
        life,
        [kill(3, 70), kill(9, 69), kill(9, 70, "tcp://10.0.0.3:9000")],
        life,
        [silence],
    )
    assert fate == Fate(True, tasks=1, host=Host(1))
    assert from_events(KILLED, life, [kill(9, 70, B)], life, []).used_bytes == GIB
    assert from_events(KILLED, life[:3], [], life, [silence]).silent_s == 300
    log = ["Worker process 700 was killed by signal 11", f"Worker {A} (pid=7) exceeded 95%"]
    assert with_log(fate, WORKER, log) == fate
    assert with_log(fate, WORKER, [*log, "Worker process 70 was killed by signal 6"]).signal == 6


@pytest.mark.parametrize(("task", "blamed"), [("fit", B), ("another", None)])
def test_a_worker_that_dask_closed_is_explained_by_the_same_tasks_death_before(task, blamed):
    life = [added(6), (7, {"action": "closing-worker", "reason": "nanny-close"}), removed(8)]
    fate = from_events(KILLED, life, [kill(5, 60, B)], [removed(5, B, task), removed(8)], [])
    assert fate.instead == blamed
    code = explain_death(Task("fit", 4), WORKER, fate, LOCAL).code
    assert code == ("host-oom" if blamed else "process-died")


def test_workers_that_are_being_restarted_still_share_their_machine():
    events = [added(1), added(2, B), added(2, "tcp://10.0.0.3:1"), removed(3), removed(4, B)]
    assert most_at_once(events, "10.0.0.2") == 2


@pytest.mark.parametrize(
    ("host", "tasks", "job", "first"),
    [
        (Host(2, 16 * GIB, 15 * GIB), 1, LOCAL, '=2, threads_per_worker=4, memory_limit="6GiB"'),
        (Host(4, 8 * GIB, 7 * GIB, GIB), 4, LOCAL, '2, threads_per_worker=1, memory_limit="3200M'),
        (Host(1, 64 * GIB, 2 * GIB), 4, LOCAL, '=1, threads_per_worker=1, memory_limit="2GiB"'),
        (Host(1, 2 * GIB, 60 * GIB), 1, LOCAL, "give each call of `fit` a smaller part"),
        (Host(1), 4, Job(on_command_line=True), "`--nthreads 1 --memory-limit 2GiB`"),
        (Host(1, 10 * GIB, 10 * GIB), 1, Job(), "with 8GiB and 4 thread"),
    ],
)
def test_a_larger_limit_only_where_the_machine_has_room(host, tasks, job, first):
    fate = Fate(True, True, 2 * GIB, tasks=tasks, host=host)
    assert first in word(explain_death(Task("fit", 4), WORKER, fate, job)).fixes[0]


def test_smaller_pieces_do_not_help_the_task_that_joins_them():
    job = LOCAL._replace(collection=Collection("dataframe"))
    for name, helps in [("repartitiontofewer", False), ("read_csv", True)]:
        fixes = word(explain_death(Task(name, 4), WORKER, Fate(True, True), job)).fixes
        assert any("partitions" in fix for fix in fixes) == helps


def test_the_kernels_oom_counter_speaks_only_for_its_own_workers():
    for job, code in [(LOCAL, "host-oom"), (Job(), "process-died")]:
        told = explain_death(Task("fit", 4), WORKER, Fate(True, signal=9), job, oom_killed=True)
        assert told.code == code


@pytest.mark.parametrize(
    ("made", "change"),
    [
        ("dd.from_pandas(t, npartitions=2)", "`npartitions=16` in `from_pandas(...)` (In [1])"),
        ("dd.read_csv('a.csv')", '`blocksize="8MiB"`'),
        ("dd.read_csv('a.csv', blocksize='256MB')", '`blocksize="32MiB"`'),
        ("da.ones(shape, chunks=(800, -1))", "`chunks=(100, -1)`"),
        ("da.ones(shape, chunks=size)", '`chunks="10MiB"`'),
        ("load()", "where they are first made"),
    ],
)
def test_the_call_that_made_the_pieces_is_found_through_the_cells(made, change):
    line = "df.sum().compute()"
    sources = ["", f"raw = {made}", "other = da.ones(9, chunks=3)", "df = raw + 1\ndf = -df", line]
    call = cells.splitting(cells.behind(line, sources)[1])
    assert change in smaller_pieces(Collection("array", None, 80 * MIB, call)).text


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("a.rechunk({0: -1}).sum()", "in `rechunk(...)` (In [3]), keep `-1` only"),
        ("a.rechunk((4000, 4000)).sum()", "first made (`chunks=`), and in `rechunk(...)`"),
        ("a.map_blocks(lambda b: b + 1)", "`chunks=(100, 8)` in `ones(...)` (In [1])"),
        ("sum(a + b for b in [1])", "`chunks=(100, 8)` in `ones(...)` (In [1])"),
    ],
)
def test_the_pieces_are_those_that_the_task_got(line, fix):
    sources = ["", "a = da.ones(9, chunks=(800, 8))", "b = da.zeros(9, chunks=3)", line]
    calls = cells.behind(line, sources)[1]
    collection = Collection("array", None, None, cells.splitting(calls), *cells.resplitting(calls))
    assert fix in smaller_pieces(collection).text


def test_a_function_that_was_sent_by_value_is_found_by_its_name():
    sources = ["", "def f():\n    old()", "%%time\ndef f():\n    new()", "lambda: 1", "lambda: 2"]
    assert cells.line_of("f", 2, sources) == ("In [2]", 3, "new()", "f")
    assert cells.line_of("<lambda>", 1, sources) is None
    assert cells.line_of("<lambda>", 1, sources[:-1]).place == "In [3]"
