"""Workers that fill memory together: the figures, the user's setting, and the retry."""

import pytest

from accel_magic.diagnose.children.caches import find_cache, with_course
from accel_magic.diagnose.children.copies import copies_of, crowd_at, in_children
from accel_magic.diagnose.children.settings import find_batch, find_setting
from accel_magic.diagnose.death import explain_death
from accel_magic.diagnose.engine import diagnose
from accel_magic.diagnose.retry import NoRetry, write_retry
from accel_magic.model.children import Child
from accel_magic.model.death import Death
from accel_magic.model.device_id import DeviceId
from accel_magic.model.diagnosis import Evidence, Failure, Location, Share
from accel_magic.model.holders import Holder, Holders
from accel_magic.model.readings import HOST, DeviceStatus, Sample, Trace
from accel_magic.model.snapshot import Count, RamPressure, Snapshot
from accel_magic.model.timeline import Lane, Line
from accel_magic.model.units import GIB, MIB
from accel_magic.monitor.watches.growth import GrowthWatch
from accel_magic.monitor.watches.pressure import PressureWatch

KILLED = (
    "TerminatedWorkerError: A worker process managed by the executor was unexpectedly terminated."
    " The exit codes of the workers are {SIGKILL(-9)}"
)
CALL = "out = Parallel(n_jobs=8)(jobs)"
TABLE = Holder("table", HOST, 2 * GIB, "list", "variable", length=100, cell="In [1]")


def workers(number, size, role="pool", device=HOST, ended_at=None):
    sizes = {device: size}
    return [Child(n, "python", sizes, sizes, role, ended_at=ended_at) for n in range(number)]


def failed(text, children, cells=("", CALL), device=HOST, remote=""):
    line = Line(f"In [{len(cells) - 1}]", 1, cells[-1])
    failure = Failure(text, Location(*line, trail=(line,)), origin="exception", remote=remote)
    evidence = Evidence(
        failure,
        devices={device: DeviceStatus(device, "", 16 * GIB, 4 * GIB, 3 * GIB)},
        kept={device: (Share(2 * GIB, "In [1]"),)},
        holders=Holders([TABLE]),
        children=tuple(children),
        cells=cells,
    )
    return diagnose([evidence])[0]


def test_a_killed_pool_gets_the_number_that_fits_and_a_retry():
    earlier_call = workers(8, GIB, ended_at=1.0)
    found = failed(KILLED, [*earlier_call, *workers(8, 3 * GIB, ended_at=60.0)])
    assert "8 x 3.00 GiB is 24.0 GiB, and 12.0 GiB is all" in " ".join(found.findings)
    assert found.fixes[0].startswith("set `n_jobs=3` in place of 8 (In [1])")
    assert not (found.held or found.kept or "`del`" in str(found.fixes))
    retry = write_retry(found, found.changes[0], ["", CALL], ())
    assert retry.code == CALL.replace("8", "3")


def test_workers_that_share_a_card():
    card, text = DeviceId("gpu", 0), "RuntimeError: CUDA error: out of memory"
    found = failed(text, workers(8, 2 * GIB, device=card, ended_at=1.0), device=card, remote=text)
    assert found.code == "device-oom" and "`n_jobs=4`" in found.fixes[0]


@pytest.mark.parametrize(("size", "gib"), [(100 * MIB, 5), (2 * GIB, 40)])
def test_fewer_workers_are_no_cure_for_one_large_request(size, gib):
    text = (
        f"MemoryError: Unable to allocate {gib}.0 GiB for an array with shape ({gib << 27},)"
        " and data type float64"
    )
    found = failed(text, workers(8, size, ended_at=1.0), remote=text)
    assert found.code == "host-oom" and not any(found.changes)
    assert not any(word in str(found.fixes) for word in ("n_jobs", "%accel free", "`del`"))


