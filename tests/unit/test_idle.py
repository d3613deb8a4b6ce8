"""A mostly idle device: which lines count as input, and what is said of them."""

import sys
import textwrap

import pytest

from accel_magic.diagnose.speed import verdict
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import (
    HOST,
    Build,
    DeviceStatus,
    Driver,
    HostDetails,
    Sample,
    Status,
    Trace,
)
from accel_magic.model.setup import Setup
from accel_magic.model.snapshot import InputTime, Snapshot
from accel_magic.model.speed import DevicePace, Feeder, Pace, StackSample
from accel_magic.model.timeline import Lane, Line
from accel_magic.model.units import GIB
from accel_magic.monitor.watches.speed import SpeedOptions, SpeedWatch
from accel_magic.program import loops

LINE = Line("In [3]", 2, "image = Image.open(path)", "load")
RAM = DeviceStatus(HOST, "RAM", host=HostDetails("machine", 4))
LOADING = StackSample("input", "torch", Feeder("function", "load", LINE, framework="torch"))
COMPUTING, OTHER = StackSample("compute", "torch"), StackSample("other")


def feeds(body, callee):
    """Whether the line marked `# here` is input, in a cell and in a function alike."""
    source = "for i in rows:\n" + textwrap.indent(body, "    ")
    number = next(n for n, line in enumerate(source.splitlines(), 1) if "# here" in line)
    cell = compile(source, "cell", "exec")
    defined = compile("def f(model):\n" + textwrap.indent(source, "    "), "cell", "exec")
    function = next(each for each in defined.co_consts if isinstance(each, type(cell)))
    steps = frozenset(("model", "step", ".train_on_batch"))
    found = loops.feeds_step(cell, number, callee, steps)
    assert loops.feeds_step(function, number + 1, callee, steps) == found
    return found


@pytest.mark.parametrize(
    ("body", "callee"),
    [
        ("x = load(i)  # here\nmodel(x)", "load"),
        ("x, y = load(i)  # here\nx = x.to(device)\nloss = error(model(x), y)", "load"),
        ("w = step(w, *load(i))  # here", "load"),
        ("x = [read(p) for p in paths]  # here\nx = model(np.stack(x))", "read"),
        ("xs = []\nfor p in paths:\n    xs.append(read(p))  # here\nmodel(np.stack(xs))", "read"),
        (
            "for n in range(8):\n    xs[n] = np.load(n)  # here\nkeras_model.train_on_batch(xs)",
            None,
        ),
        ("batch = tokenizer(\n    texts[i],  # here\n    padding=True)\nmodel(**batch)", None),
        ("x = load(i) if i else first  # here\nif x is None:\n    continue\nmodel(x)", "load"),
        ("x = np.load(i)  # here\nnp.save(i, model(x))", None),
    ],
)
def test_what_goes_into_a_model_is_input(body, callee):
    assert feeds(body, callee)


@pytest.mark.parametrize(
    ("body", "callee"),
    [
        ("x = load(i)  # here\nsave(x)", "load"),
        ("out = model(x)\nscore = auc(y, out)  # here", "auc"),
        ("score = auc(y, model(x))  # here", "auc"),
        ("model(x)\ntorch.save(model.state_dict(), path)  # here", None),
        ("state = env.advance(action)  # here\naction = model(state)", None),
        ("x = load(i)  # here\nx = ready[i]\nmodel(x)", "load"),
        ("time.sleep(1)  # here\nmodel(x)", None),
        ("w = step(w, x)  # here", "step"),
    ],
)
def test_other_work_in_a_loop_is_not(body, callee):
    assert not feeds(body, callee)


def test_a_function_that_a_loop_calls_is_its_body():
    def one(load, model):
        number = sys._getframe().f_lineno + 1
        x = load()
        model(x)
        return number

    call = one.__code__, one(int, str), "load", frozenset(["model"])
    assert loops.feeds_step(*call, repeated=True) and not loops.feeds_step(*call)


def play(sample_at, utilization_at, seconds=40, setup=None, **last):
    """The notice that a cell is left with."""
    status = Status((RAM,), (), Driver(), (), ())
    machine = status, setup or Setup(start_method="fork")
    watch, notice = SpeedWatch(lambda: SpeedOptions(30), lambda: machine), None
    for tick in range(1, 4 * seconds + 1):
        now = tick / 4
        trace = Trace([GIB], [GIB], [utilization_at(now)])
        lanes = [] if tick % 4 else [Lane("gpu0", "T4", trace, Sample(GIB, GIB))]
        snapshot = Snapshot(
            now, False, "train()", now, lanes, stack_sample=sample_at(now), line=LINE
        )
        snapshot = snapshot._replace(ended=True, **last) if now == seconds else snapshot
        notice = watch.observe(snapshot) or notice
    return notice


def steady(sample, utilization=12, **options):
    return play(lambda t: sample, lambda t: utilization, **options)


