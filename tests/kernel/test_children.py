"""Each child's figures, and the guard over them."""

import json

import pytest

from tests.support.cards import GIB, MIB
from tests.support.kernel import wait_until

pytestmark = pytest.mark.heavy

GROW = """
import sys, time
def grow(mebibytes, pause=0.01):
    blocks = []
    for _ in range(mebibytes // 8):
        blocks.append(b"x" * (8 << 20)); time.sleep(pause)
    time.sleep(0.6)
    return mebibytes
"""
# Readings are further apart the more they cost, so the workers hold on until one has come.
UNTIL_SEEN = """
from accel_magic.monitor.monitor import Monitor
def hold(mebibytes):
    held = b"x" * (mebibytes << 20)
    while not os.path.exists("seen"): time.sleep(0.02)
def map_until_seen(sizes):
    work = pool.map_async(hold, sizes)
    held = lambda: sum(c.last_bytes.get("host", 0) for c in Monitor.loaded.living_children())
    while held() < sum(sizes) << 20: time.sleep(0.05)
    open("seen", "w").close(); work.get()
"""
ON_CARD = """
import sys, time
from tests.support.cards import *
held = b"x" * (100 << 20); Cards().hold(2 * GIB); time.sleep(1.5)
import os; os.kill(os.getpid(), 9)
"""


def children(kernel, code):
    kernel.execute(code)
    return kernel.history()[-1]["processes"]


def peaks(found):
    return sorted(child["peak_bytes"]["host"] / MIB for child in found)


def test_each_child_is_measured_shown_and_redacted(with_cards, tmp_path):
    kernel = with_cards({}, SHELL="sh")  # Debian's stays beside its command
    (tmp_path / "private_name.py").write_text(ON_CARD)
    (script,) = children(kernel, "import sys\n!{sys.executable} private_name.py --token SECRET")
    assert script["command"].endswith(" private_name.py") and script["role"] == "program"
    assert (script["signal"], script["exit_status"], script["running"]) == ("SIGKILL", None, False)
    assert script["peak_bytes"]["gpu0"] == script["last_bytes"]["gpu0"] == 2 * GIB
    assert 100 < peaks([script])[0] < 130

    kernel.run(
        UNTIL_SEEN + "import multiprocessing, subprocess; shared = b'x' * (300 << 20)\n"
        "server = subprocess.Popen(['sleep', '60'])\n"
        "job = subprocess.Popen(['sh', '-c', 'while :; do :; done'])\n"
        "pool = multiprocessing.get_context('fork').Pool(2); time.sleep(0.5)"
    )
    try:
        workers = children(kernel, "map_until_seen([48, 160])")
    finally:
        kernel.run("job.kill(); job.wait()")
    assert peaks(workers) == [pytest.approx(48, abs=20), pytest.approx(160, abs=20)]
    assert all(worker["running"] and worker["role"] == "pool" for worker in workers)
    assert children(kernel, "time.sleep(0.3)") == []

    assert len(kernel.status()["processes"]) == 3
    assert "2 pool workers, python" in kernel.run("%accel status").text
    assert kernel.who()["2 pool workers"]["kind"] == "process"
    history = kernel.run("%accel history")
    assert "private_name.py: peak gpu0 ~2.00 GiB, RAM ~1" in history.text
    assert "ended by SIGKILL" in history.html
    for command in ("history --no-source", "history --no-source --json", "report out.html"):
        cell = kernel.run(f"%accel {command}")
        shown = cell.stdout + cell.text + cell.html
        shown += "".join(report.read_text() for report in tmp_path.glob("out.html"))
        assert "SIGKILL" in shown and "private_name" not in shown and "sleep" not in shown
    assert "SECRET" not in json.dumps([cell["processes"] for cell in kernel.history()])
    kernel.run("server.kill(); pool.terminate()")


def test_a_death_early_in_a_pipeline_is_explained(start_kernel, tmp_path):
    kernel = start_kernel(SHELL="bash").load()  # which says nothing of it
    # The shell is held back, since older Linux shows the signal only until that has collected it.
    (tmp_path / "train.py").write_text(
        "import os, signal, time\ntime.sleep(0.8); shell = os.getppid()\n"
        "os.kill(shell, signal.SIGSTOP)\n"
        "if os.fork(): os.kill(os.getpid(), signal.SIGKILL)\n"
        "time.sleep(0.3); os.kill(shell, signal.SIGCONT)"
    )
    cell = kernel.run("import sys\n!{sys.executable} train.py 2>&1 | tee log.txt")
    assert (cell.stdout, cell.codes) == ("", ["process-died"])
    assert kernel.run("!yes | (sleep 0.5; head -1)").codes == []