@pytest.mark.parametrize(
    ("cells", "role", "expected"),
    [
        (
            ["N = 4", "s = Search(m, n_jobs=N)", "other = Search(n_jobs=4)", "s.fit()"],
            "pool",
            ("N", 4, "In [0]"),
        ),
        (["s = Search(Forest(n_jobs=1), n_jobs=-1)", "s.fit()"], "pool", ("n_jobs", -1, "In [0]")),
        (
            ["class CFG:\n    w = 4", "list(DataLoader(d, num_workers=CFG.w))"],
            "loader",
            ("CFG.w", 4, "In [0]"),
        ),
        (["with Pool(os.cpu_count()) as p: p.map(f, x)"], "pool", ("processes", 0, "In [0]")),
        (["!torchrun --nproc_per_node=4 t.py"], "rank", ("--nproc_per_node", 4, "In [0]")),
        (["with mp.Pool(initializer=f) as p: p.map(f, x)"], "pool", ("processes", 0, "In [0]")),
        (["catboost.Pool(data=x)"], "pool", None),
        (["ThreadPoolExecutor(max_workers=4)"], "pool", None),
        (["s = Search(n_jobs=4)", "s = Search()", "s.fit()"], "pool", None),
    ],
)
def test_the_users_own_setting(cells, role, expected):
    found = find_setting(cells, role, 4)
    assert (found and (found.name, found.value, found.cell)) == expected


def test_no_retry_where_either_of_two_loaders_could_be_meant():
    cells = ["", "a = DataLoader(x, num_workers=8)\nb = DataLoader(y, num_workers=8)", "fit(a, b)"]
    found = failed(KILLED, workers(8, 3 * GIB, "loader", ended_at=1.0), cells)
    assert found.fixes[0].startswith("set `num_workers=3` in place of 8 (In [1])")
    with pytest.raises(NoRetry):
        write_retry(found, found.changes[0], cells, ())


def test_no_retry_with_tasks_that_are_partly_used_up():
    cells = ["", "jobs = (delayed(f)(n) for n in range(9))", CALL]
    found = failed(KILLED, workers(8, 3 * GIB, ended_at=1.0), cells)
    with pytest.raises(NoRetry, match="used up"):
        write_retry(found, found.changes[0], cells, ["jobs"])


