import csv
import io
import random
from datetime import datetime

import pytest

from accel_magic.model.cells import Usage
from accel_magic.model.cluster import WorkerLanes, WorkerStatus, WorkerUse
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import (
    HOST,
    DeviceStatus,
    Driver,
    HostDetails,
    Sample,
    Status,
    Trace,
)
from accel_magic.model.timeline import Activity, Lane, Timeline
from accel_magic.render import data, report
from accel_magic.render.footer import footer_view
from accel_magic.render.history import history_view
from accel_magic.render.status import status_view
from accel_magic.render.timeline import cell_chart_view, plot
from accel_magic.render.tips import tips
from accel_magic.render.watch import frame, static_view
from accel_magic.shell.footers import _changed_workers
from accel_magic.shell.live import _differs
from tests.support.cards import GIB
from tests.support.markup import Markup
from tests.support.records import card, cell

SILENT = "no report for 12 s"


def ram(gib, limit=4):
    size = int(gib * GIB)
    return DeviceStatus(HOST, "RAM", limit * GIB, size, size, 50, host=HostDetails("setting", 1))


def gpu(gib, uuid, own=1):
    return DeviceStatus(DeviceId("gpu", 0), "T4", 16 * GIB, gib * GIB, own * GIB, 80, uuid)


def status(*workers):
    return Status((ram(1),), (), Driver(), (), (), workers=workers)


def use(name, peak, host="a", *, end=0, deaths=0, **cards):
    devices = {"host": card(peak, end=end, limit_bytes=4 * GIB), **cards}
    return WorkerUse(name, host, devices, deaths)


def lane(device, gib, problem=None, columns=120):
    levels = [int(random.uniform(0.5, 1) * gib * GIB) for _ in range(columns)]
    trace = Trace(levels, levels, [random.uniform(0, 100) for _ in levels])
    return Lane(device, "", trace, Sample(gib * GIB, gib * GIB, 3, False, 0, problem, 4 * GIB))


def activity(*workers, recent=()):
    timeline = Timeline(0, 60, 1e9, [lane(HOST, 1, columns=240)], [], workers)
    return Activity(timeline, None, recent)


def both(view):
    return " ".join(view.text().split()), Markup(view.html()).text


def in_order(text, *parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)


def test_status_goes_by_host_with_the_fullest_first_by_its_share():
    view = status_view(
        status(
            WorkerStatus("roomy", "north", (ram(1),)),
            WorkerStatus("large", "south", (ram(8, limit=16),)),
            WorkerStatus("tight", "north", (ram(1.5, limit=2),)),
            WorkerStatus("carded", "west", (ram(0.5), gpu(15, "A"))),
        )
    )
    for text in both(view):
        assert in_order(text, "west", "carded", "north", "tight", "roomy", "south", "large")
        assert "15.0 GiB of 16.0 GiB" in text and "RAM 11.0 GiB of 26.0 GiB in all" in text


def test_status_sums_the_rest_and_counts_a_shared_card_once():
    workers = [
        WorkerStatus(f"w{n}", f"node{n // 10}", (ram(3 if n < 8 else 1), gpu(10, f"G{n // 10}")))
        for n in range(500)
    ]
    view = status_view(status(*workers))
    assert len(view.lines) < 25
    for text in both(view):
        assert in_order(text, "node0", "w7", "2 more", "2.00 GiB of 8.00 GiB", "49 other hosts")
        assert in_order(text, "490 more", "490 GiB of 1.91 TiB", "49 cards", "490 GiB of 784 GiB")
    assert len(data.status_json(status(*workers))["workers"]) == 500


def test_a_silent_worker_has_no_figures_and_a_lost_cluster_is_said_once():
    silent = [WorkerStatus(f"w{n}", "a", (ram(3),), SILENT) for n in range(500)]
    for text in both(status_view(status(WorkerStatus("heard", "a", (ram(2),)), silent[0]))):
        assert f"worker w0 on a n/a: {SILENT}" in text and "1 without figures" in text
        assert "3.00 GiB" not in text
    for text in both(status_view(status(*silent))):
        assert text.count(SILENT) == 1 and "500 workers on a (w0, w1, w2, ...)" in text


def test_a_footer_and_the_history_name_the_fullest_the_dead_and_the_silent():
    workers = [use(f"w{n}", 1, f"node{n % 5}", end=0.5) for n in range(497)]
    workers += [
        WorkerUse("quiet", "a", {"host": Usage(problem=SILENT)}),
        use("carded", 1, gpu0=card(14, limit_bytes=16 * GIB)),
        use("killed", 3.75, deaths=4),
    ]
    record = cell(3, workers=workers)
    for text in both(footer_view(record)):
        assert in_order(text, "worker killed on a died 4 times", "~3.75 GiB of 4.00 GiB", "carded")
        assert "gpu0 peak ~14.0 GiB of 16.0 GiB" in text and "497 more on 5 hosts" in text
        assert "kept +248 GiB in all" in text and f"worker quiet on a n/a: {SILENT}" in text
    quick = cell(4, seconds=0.1, workers=[use("idle", 0)])
    for text in both(history_view([record, quick], 2)):
        assert "died 4 times" in text and "498 more" in text and SILENT in text
        assert "idle" not in text and "~ sampled" in text
        assert in_order(text, "Highest peak", "a worker's RAM ~3.75 GiB", "source")


