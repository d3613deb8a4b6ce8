"""Which worker of a pool died, and advice that fits the user's own program."""

import pytest

from accel_magic.diagnose.engine import diagnose
from accel_magic.model.children import Child
from accel_magic.model.diagnosis import Evidence, Failure, Handover
from accel_magic.model.readings import HOST, DeviceStatus
from accel_magic.model.units import MIB

EXECUTOR = "BrokenProcessPool: A process in the process pool was terminated abruptly"
DATASETS = "RuntimeError: One of the subprocesses has abruptly died during map operation."
LOADER = "RuntimeError: DataLoader worker (pid(s) 2) exited unexpectedly"
JOBLIB = "A worker process managed by the executor was unexpectedly terminated."
CODES = f"{JOBLIB}\nThe exit codes of the workers are {{SIGSEGV(-11)}}"


def ended(*endings):
    """In this order. Each has 100 MiB times its PID, which counts from 1."""
    return tuple(
        Child(pid, "python", last_bytes={HOST: pid * 100 * MIB}, ended_at=pid / 10)._replace(
            **{"signal" if isinstance(how, str) else "exit_status": how}
        )
        for pid, how in enumerate(endings, 1)
    )


def told(text, children=(), **evidence):
    return diagnose([Evidence(Failure(text, origin="exception"), children=children, **evidence)])[0]


@pytest.mark.parametrize(
    ("text", "endings", "code"),
    [
        (EXECUTOR, ("SIGTERM", "SIGKILL"), "host-oom"),
        (DATASETS, (0, "SIGABRT", "SIGTERM"), "process-died"),
        (CODES, ("SIGKILL", "SIGSEGV"), "process-died"),
        (LOADER, (0, "SIGSEGV"), "process-died"),
    ],
)
def test_the_worker_that_died_first(text, endings, code):
    full = {HOST: DeviceStatus(HOST, "", 1000 * MIB, 900 * MIB, 100 * MIB)}
    found = told(text, ended(*endings), devices=full)
    assert (found.code, found.facts["signal"]) == (code, endings[1])
    assert "When last seen, it held 200 MiB of RAM." in found.findings
    assert not any(way in str(found.fixes) for way in ("n_jobs", "num_workers", "no pool"))


def test_only_what_is_known_is_said():
    assert told(CODES).facts == {"signal": "SIGSEGV"}
    assert told(EXECUTOR, ended("SIGTERM", "SIGTERM")).facts == {}
    exited = told(JOBLIB, ended("SIGKILL", 3))
    assert exited.facts["exit_status"] == 3 and "n_jobs" not in str(exited.fixes)


@pytest.mark.parametrize(
    ("text", "own"),
    [(EXECUTOR, None), (DATASETS, "num_proc"), (LOADER, "num_workers"), (JOBLIB, "n_jobs")],
)
def test_only_that_librarys_setting_is_named(text, own):
    fixes = str(told(text).fixes)
    assert {name for name in ("num_proc", "num_workers", "n_jobs") if name in fixes} == {own} - {
        None
    }


def test_spawned_ranks_are_told_of_no_loader_and_no_other_system():
    text = "ProcessExitedException: process 0 terminated with signal SIGSEGV"
    found = told(text, handover=Handover(False, True, ("train",), to_ranks=True))
    assert found.code == "worker-start-failed" and len(found.fixes) == 1
    assert "Windows" not in str(found.findings)
