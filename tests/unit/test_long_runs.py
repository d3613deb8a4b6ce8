"""The time limit and a NaN loss, judged from what real libraries showed in real kernels."""

import gzip
import json
import sys
import time
from pathlib import Path

import pytest

from accel_magic.diagnose.death import explain_death
from accel_magic.diagnose.progress.reader import Reader
from accel_magic.model.death import Death
from accel_magic.model.progress import Bar, Deadline, Run
from accel_magic.model.snapshot import Snapshot
from accel_magic.model.units import parse_seconds
from accel_magic.monitor.watches.deadline import DeadlineWatch
from accel_magic.monitor.watches.loss import LossWatch
from accel_magic.probes import time_limit
from accel_magic.program.long_run import read_run

# By cell: the codes that it should get with 45 s to run, and what each tick read.
CAPTURED = json.loads(
    gzip.decompress((Path(__file__).parents[1] / "fixtures/progress.json.gz").read_bytes())
)
HOUR = 3600
KAGGLE = Deadline(12 * HOUR, "kaggle", 12)


def replay(name):
    reader, watches, found = Reader(), (DeadlineWatch(), LossWatch()), []
    for seconds, shown, run in CAPTURED[name]["ticks"]:
        bars, losses = reader.read(shown)
        snapshot = Snapshot(seconds, bars=bars, losses=losses, run=run and Run(**run))
        snapshot = snapshot._replace(deadline=Deadline(45, "setting"), unix_time=seconds)
        found += filter(None, (watch.observe(snapshot) for watch in watches))
    return found


def warnings(bars, run=None):
    """Each with the time at which it came."""
    watch = DeadlineWatch()
    snapshots = (
        Snapshot(b.seconds, bars=[b], run=run, deadline=KAGGLE, unix_time=b.seconds) for b in bars
    )
    return [(s.seconds, found) for s in snapshots if (found := watch.observe(s))]


@pytest.mark.parametrize("name", CAPTURED)
def test_real_output_is_judged_rightly_and_once(name):
    assert [found.code for found in replay(name)] == CAPTURED[name]["codes"]


@pytest.mark.parametrize(
    ("name", "epochs", "saving"),
    [
        ("nested widgets", 50, "inside the loop"),
        ("Keras", 50, "BackupAndRestore"),
        ("Keras verbose 2", 500, None),
        ("Trainer", 50, "save_strategy"),
        ("Trainer tqdm", 50, None),
        ("Lightning", 50, "ModelCheckpoint"),
        ("Lightning tqdm", 50, None),
    ],
)
def test_epochs_are_counted_and_only_a_run_that_does_not_save_is_told_to(name, epochs, saving):
    (found,) = replay(name)
    assert found.facts["epochs"] == epochs
    assert saving in found.fixes[0] if saving else "checkpoint" not in str(found.fixes)


def test_a_first_epoch_of_nine_hours_is_told_within_a_minute_of_its_first_step():
    bars = [Bar(0, 0, 16200), *(Bar(300 + 2 * n, n + 1, 16200) for n in range(500))]
    ((seconds, found),) = warnings(bars, Run(epoch=0, epochs=3))
    assert 330 <= seconds <= 360
    assert found.facts["seconds_needed"] == pytest.approx(27 * HOUR, rel=0.01)
    assert (found.facts["epochs_that_fit"], found.facts["assumed"]) == (1, True)
    assert "assumed from Kaggle's usual 12 hours" in found.findings[0]


@pytest.mark.parametrize(
    "form",
    [
        "Epoch [1/10], Step [{n}/9000], Loss: 0.5",
        "Train Epoch: 1 [{n}/9000 (1%)]\tLoss: 0.5",
        "loss: 0.5  [{n:>5}/ 9000]",
        "Epoch: [0][{n}/9000] Loss 0.5",
        "batch {n} of 9000",
    ],
)
def test_printed_steps_give_a_pace(form):
    bars = Reader().read([(n, "stream", form.format(n=n)) for n in range(90)])[0]
    watch, run = DeadlineWatch(), Run(epoch=0, epochs=10)
    found = watch.observe(Snapshot(90, bars=bars, run=run, deadline=KAGGLE, unix_time=90))
    assert found.facts["seconds_needed"] == pytest.approx(25 * HOUR, rel=0.01)
    assert warnings(bars, run._replace(shared_bar=True)) == []  # 9000 may be all of them


def test_folds_are_counted_and_a_trainers_own_time_limit_too():
    bars = [Bar(n, n, 3600, 0, 4) for n in range(90)]
    assert warnings(bars, Run(repeats=True)) == []
    ((_, found),) = warnings(bars, Run(repeats=True, fold=0, folds=5))
    assert found.facts["seconds_needed"] == pytest.approx(20 * HOUR, rel=0.01)
    assert "at most 2 epochs in each fold" in found.fixes[1]
    bars = [Bar(n, n, 3600, 0, 40) for n in range(90)]
    assert warnings(bars, Run(longest_s=11 * HOUR)) == []
    assert warnings(bars, Run(longest_s=13 * HOUR))


@pytest.mark.parametrize(
    ("losses", "epoch", "first"),
    [("0.3 0.27", 1, "check the inputs"), ("0.3 90", 1, "try a tenth"), ("0.3 0.27", 4, "try a")],
)
def test_a_sudden_nan_in_the_first_epoch_points_to_the_data(losses, epoch, first):
    values = [*losses.split(), *["nan"] * 4]
    shown = [(n, "stream", f"Epoch {epoch}/9 loss: {value}") for n, value in enumerate(values)]
    bars, printed = Reader().read(shown)
    assert LossWatch().observe(Snapshot(9, bars=bars, losses=printed)).fixes[0].startswith(first)