def test_what_was_kept_is_not_told_from_reports_that_stop_short():
    workers = [use(str(n), 4 - n, end=1)._replace(unreported_s=s) for n, s in enumerate([0.3, 0])]
    workers += [use("quiet", 1, end=1)._replace(unreported_s=12), use("heard", 1, end=1)]
    _, behind, complete, rest = footer_view(cell(1, workers=workers)).lines
    assert "kept" not in behind + rest and "kept +1.00 GiB" in complete


@pytest.mark.parametrize(
    ("workers", "earned"),
    [
        ([], False),
        ([use(str(n), 0.01) for n in range(500)], False),
        ([use("0", 0.1)], True),
        ([use(str(n), 0.02, end=0.02) for n in range(4)], True),
        ([use("0", 0, deaths=1)], True),
    ],
)
def test_workers_alone_can_earn_a_footer(workers, earned):
    assert _changed_workers(workers) == earned


def test_exports_give_workers_the_kernels_keys_and_few_columns():
    now = data.status_json(status(WorkerStatus("0", "a", (ram(1),))))
    assert now["workers"] == [
        {"name": "0", "host": "a", "devices": now["devices"], "problem": None}
    ]
    workers = [use("=1+1", 3, deaths=2), use("1", 1, gpu0=card(9))]
    cells = [data.cell_json(cell(1)), data.cell_json(cell(2, workers=workers))]
    assert cells[1]["workers"][1]["devices"]["gpu0"].keys() == cells[1]["devices"]["host"].keys()
    assert "workers" not in data.history_csv(cells[:1])
    _, row = csv.DictReader(io.StringIO(data.history_csv(cells)))
    assert {key: value for key, value in row.items() if key.startswith("workers")} == {
        "workers": "2",
        "workers_deaths": "2",
        "workers_host_peak_bytes": str(3 * GIB),
        "workers_host_peak_worker": "'=1+1",
        "workers_card_peak_bytes": str(9 * GIB),
        "workers_card_peak_worker": "1",
    }


def test_a_chart_is_bounded_keeps_the_sum_and_does_not_draw_silence_as_a_level():
    cards = [lane(f"gpu{n}", 3 if n == 5 else 1) for n in range(8)]
    workers = [WorkerLanes(f"w{n}", "ab"[n % 2], [*cards, lane(HOST, 2)]) for n in range(9)]
    workers[1] = WorkerLanes("w1", "b", [lane(HOST, 2, SILENT)])
    workers.append(WorkerLanes("the rest", None, [lane(HOST, 3)], 491))
    shown = activity(*workers)
    drawn = plot(shown.timeline)
    owners = list(dict.fromkeys(row.owner for row in drawn.rows))
    assert owners == ["", "worker w0", "worker w2", "worker w1", "worker w3", "sum of 491 more"]
    assert {row.id for row in drawn.rows} == {"RAM", "gpu5"} and "5 more workers" in drawn.note
    (silent,) = [row for row in drawn.rows if row.owner == "worker w1"]
    assert (silent.bar, silent.utilization_pct, silent.memory_text) == (
        None,
        None,
        f"n/a: {SILENT}",
    )
    assert all("worker w0 gpu5: " in tip for tip in tips(shown.timeline))
    assert sum(map(len, frame(shown))) < 50_000
    for text in both(static_view(shown, "")):
        assert f"worker w1 on b n/a: {SILENT}" in text


def test_between_cells_the_live_view_moves_with_workers_but_not_with_their_noise():
    def shown(name, gib, problem=None):
        return activity(WorkerLanes(name, "a", [lane(HOST, gib, problem)]))

    assert not _differs(shown("0", 1), shown("1", 1))
    assert not _differs(shown("0", 1, "for 5 s"), shown("0", 1, "for 6 s"))
    assert _differs(shown("0", 1), shown("0", 2))
    assert _differs(shown("0", 1), shown("0", 1, SILENT))
    assert _differs(activity(), shown("0", 1))


def test_names_hosts_and_problems_stay_text():
    text = '"><script>\x1b$x$' + "y" * 5000
    now = status(*(WorkerStatus(text, text, (ram(1),), problem) for problem in (None, text)))
    record = cell(1, workers=[use(text, 1, text, deaths=1)])
    shown = activity(WorkerLanes(text, text, [lane(HOST, 1, text)]), recent=[record])
    whole = report.Report(datetime.now(), "", now, shown.timeline, [record], 1, [], [])
    views = [static_view(shown, ""), cell_chart_view(shown.timeline, record), status_view(now)]
    for html in (*frame(shown), report.report_html(whole), *(view.html() for view in views)):
        assert Markup(html).is_inert() and "y" * 300 not in html
    for plain in (report.report_markdown(whole), *(view.text() for view in views)):
        assert "<script>" in plain and "\x1b" not in plain and "y" * 300 not in plain