def test_the_guard_covers_reused_pools_and_leaves_them_usable(kernel, tmp_path):
    kernel.run(GROW + "import joblib, multiprocessing\n%accel guard 600MiB")
    (tmp_path / "fits.py").write_text(GROW + "grow(400, 0.005)")
    assert kernel.run("!{sys.executable} fits.py").codes == []

    kernel.run("pool = multiprocessing.get_context('fork').Pool(2)")
    for call in ("pool.map(grow, {})", "joblib.Parallel(2)(map(joblib.delayed(grow), {}))"):
        kernel.run(call.format([8, 8]))
        cell = kernel.execute(call.format([400, 400]))
        assert cell.reply["ename"] == "StoppedByGuard" and "from an earlier cell" in cell.words
        assert sum(peaks(kernel.history()[-1]["processes"])) < 700
        kernel.run(f"assert {call.format([8, 8])} == [8, 8]")
    kernel.run("pool.terminate()")


def test_only_the_executor_that_the_guard_broke_is_to_be_made_again(kernel):
    make = "ProcessPoolExecutor(1, multiprocessing.get_context('fork'))"
    # With RAM that no name leads to, which `who` could give to what it cannot size.
    kernel.run(
        GROW + "import multiprocessing, zmq\n"
        "from concurrent.futures import ProcessPoolExecutor\n"
        "import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(b'x' * (140 << 20)))"
    )
    kernel.run(
        f"other, ex = {make}, {make}\n"
        "opaque = zmq.Context()\n"
        "def keep(): global kept; kept = b'x' * (60 << 20); time.sleep(0.3)\n"
        "other.submit(keep).result(), ex.submit(int).result()"
    )
    assert {child["role"] for child in kernel.history()[-1]["processes"]} == {"pool"}
    kernel.run("other.note, ex.note = b'x' * 99_000, b'y' * 99_000  # enough for a row")
    rows = kernel.who()
    assert "opaque" not in rows
    assert sum(row["bytes"] for row in rows.values() if row["kind"] == "process") > 55 * MIB
    assert rows["other"]["aliases"] == rows["ex"]["aliases"] == []

    kernel.run('%config Accel.host_limit = "400MiB"\n%accel guard on')
    assert "of that is mapped files" in kernel.run("%accel status").text
    cell = kernel.execute("ex.submit(grow, 600).result()")
    assert "`ex` has lost its workers" in cell.words and "`other`" not in cell.words
    assert "mapped files, which the limit does not count" in cell.words
    (found,) = kernel.execute("ex.submit(int).result()").diagnoses
    assert found["fixes"] == ["make `ex` again, then run this cell again"]
    kernel.run(f"ex = {make}; ex.submit(int).result(); ex.shutdown(); other.shutdown()")


def test_a_script_does_not_go_on_after_the_command_that_the_guard_ended(kernel, tmp_path):
    (tmp_path / "prep.py").write_text(GROW + "grow(600)")
    (tmp_path / "raw.csv").touch()
    kernel.run("import psutil, sys\n%accel guard 200MiB")
    cell = kernel.execute(
        "%%bash -s {sys.executable}\ntrap : TERM\n$1 -S prep.py | (cat; rm raw.csv)\nrm raw.csv"
    )
    assert cell.reply["ename"] == "StoppedByGuard" and "the rest of it did not run" in cell.words
    assert not any(child["running"] for child in kernel.history()[-1]["processes"])
    assert (tmp_path / "raw.csv").exists()


def test_the_guard_leaves_a_nanny_running(kernel, tmp_path):
    (tmp_path / "dask-worker").write_text(GROW + "grow(400, 0.02); input()")
    kernel.run("import subprocess, sys\n%accel guard 300MiB")
    start = "nanny = subprocess.Popen([sys.executable, 'dask-worker'], stdin=subprocess.PIPE)"
    cell = kernel.execute(f"{start}; nanny.wait(30)")
    assert cell.reply["ename"] == "StoppedByGuard" and "is left running" in cell.words
    wait_until(lambda: peaks(kernel.status()["processes"])[-1] > 380)
    kernel.run("nanny.kill()")