def test_slow_first_steps_are_no_pace():
    times = [0, 200, 400, *(400 + n / 2 for n in range(1, 400))]
    assert warnings(Bar(t, n, 9000) for n, t in enumerate(times)) == []


@pytest.mark.parametrize(("label", "count"), [("Train", 1), ("Validation", 0)])
def test_a_validation_is_not_counted_for_every_epoch(label, count):
    shown = [(n, "stream", f"\r{label}:  1%| | {n}/900 [00:01<09:00, 1it/s]") for n in range(90)]
    assert len(warnings(Reader().read(shown)[0], Run(epoch=0, epochs=100))) == count


@pytest.mark.parametrize(
    ("line", "loss"),
    [
        ("Epoch [1/5], Step [100/600], Loss: nan", "nan"),
        ("{'loss': 'nan', 'grad_norm': 'nan'}", "nan"),
        ("val loss 0.3, train loss tensor(nan, grad_fn=<Mean>)", "nan"),
        ("mask_loss: nan loss: 1.5e-03", "1.5e-03"),
        ("Test set: Average loss: nan", None),
        ("{'eval_loss': nan}", None),
        ("loss   NaN", None),
    ],
)
def test_which_number_is_the_training_loss(line, loss):
    assert [found.text for found in Reader().read([(0, "stream", line)])[1]] == [loss] * bool(loss)


@pytest.mark.parametrize(
    ("name", "precision", "fix"),
    [
        ("printed NaN", "float16", "in float32"),
        ("Lightning NaN", "bfloat16", "gradient_clip_val"),
        ("Keras NaN", "float32", "clipnorm"),
    ],
)
def test_a_nan_has_fixes_for_its_precision(name, precision, fix):
    (found,) = replay(name)
    assert found.facts["precision"] == precision
    assert fix in " ".join(found.fixes[:2])


@pytest.mark.parametrize(
    ("head", "body", "expected"),
    [
        ("range(1, C.n + 1)", "tqdm(look())", {"epoch": 0, "epochs": 7, "saves": False}),
        ("range(d['n'])", "tqdm(look()); save()", {"epochs": 7, "saves": True}),
        ("range(len(d))", "tqdm(look())", {"epochs": None}),
        ("range(7)", "if epoch % 5 == 0:\n        tqdm(look())", {"epochs": None}),
        ("range(7)", "tqdm(look()); bar.update()", {"shared_bar": True}),
        ("range(7)", "look(); global_step = 0; global_step += 1", {"shared_bar": True}),
        ("range(7)", "with autocast('cuda'):\n        look()", {"precision": "mixed_float16"}),
        ("range(7)", "with autocast('cuda', enabled=d):\n        look()", {"precision": None}),
    ],
)
def test_a_loop_of_ones_own_is_read(tmp_path, head, body, expected):
    run = read_in(tmp_path, f"for epoch in {head}:\n    {body}")
    assert {name: getattr(run, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("outer", "after", "folds"),
    [
        ("for fold in range(5):", "pass", 5),
        ("for fold, (a, b) in enumerate(kf.split(d)):", "pass", 3),
        ("for fold in range(5):", "break", None),
        ("for rate in range(5):", "pass", None),
    ],
)
def test_a_loop_around_the_epochs(tmp_path, outer, after, folds):
    splitter = "class K: split = lambda s, d: [(1, 2)]\nkf = K(); kf.n_splits = 3\n"
    run = read_in(
        tmp_path, f"{splitter}{outer}\n    for epoch in range(7):\n        look()\n    {after}"
    )
    assert (run.epochs, run.folds, run.repeats) == (7, folds, True)


def read_in(tmp_path, loop):
    start = (
        "from contextlib import nullcontext\nclass C: n = 7\nd = {'n': 7}\nsave = dict\n"
        "autocast = lambda *a, **k: nullcontext()\ntqdm = lambda _: {}\nbar = tqdm(0)\n"
    )
    path, runs = tmp_path / "train.py", []
    path.write_text(f"{start}{loop}\nsave()\n")
    code = compile(path.read_text(), str(path), "exec")
    exec(code, {"look": lambda: runs.append(read_run([sys._getframe(1)]))})
    return runs[0]


def test_times_are_read():
    assert list(map(parse_seconds, ["12h", "90s", "1.5 hours", "1h 30min"])) == [
        *(43200, 90, 5400, 5400)
    ]
    for text in ("12", "-1h", "soon", "5ms"):
        with pytest.raises(ValueError, match="not a time"):
            parse_seconds(text)


def test_a_platforms_limit_counts_from_the_sessions_start(monkeypatch):
    started = time.time() - 10 * HOUR
    monkeypatch.setattr(time_limit, "_session_start", lambda: started)
    monkeypatch.delenv("SLURM_JOB_END_TIME", raising=False)
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
    assert time_limit.platform_deadline() == Deadline(started + 12 * HOUR, "kaggle", 12)
    monkeypatch.setenv("TPU_ACCELERATOR_TYPE", "v5litepod-8")
    assert time_limit.platform_deadline() is None  # nine hours have passed
    monkeypatch.setenv("SLURM_JOB_END_TIME", "9999999999")
    assert time_limit.platform_deadline() == Deadline(9999999999, "slurm")


@pytest.mark.parametrize(
    ("late_s", "signal", "code"),
    [
        (20, "SIGTERM", "out-of-time"),
        (-3, None, "out-of-time"),
        (-900, "SIGTERM", "process-died"),
        (20, "SIGSEGV", "process-died"),
    ],
)
def test_a_death_at_the_jobs_end(late_s, signal, code):
    death = Death(10**9 + late_s, bool(signal), signal, source="train()", job_end_time=10**9)
    assert explain_death(death).code == code
