import pytest

from accel_magic.model.cells import Usage
from accel_magic.model.peak import PeakBreakdown
from accel_magic.monitor.reruns import Reruns
from accel_magic.render.footer import footer_view
from tests.support.markup import Markup
from tests.support.records import card, cell, level


def since(*runs, ids=None):
    """The last run's line of changes."""
    reruns = Reruns()
    for run, cell_id in zip(runs, ids or ["a"] * len(runs), strict=True):
        rerun = reruns.add(run, cell_id)
    view = footer_view(runs[-1]._replace(rerun=rerun))
    assert ("Since" in Markup(view.html()).text) == bool(rerun)
    return "".join(view.lines[1:])


def test_time_and_each_peak_that_changed():
    before = cell(1, card(11.8), card(2), card(3), seconds=12.4)
    assert since(before, cell(2, card(6.1), card(2.05), card(4), seconds=6.2)) == (
        "Since In [1]: 6.2 s, was 12.4 s"
        " | gpu0 peak ~6.10 GiB, was ~11.8 GiB | gpu2 peak ~4.00 GiB, was ~3.00 GiB"
    )


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (cell(1, seconds=100), cell(2, seconds=110)),
        (cell(1, seconds=1), cell(2, seconds=1.4)),
        (cell(1, card(40)), cell(2, card(41))),
        (cell(1, card(0.1)), cell(2, card(0.14))),
        (cell(1, card(8)), cell(2, Usage(problem="the card was lost"))),
        (cell(1, card(8, scope="device")), cell(2, card(2))),
        (cell(1, seconds=30, peak_by=PeakBreakdown("host", 0, True, 0, {}, ())), cell(2)),
        (cell(1, card(2), seconds=1, failed=True), cell(2, card(8))),
        (cell(1, card(8)), cell(2, card(2), seconds=1, failed=True)),
    ],
)
def test_noise_and_unfair_comparisons_give_nothing(before, now):
    assert since(before, now) == ""


def test_a_failure_is_the_before_of_a_peak_that_it_passed_and_never_of_time():
    finished, now = cell(1, card(8), seconds=20), cell(3, card(6))
    start = "Since In [1]: 10.0 s, was 20.0 s | gpu0 peak ~6.00 GiB, was "
    out_of_memory, typo = (cell(2, card(peak), seconds=2, failed=True) for peak in (14, 7))
    assert since(finished, out_of_memory, now) == start + "~14.0 GiB when In [2] failed"
    assert since(finished, typo, now) == start + "~8.00 GiB"


def test_a_peak_under_the_cache_is_the_frameworks():
    before = cell(1, card(12, 0, 12, torch=level(11.8, exact=True)))

    def after(allocated, **fields):
        return since(before, cell(2, card(12, 12, 12, torch=allocated), **fields))

    assert after(level(6.1)) == "Since In [1]: gpu0 torch peak ~6.10 GiB, was 11.8 GiB"
    # Under its old record the peak is sampled, so the same work can look smaller.
    assert after(level(10)) == ""
    assert "~10.0 GiB, was 11.8" in after(level(10), source="train(amp=True)")
    assert "peak" not in after(level(0), seconds=0.05)


def test_a_child_is_compared_by_the_driver_though_torch_has_started():
    idle = level(1, 1, 1, exact=True)
    runs = cell(1, card(9, 1, 1, torch=idle)), cell(2, card(5, 1, 1, torch=idle))
    assert since(*runs).endswith("gpu0 peak ~5.00 GiB, was ~9.00 GiB")


def test_a_peak_that_was_inherited_says_so():
    assert since(cell(1, card(2)), cell(2, card(7, 5, 5))).endswith("(began 5.00 GiB higher)")


def test_an_id_counts_for_more_than_the_source():
    first, other = cell(1, seconds=20), cell(2, seconds=30)
    assert since(first, other, ids="ab") == ""
    assert "In [1]" in since(first, other, cell(3, source="quite_new()"), ids="aba")


@pytest.mark.parametrize(
    ("before", "now", "alike"),
    [
        ("train(batch=64)", "# smaller\ntrain(batch=32)", True),
        ("train(model)", "%%accel\ntrain(model, amp=True)", True),
        ("x = np.ones((n, n), 'float64')", "x = np.ones((n, n), 'float32')", True),
        ("model.fit(x, y)", "model.score(x, y)", False),
        ("a = np.ones((n, n, 3))", "b = np.ones((n, n, 3))", False),
    ],
)
def test_without_an_id_a_cell_is_known_by_its_source(before, now, alike):
    runs = cell(1, source=before, seconds=20), cell(2, source="load()"), cell(3, source=now)
    assert since(*runs, ids=[None] * 3) == ("Since In [1]: 10.0 s, was 20.0 s" if alike else "")


@pytest.mark.parametrize(("between", "found"), [(49, True), (50, False)])
def test_only_recent_cells_are_searched(between, found):
    others = [cell(2, source=f"step_{number}()") for number in range(between)]
    runs = [cell(1, seconds=20), *others, cell(3)]
    assert bool(since(*runs, ids=[None] * len(runs))) == found