@pytest.mark.parametrize(("rise", "advice"), [(0, "`n_jobs=4`"), (9 * GIB, "`table`")])
def test_pressure_is_put_down_to_whoever_grew(rise, advice):
    snapshot = Snapshot(
        1.0,
        pressure=RamPressure(7 * GIB, 7 * GIB, 7 * GIB),
        counted=Count(1.0, Holders([TABLE])),
        in_children={HOST: in_children(workers(8, GIB // 2), HOST, ["", CALL])},
        kernel_rise_bytes=rise,
    )
    fixes = PressureWatch().observe(snapshot).fixes
    assert advice in fixes[0] and (rise or "table" not in str(fixes))


@pytest.mark.parametrize("theirs", [True, False])
def test_growth_is_put_down_to_whoever_grew(theirs):
    watch, found = GrowthWatch(), None
    for second in range(1, 14):
        level = 9 * GIB + second * 256 * MIB
        each = GIB + theirs * second * 32 * MIB
        trace = Trace(*([level] if "bytes" in name else [None] for name in Trace._fields))
        lane = Lane(HOST, "", trace, Sample(level, level, total_bytes=16 * GIB))
        held = {HOST: in_children(workers(8, each), HOST, ["", CALL])}
        found = found or watch.observe(Snapshot(second, lanes=[lane], in_children=held))
    assert found.code == "memory-growth" and ("`n_jobs=4`" in str(found.fixes)) == theirs


def test_a_post_mortem_counts_the_workers():
    death = Death(
        0, True, "SIGKILL", None, True, 3, CALL, used_bytes=16 * GIB, total_bytes=16 * GIB
    )
    fixes = explain_death(death._replace(holders=[TABLE], children=workers(8, 3 * GIB // 2))).fixes
    assert "`n_jobs=4` in place of 8 (In [3])" in fixes[0] and "table" not in str(fixes)


def test_a_pool_with_no_size_is_told_the_argument():
    cells = ["", "out = list(ProcessPoolExecutor().map(f, x))"]
    found = failed(KILLED, workers(8, 3 * GIB, None, ended_at=1.0), cells)
    assert found.fixes[0].startswith("pass `max_workers=3` to `ProcessPoolExecutor` (In [1])")
    retry = write_retry(found, found.changes[0], cells, ())
    assert retry.code == cells[1].replace("()", "(max_workers=3)")


CACHED = "class Scans:\n    def __getitem__(self, i):\n        {}\n        return self.seen[i]"
LOOP = "for x in DataLoader(Scans(), num_workers=8): pass"


@pytest.mark.parametrize("number", [1, 8])
def test_fewer_workers_are_no_cure_for_a_data_set_that_keeps_its_items(number):
    cells = ["", CACHED.format("self.seen[i] = read(i)"), LOOP]
    found = failed(KILLED, workers(number, 11 * GIB // number, "loader", ended_at=1.0), cells)
    assert "without keeping it in `self.seen` (In [1], line 3)" in found.fixes[0]
    assert not any(found.changes)


@pytest.mark.parametrize(
    "line",
    [
        "row = {}; row['x'] = read(i)",
        "if len(self.seen) < 9: self.seen[i] = read(i)",
        "self.seen.clear(); self.seen[i] = read(i)",
    ],
)
def test_what_stays_small_is_no_such_cache(line):
    assert find_cache([CACHED.format(line), LOOP]) is None


@pytest.mark.parametrize(
    ("role", "seconds", "rate", "before", "keeps"),
    [
        ("loader", 80, 100 * MIB, 0, True),
        ("loader", 80, GIB, 0, False),  # a late jump
        ("loader", 2, 4 * GIB, 0, False),
        ("loader", 2, 4 * GIB, 8, True),
        ("loader", 2, 4 * GIB, 4, False),  # the same cell again
        ("pool", 80, 100 * MIB, 8, False),
    ],
)
def test_the_figures_can_show_that_items_are_kept(role, seconds, rate, before, keeps):
    earlier = copies_of(workers(before, 8 * GIB // (before or 1), role), HOST, ())
    copies = with_course(copies_of(workers(4, 2 * GIB, role), HOST, ()), rate, seconds, earlier)
    first = crowd_at(copies, 9 * GIB, 10 * GIB).fixes[0]
    assert ("keeps what it has read" in str(first)) == keeps


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["def f(batch_size=32): pass", "BATCH_SIZE = 64\ngo(f, BATCH_SIZE)"], ("BATCH_SIZE", 64)),
        (["def f():\n    DataLoader(d, batch_size=16)", "go(f)"], ("batch_size", 16)),
        (["BS = 8", "def f():\n    DataLoader(d, batch_size=BS)", "go(f)"], ("BS", 8)),
        (["BATCH_SIZE = 64\ngo(f)"], None),
        (["!torchrun train.py --batch-size 256 --eval-batch-size 8"], ("--batch-size", 256)),
        (["!python train.py --batch_size=$size"], None),
        (["!python a.py --bs 8\n!python b.py --bs 16"], None),
        (["!python train.py --bs 8 --gradient_accumulation_steps 4"], None),
        (["go(L(a, batch_size=8), L(b, batch_size=16))"], None),
        (["go(L(a, batch_size=8), L(b, batch_size=len(b)))"], None),
        (["Trainer(accumulate_grad_batches=4).fit(L(a, batch_size=8))"], None),
    ],
)
def test_the_only_batch_size(cells, expected):
    found = find_batch(cells)
    assert (found and (found.name, found.value)) == expected
