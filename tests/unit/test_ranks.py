"""Which rank failed first, from what real two-rank gloo jobs printed. Rank 1 had the trouble."""

import gzip
import io
import itertools
import json
from pathlib import Path

import pytest

from accel_magic import explain
from accel_magic.diagnose.engine import diagnose
from accel_magic.diagnose.logs import explain_file
from accel_magic.model.children import Child
from accel_magic.model.diagnosis import Evidence, Failure
from accel_magic.model.ranks import RankEnd
from accel_magic.model.units import GIB

LOGS = json.loads(
    gzip.decompress((Path(__file__).parents[1] / "fixtures/ranks.json.gz").read_bytes())
)
CUDA_OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has a total"
    " capacity of 14.74 GiB of which 1.10 GiB is free. Including non-PyTorch memory, this process"
    " has 13.64 GiB memory in use. Of the allocated memory 13.20 GiB is allocated by PyTorch, and"
    " 120.00 MiB is reserved by PyTorch but unallocated."
)
LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [127.0.0.1]:4749"
WATCHDOG = "[E1231 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout"


def traceback(error, line=7, inside=("torch/nn/modules/module.py", "_call_impl"), rank=None):
    lines = [
        "Traceback (most recent call last):",
        f'  File "/content/train.py", line {line}, in step',
        "    work()",
        f'  File "/opt/site-packages/{inside[0]}", line 1, in {inside[1]}',
        "    return call()",
        error,
    ]
    return "".join(f"[rank{rank}]: " * (rank is not None) + f"{line}\n" for line in lines)


def report(*exit_codes, blamed):
    def entry(rank):
        return (
            f"[{rank}]:\n  rank      : {rank} (local_rank: {rank})\n"
            f"  exitcode  : {exit_codes[rank]} (pid: {100 + rank})\n"
        )

    others = "".join(entry(rank) for rank in range(len(exit_codes)) if rank != blamed)
    return f"Failures:\n{others}Root Cause (first observed failure):\n{entry(blamed)}======\n"


def summary(found):
    (one,) = found
    return one.code, one.facts.get("rank"), one.location and one.location.line_number


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *(
            (f"{way}-oom", ("host-oom", 1, 6))
            for way in ("spawn", "lightning", "torchrun", "accelerate")
        ),
        *(
            (f"{way}-kill", ("host-oom", 1, None))
            for way in ("spawn", "launcher", "torchrun", "accelerate")
        ),
        ("torchrun-crash", ("process-died", 1, None)),
        ("launcher-crash", ("process-died", None, 9)),  # only its stack shows, with no number
        ("launcher-oom", ("collective-failure", None, None)),  # only rank 0's error shows
    ],
)
def test_a_real_jobs_log(name, expected):
    text = LOGS[name]
    assert summary(explain(text)) == expected
    stamped = "".join(f"[10:15:02] {line}\r\n" for line in text.splitlines())
    assert summary(explain_file(io.BytesIO(stamped.encode()))) == expected
    notebook = {"cells": [{"cell_type": "code", "outputs": [{"text": text}]}]}
    assert summary(explain_file(io.BytesIO(json.dumps(notebook).encode()))) == expected


def test_a_plain_bug_is_left_to_its_traceback():
    assert explain(LOGS["torchrun-bug"]) == []
    assert explain(traceback("KeyError: 'label'") + traceback(LOST) + report(1, 1, blamed=0)) == []


def test_interleaved_tracebacks_are_each_their_ranks():
    lost = traceback(LOST, 9, ("torch/optim/adam.py", "step"), rank=0).splitlines()
    full = traceback(CUDA_OOM, 7, ("torch/_tensor.py", "backward"), rank=1).splitlines()
    mixed = "\n".join(itertools.chain.from_iterable(zip(lost, full, strict=True)))
    (found,) = explain(f" 40%|##   | 4/10{mixed}\n{report(1, 1, blamed=0)}")
    assert summary([found]) == ("device-oom", 1, 7)
    assert found.facts["phase"] == "backward"
    assert "Rank 0 was stopped only after that, though the launcher" in found.findings[-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"[rank0]:{WATCHDOG}\n" + report(-6, -9, blamed=0), ("host-oom", 1, None)),
        (
            "Unable to shutdown process 100 via 15\n" + report(-9, -11, blamed=0),
            ("process-died", 1, None),
        ),
        (
            traceback(CUDA_OOM, 3, rank=1) + traceback(CUDA_OOM, rank=0) + report(1, 1, blamed=0),
            ("device-oom", 1, 3),
        ),
        (traceback(CUDA_OOM) + report(-15, 1, blamed=1), ("device-oom", 1, 7)),
        (
            traceback(LOST, 9) + traceback(CUDA_OOM) + report(1, 1, blamed=0),
            ("device-oom", None, 7),
        ),
        (
            f"[rank0]:{WATCHDOG}\n[rank1]:{WATCHDOG}\n" + report(-6, -6, blamed=0),
            ("collective-failure", None, None),
        ),
    ],
    ids=["watchdog", "forced", "both", "unnumbered", "whose-is-unknown", "all-waited"],
)
def test_the_launchers_choice_is_not_trusted(text, expected):
    assert summary(explain(text)) == expected


