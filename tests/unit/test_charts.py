import random
import time
import tracemalloc
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_magic.model.cells import CellRecord, Level, Usage
from accel_magic.model.readings import Sample, Trace
from accel_magic.model.timeline import Activity, Band, Lane, Timeline
from accel_magic.monitor.activity import columns_for
from accel_magic.render import chart
from accel_magic.render.footer import footer_view
from accel_magic.render.timeline import cell_chart_view
from accel_magic.render.tips import tips
from accel_magic.render.watch import frame, static_view, status_html
from accel_magic.watcher.series import Recording, Series
from tests.support.cards import GIB
from tests.support.markup import Markup, levels

WEEK_S = 7 * 24 * 3600


@given(
    st.lists(st.tuples(st.floats(0.001, 500), st.integers(0, 10**12)), min_size=1, max_size=200),
    st.integers(1, 300),
)
def test_thinning_keeps_every_peak_near_its_time(steps, columns):
    series, samples, now = Series(0, 0.25, 32, forgets=False), [], 0
    for gap_s, level in steps:
        now += gap_s
        series.add(now, Sample(level, level))
        samples.append((now, level))
    end = now + 0.001
    trace = series.trace(0, end, columns).kernel_bytes
    assert max(filter(None, trace), default=0) == max(level for _, level in samples)
    reach = int(max(0.25, end / 16) / end * columns) + 1  # one bucket, in columns
    for at, level in samples:
        column = int(at / end * columns)
        assert max(v or 0 for v in trace[max(0, column - reach) : column + reach + 1]) >= level


def test_a_week_takes_bounded_memory_and_keeps_its_one_spike():
    recording = Recording(0)
    tracemalloc.start()
    for second in range(0, WEEK_S, 30):
        recording.add(second, Sample(9, 99 if second == 90 else 1, 50))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 500_000
    assert recording.trace(0, WEEK_S, 100, WEEK_S).kernel_bytes == [99] + [1] * 99
    assert recording.trace(WEEK_S - 60, WEEK_S, 10, WEEK_S).kernel_bytes == [1] * 10


def test_a_level_holds_forward_and_utilization_backward_but_not_over_a_gap():
    series = Series(0, 1, 100, forgets=True)
    for at, sample in [(1, Sample(5, 5, 90)), (4, Sample(7, 7, 10)), (6, Sample(problem="lost"))]:
        series.add(at, sample)
    trace = series.trace(0, 8, 8)
    assert trace.kernel_bytes == [None, 5, 5, 5, 7, 7, None, None]
    assert trace.utilization_pct == [None, 90, 10, 10, 10, 10, None, None]
    assert series.trace(3, 6, 3).kernel_bytes[0] == 5
    series.add(9, Sample(8, 8))
    assert series.trace(9, 12, 3, known_until=11).kernel_bytes == [8, 8, None]


@given(st.lists(st.none() | st.integers(0, 60)))
def test_a_path_draws_its_levels(heights):
    drawn = levels(chart.steps(heights, 64), 64)
    assert drawn + [None] * (len(heights) - len(drawn)) == heights


def test_every_cell_is_named_by_a_label_and_labels_do_not_overlap():
    bands = [Band(1, 0, 20), Band(2, 20, 20.1), Band(3, 20.1, 20.2, True), Band(4, 20.2, 60)]
    found = chart.bands(Timeline(0, 60, 0, [], bands), 90)
    assert [(label.text, label.failed) for label in found.labels] == [
        ("1", False),
        ("3", True),
        ("4", False),
    ]
    assert found.labels[1].right <= found.labels[2].x
    assert found.marks.count("M") == 1
    bands[2] = Band(3, 20.1, 20.2)
    assert chart.bands(Timeline(0, 60, 0, [], bands), 90).labels[1].text == "2-3"


def noisy_activity(cards, source):
    chance = random.Random(1)
    columns = columns_for(cards)

    def noise(top):
        return [chance.choice((0, None, top, chance.uniform(0, top))) for _ in range(columns)]

    lanes = [
        Lane(
            device,
            source,
            Trace(noise(80 * GIB), noise(80 * GIB), noise(100)),
            Sample(70 * GIB, 35 * GIB, 50, total_bytes=80 * GIB),
        )
        for device in [*(f"gpu{number}" for number in range(cards)), "host"]
    ]
    bands = [Band(n + 1, n * 60, n * 60 + 9, n % 3 == 0, n % 6 == 0) for n in range(10_000)]
    record = CellRecord(9999, source, 5, {"host": Usage(Level(1, GIB, 2 * GIB), "kernel")}, True)
    return Activity(Timeline(0, 600_000, 0, lanes, bands), record, [record] * 5)