def test_a_plain_function_is_named_with_its_line_and_share():
    elsewhere = LOADING._replace(feeder=LOADING.feeder._replace(line=LINE._replace(line_number=3)))
    cycle = [*[LOADING] * 6, *[elsewhere] * 2, *[COMPUTING] * 2]
    found = play(lambda t: cycle[int(4 * t) % 10], lambda t: 12)
    assert found.title == "gpu0 is waiting for your function `load`"
    assert found.location[:4] == LINE
    assert "about 80% of the cell's time, and this line about 60%" in found.findings[1]
    assert "`DataLoader(dataset, batch_size=None, num_workers=4)`" in found.fixes[0]


def test_a_plain_function_is_found_beside_a_quick_loader_that_was_timed():
    timed = InputTime(0.1, feeder=Feeder("DataLoader", workers=0, framework="torch"))
    assert steady(LOADING, input_time=timed).facts["source"] == "function"


def test_a_plain_functions_fix_suits_its_framework_and_system():
    assert "`.py` file" in steady(LOADING, setup=Setup(start_method="spawn")).fixes[0]
    in_jax = LOADING._replace(feeder=LOADING.feeder._replace(framework="jax"))
    assert "DataLoader" not in str(steady(in_jax).fixes)


@pytest.mark.parametrize(
    ("has", "advised"),
    [
        ({"serial map"}, {"give each `map`", ".prefetch(", ".cache("}),
        ({"serial map", "prefetch", "cache"}, {"give each `map`"}),
        ({"generator", "prefetch"}, {"yield only", ".cache("}),
        ({"prefetch", "cache"}, set()),
        ({"tuning"}, {".cache("}),
        ({"prefetch", "random map"}, {".cache(", "a later `map`"}),
        ({"prefetch", "early shuffle"}, {".cache(", "shuffle again"}),
    ],
)
def test_tf_data_is_told_only_what_it_lacks(has, advised):
    feeder = Feeder("tf.data", "decode", LINE, framework="tensorflow", has=frozenset(has))
    fixes = str(steady(StackSample("input", "tensorflow", feeder)).fixes)
    known = (
        "give each `map`",
        "yield only",
        ".prefetch(",
        ".cache(",
        "a later `map`",
        "shuffle again",
    )
    assert {fix for fix in known if fix in fixes} == advised


def unbatched(*has):
    return COMPUTING._replace(feeder=Feeder("pipeline", framework="torch", has=frozenset(has)))


def test_a_pipeline_is_told_only_what_it_lacks():
    found = steady(unbatched())
    assert (found.code, found.cause) == ("input-bound", "one-at-a-time")
    assert "on a list" in found.fixes[0] and "batch_size" in found.fixes[0]
    assert "batch_size" not in steady(unbatched("batch size")).fixes[0]
    assert "on a list" not in steady(unbatched("list")).fixes[0]
    assert "`pad_token`" in steady(unbatched("no padding")).fixes[0]


@pytest.mark.parametrize(
    ("sample", "utilization"),
    [(LOADING, 90), (LOADING, 0), (unbatched(), 90), (OTHER, 0), (OTHER, 12), (COMPUTING, 90)],
)
def test_a_busy_card_and_one_that_merely_holds_a_model_get_nothing(sample, utilization):
    assert steady(sample, utilization) is None


def test_an_unknown_cause_gets_the_utilization_and_the_line():
    said = "gpu0 was busy 12% of the time. The cell spent over 90% of its time at In [3], line 2,"
    assert steady(COMPUTING) == f"{said} in load()."
    assert steady(OTHER, input_time=InputTime()).startswith(said)
    assert steady(COMPUTING, 90, input_time=InputTime()) is None


def test_nothing_has_passed_until_the_device_is_busy():
    def after(first, utilization):
        return play(
            lambda t: first if t < 40 else COMPUTING, lambda t: 12 if t < 40 else utilization, 200
        )

    assert "passed" not in after(LOADING, 12) and "busy 12%" in after(LOADING, 12)
    assert after(LOADING, 95).endswith("`input-bound`. That has passed.")
    assert after(COMPUTING, 95).endswith("mostly idle. That has passed.")


@pytest.mark.parametrize(
    ("cores_busy", "crowding", "unused"), [(0.1, 6, True), (0.1, 0.5, False), (0.02, 50, False)]
)
def test_a_crowded_machine_lowers_the_cpu_share_that_counts_as_work(cores_busy, crowding, unused):
    tpu = DeviceStatus(DeviceId("tpu", 0), "TPU v5e", state="attached")
    status = Status((RAM, tpu), (), Driver(), (Build("torch", "2.8", False),), ())
    idle = DevicePace("tpu0", "TPU v5e", None, False, False)
    pace = Pace(60, "", [COMPUTING] * 9, cores_busy, [idle], crowding=crowding)
    assert bool(verdict(pace, (), lambda: (status, Setup()))) == unused