def test_a_report_far_from_the_traceback_in_a_long_log():
    text = traceback(CUDA_OOM, rank=1) + "step done\n" * 250_000 + report(-15, 1, blamed=1)
    (found,) = explain_file(io.BytesIO(text.encode()))
    assert found.title.startswith("rank 1 failed first")


def test_a_ranks_broken_context_needs_no_restart():
    (found,) = explain(traceback("RuntimeError: CUDA error: device-side assert triggered", rank=1))
    assert found.facts == {"rank": 1} and "restart" not in str(found.fixes + found.notes)


def launched(error):
    ranks = (
        RankEnd(1, 101, 1, traceback=traceback(error), shown=False),
        RankEnd(0, 13086, 1, traceback=traceback(LOST), shown=False),
    )
    children = tuple(
        Child(pid, "python", sizes, sizes)
        for pid, sizes in ((13086, {"host": GIB}), (101, {"host": 2 * GIB, "gpu:1": 13 * GIB}))
    )
    failure = Failure(LOGS["launcher-oom"], origin="exception", ranks=ranks)
    return diagnose([Evidence(failure, children=children)])


def test_the_rank_that_the_launcher_does_not_report():
    (found,) = launched(CUDA_OOM)
    assert summary([found]) == ("device-oom", 1, 7)
    assert "rank 1 held 2.00 GiB of RAM and 13.0 GiB of gpu:1" in " ".join(found.findings)
    (found,) = launched("KeyError: 'label'")
    assert found.title == "rank 1 failed first: it raised `KeyError: 'label'`"


def test_a_rank_that_found_its_port_taken_has_lost_no_contact():
    error = "DistNetworkError: The server socket has failed to listen on any local network address."
    raised = "-- Process 0 terminated with the following error:\n"
    assert "lost contact" not in str(explain(raised + traceback(error))[0].findings)
    assert "lost contact" in str(explain(raised + traceback(LOST))[0].findings)


@pytest.mark.parametrize(
    ("endings", "expected"),
    [
        ([(8, None, "SIGTERM"), (9, 1, None)], 9),
        ([(8, 1, None), (9, 1, None)], 9),
        ([(300, 1, None), (32000, 1, None)], None),  # the numbers have wrapped round
        ([(8, None, "SIGTERM"), (9, 0, None)], None),
    ],
)
def test_a_scripts_own_ranks_are_told_apart(endings, expected):
    children = tuple(
        Child(pid, "python", {}, {"host": pid}, "rank", None, 5, 1.0, status, signal)
        for pid, status, signal in endings
    )
    text = "-- Process 1 terminated with the following error:\n" + traceback(CUDA_OOM)
    (found,) = diagnose([Evidence(Failure(text), children=children)])
    assert (found.facts["rank"], found.facts.get("rank_bytes")) == (1, expected)


STEPS = """
def step():
    for x in train:
        loss = model(x)
        loss.backward()
    for x in held_out:
        model(x)
    with torch.no_grad():
        model(x)
"""


@pytest.mark.parametrize(
    ("line", "first", "offers_no_grad"),
    [(4, "set `BATCH_SIZE = 4` in place of 64", False), (7, "halve", True), (9, "halve", False)],
)
def test_the_source_shows_whether_a_rank_was_training(line, first, offers_no_grad):
    evidence = Evidence(
        Failure(traceback(CUDA_OOM, line, rank=1) + report(-15, 1, blamed=1)),
        cells=["BATCH_SIZE = 64\nlaunch(step, BATCH_SIZE)"],
        files={"/content/train.py": STEPS},
    )
    (found,) = diagnose([evidence])
    assert found.fixes[0].startswith(first) and ("no_grad" in str(found.fixes)) == offers_no_grad