@pytest.mark.parametrize("cards", [0, 1, 2, 4, 8, 10, 16, 56])
def test_the_worst_frame_is_under_70_kb(cards):
    assert len(frame_html(noisy_activity(cards, "\N{SNAKE}" * 96)).encode()) < 70_000


def frame_html(activity):
    return "".join((*frame(activity), status_html(activity, 0)))


def test_a_tip_has_its_slices_time_cells_and_highest_figures():
    spike = [GIB] * 240
    spike[81] = 9 * GIB
    card = Lane("gpu0", "", Trace(spike, [10 * GIB] * 240, [40, 60] * 120), Sample())
    lost = Lane("gpu1", "", Trace(*[[None] * 240] * 3), Sample())
    bands = [Band(1, -50, -5), Band(2, 10, 20.2), Band(3, 20.3, 20.6), Band(4, 59.5, 60.1)]
    found = [tip.splitlines() for tip in tips(Timeline(0, 60, 3600, [card, lost], bands))]
    assert found[20] == [
        time.strftime("%H:%M:%S, In [2] to In [3]", time.localtime(3560)),
        "gpu0: kernel 9.00 GiB, whole card 10.0 GiB, util 50%",
        "gpu1: n/a",
    ]
    assert [found[n][0][10:] for n in (0, 19, 21, 59)] == ["no cell", "In [2]", "no cell", "In [4]"]
    assert "kernel 1.00 GiB" in found[21][1]


@pytest.mark.parametrize("cards", [2, 8])
def test_a_cell_is_shown_on_its_highest_card_and_the_first_to_get_there_is_bold(cards):
    def cell(number, first, last):
        """Each card's start and peak, in GiB."""
        usages = {
            device: Usage(Level(start * GIB, peak * GIB, peak * GIB), "kernel")
            for device, (start, peak) in {
                "host": (20, 20),
                **{f"gpu{n}": (0, 0) for n in range(cards)},
                "gpu0": first,
                f"gpu{cards - 1}": last,
            }.items()
        }
        return CellRecord(number, "", 1, usages)

    recent = [cell(3, (0, 11), (0, 10)), cell(4, (0, 8), (10, 14)), cell(5, (8, 11), (14, 14))]
    activity = Activity(Timeline(0, 1, 0, [], []), recent[1], recent)
    five, four, three = frame(activity).cells.split("<tr")[2:]
    assert "~11.0 GiB gpu0" in three and f"~14.0 GiB gpu{cards - 1}" in four
    assert ["bold" in row for row in (three, four, five)] == [False, True, False]
    assert f"peak so far gpu{cards - 1} ~14.0 GiB" in Markup(status_html(activity, 0)).text


@given(st.text() | st.sampled_from(["<script>alert(1)</script>", '"><img src=x onerror=f()>']))
def test_any_text_stays_text(source):
    bands = [Band(1, 0, 1, True)]
    activity = noisy_activity(0, source)
    activity = activity._replace(timeline=activity.timeline._replace(bands=bands))
    static = Markup(static_view(activity, "static").html())
    assert Markup(frame_html(activity)).is_inert() and static.is_inert()
    assert [ElementTree.fromstring(image).tag[-3:] for image in static.images()] == ["svg"]


def test_a_sparkline_shows_a_spike_and_does_not_magnify_noise():
    def heights(level):
        html = footer_view(CellRecord(1, "", 1, {"host": Usage(level, "kernel")})).html()
        (line,) = Markup(Markup(html).images()[0]).all("polyline")
        return [13 - int(point.partition(",")[2]) for point in line["points"].split()]

    assert heights(Level(GIB, 2 * GIB, 3 * GIB)) == [0, 12, 6]
    assert heights(Level(GIB, GIB + 9000, GIB + 9000)) == [0, 0, 0]


@pytest.mark.parametrize(("others", "shown"), [(4 * GIB, False), (14 * GIB, True)])
def test_other_programs_flatten_a_cells_chart_only_near_the_limit(others, shown):
    own = (GIB // 8, GIB // 4)
    trace = Trace(kernel_bytes=own, used_bytes=tuple(others + level for level in own))
    lane = Lane("host", "", trace, Sample(others, own[0], total_bytes=16 * GIB))
    record = CellRecord(1, "", 1.0, {"host": Usage(Level(own[0], own[1], own[1]), "kernel")})
    view = cell_chart_view(Timeline(0, 1, 0, [lane], []), record)
    assert view.context["plot"].rows[0].top_bytes == (16 * GIB if shown else GIB // 2)
    assert ("others" in Markup(view.html()).text) == shown
