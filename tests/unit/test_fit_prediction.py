"""From two small timelines to the batch that fits."""

import pytest

from accel_magic.model.fit import Fit, Option
from accel_magic.model.units import MIB
from accel_magic.render.fit import fit_view
from accel_magic.trials.fit.budget import Budget, confirm
from accel_magic.trials.fit.prediction import Demands, Event, Prediction, Timeline


def timeline(sizes, batch):
    return Timeline(batch, [Event(size) for size in sizes(batch)])


def predict(sizes):
    return Prediction(timeline(sizes, 2), timeline(sizes, 7))


@pytest.mark.parametrize(
    ("sizes", "at_100"),
    [
        (lambda n: [1000, -1000, 30 * n, -30 * n], 3000),  # both trials peak at 1000
        (lambda n: [500 + 10 * n], 1500),
        (lambda n: [10 * n, 4 * n * n], 41_000),
        (lambda n: [700, 10 * n, *[3, -3] * n], 1703),  # the two runs differ in their events
        (lambda n: [20 * n, 70 * n, *[3, -3] * n], 9003),  # and 20 x 7 is 70 x 2
    ],
)
def test_each_allocation_is_extrapolated_by_itself(sizes, at_100):
    assert predict(sizes).trial_bytes(100) == at_100


@pytest.mark.parametrize(
    ("demands", "peak"),
    [
        (Demands(), 1100),
        (Demands("forward"), 1500),
        (Demands("always"), 1600),
        (Demands("forward", keeps_variables=True), 1700),
        (Demands(resident_bytes=1000, update_bytes=900), 2400),
    ],
)
def test_what_a_real_step_holds_is_added(demands, peak):
    def step(n):
        forward = [Event(20 * n), Event(80 * n)]
        backward = [Event(10 * n, False), Event(-10 * n, False), Event(-80 * n, False, 500)]
        return Timeline(n, forward + backward, 500)

    assert Prediction(step(2), step(7)).peak_bytes(10, demands) == peak


def test_tensors_in_the_heap_need_more_room_than_larger_ones(monkeypatch):
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    prediction, budget = predict(lambda n: [n * MIB] * 5), Budget(200 * MIB, in_ram=True)
    assert budget.option(None, prediction, Demands()).largest_batch == 40
    assert budget.surely_fits(prediction, Demands()) == 22


@pytest.mark.parametrize(("holes", "largest"), [([200], 28), ([20] * 5, 20), ([10] * 10, 17)])
def test_a_hole_in_the_heap_is_room_only_for_the_tensors_that_fit_it(monkeypatch, holes, largest):
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    budget = Budget(260 * MIB, in_ram=True, holes=tuple(hole * MIB for hole in holes))
    assert budget.surely_fits(predict(lambda n: [n * MIB] * 5), Demands()) == largest


def test_small_tensors_fit_where_all_the_room_is_in_the_heap(monkeypatch):
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    budget = Budget(190 * MIB, in_ram=True, holes=(200 * MIB,))
    demands = Demands(resident_bytes=MIB, small_share=1)
    assert budget.option(None, predict(lambda n: [n * MIB] * 5), demands).largest_batch == 20


@pytest.mark.parametrize(("holes", "largest"), [((), 6), ((18 * MIB,) * 2, 5)])
def test_a_large_gradient_in_the_heap_loses_blocks_of_its_size(monkeypatch, holes, largest):
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    steps = (Timeline(n, [Event(40 * n * MIB)], 20 * MIB) for n in (2, 7))
    demands = Demands(small_share=1, largest_small_weight=20 * MIB)
    option = Budget(320 * MIB, True, holes).option(None, Prediction(*steps), demands)
    assert option.largest_batch == largest


@pytest.mark.parametrize(("hole", "usable"), [(400, 1000), (600, 900)])
def test_a_long_run_gets_a_margin_where_the_room_is_mostly_holes(hole, usable):
    assert Budget(1000, True, (hole,)).for_a_long_run().usable_bytes == usable


def test_a_pass_that_fails_lowers_the_answer_until_one_runs():
    def sizes(n):
        return [10 * n]

    tried = []

    def run(size, ballast):
        tried.append((size, ballast))
        return timeline(sizes, size) if size <= 70 else None

    demands = Demands(resident_bytes=200)
    found, budget, _ = confirm(
        run, predict(sizes), timeline(sizes, 2), demands, Budget(1000), 950, 50
    )
    assert tried == [(80, 150), (65, 150)]
    assert budget.option(None, found, demands).largest_batch == 65


def test_the_view_keeps_a_users_name_as_text_and_points_to_a_fix_only_if_there_is_one():
    fit = Fit("gpu0", MIB, 8, (Option(None, 0, None),), 0, tried=(1,), leftovers=("<b>x",))
    view = fit_view(fit, released=False, fixable=False)
    assert view.lines[0] == "Even a batch of 1 does not fit on gpu0"
    assert "&lt;b&gt;x" in view.html() and "%accel fix" not in view.text()
    assert "%accel fix" in fit_view(fit, released=False, fixable=True).text()
