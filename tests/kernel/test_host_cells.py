import csv
import json

import pytest

from tests.support.cards import MIB
from tests.support.kernel import wait_until

pytestmark = pytest.mark.slow


def about(mebibytes, within=25):
    return pytest.approx(mebibytes * MIB, abs=within * MIB)


def test_peak_and_kept(kernel):
    resting = kernel.devices()["host"]["kernel_bytes"]
    host = kernel.measure("kept = b'x' * (100 << 20); gone = b'x' * (300 << 20); del gone")["host"]
    assert host["peak_bytes"] - resting == about(400)
    assert host["delta_bytes"] == about(100)
    assert (host["peak_exact"], host["scope"], host["allocator"]) == (True, "kernel", None)
    freed = kernel.measure("del kept")["host"]
    assert (freed["delta_bytes"], freed["peak_exact"]) == (about(-100), False)


@pytest.mark.one_stack
def test_a_short_spike_under_the_gil_and_below_an_earlier_peak_is_caught(kernel):
    kernel.run("import ctypes; hold_gil = ctypes.PyDLL(None).usleep; len(b'x' * (900 << 20))")
    resting = kernel.devices()["host"]["kernel_bytes"]
    spike = "spike = b'x' * (400 << 20); hold_gil(30_000); del spike"
    hosts = [kernel.measure(spike)["host"] for _ in range(20)]
    assert not any(host["peak_exact"] for host in hosts)
    # Beside other tests, the watcher now and then waits for a core as long as a spike lasts.
    assert sum(host["peak_bytes"] - resting == about(400) for host in hosts) >= 18
    assert kernel.measure("pass")["host"]["peak_bytes"] - resting == about(0)


@pytest.mark.one_stack
def test_the_users_own_peak_counter_is_left_alone(kernel):
    kernel.run("import resource; len(b'x' * (300 << 20))")
    kernel.run("pass")
    assert kernel.evaluate("resource.getrusage(resource.RUSAGE_SELF).ru_maxrss") > 300 * 1024


@pytest.mark.one_stack
def test_a_subprocess_counts_and_the_watcher_does_not(kernel):
    resting = kernel.devices()["host"]["kernel_bytes"]
    assert resting == pytest.approx(kernel.process.memory_info().rss, abs=3 * MIB)
    script = "import time; held = b'x' * (300 << 20); time.sleep(1)"
    host = kernel.measure(f'import sys\n!{{sys.executable}} -c "{script}"')["host"]
    assert (host["peak_bytes"] - resting, host["peak_exact"]) == (about(300), False)
    assert host["delta_bytes"] == about(0)


@pytest.mark.one_stack
def test_forked_workers_do_not_multiply_shared_memory(kernel):
    kernel.run("import multiprocessing, time; shared = b'x' * (500 << 20)")
    resting = kernel.devices()["host"]["kernel_bytes"]
    code = """
def work():
    own = b'y' * (50 << 20)
    time.sleep(2)
workers = [multiprocessing.get_context('fork').Process(target=work) for _ in range(4)]
for worker in workers: worker.start()
for worker in workers: worker.join()
"""
    assert kernel.measure(code)["host"]["peak_bytes"] - resting == about(230, within=60)


@pytest.mark.one_stack
def test_what_a_fork_allocates_at_once_is_its_own(kernel):
    kernel.run("""
import multiprocessing, time
def work(_):
    own = b'y' * (200 << 20)
    time.sleep(1)
""")
    resting = kernel.devices()["host"]["kernel_bytes"]
    code = "with multiprocessing.get_context('fork').Pool(3) as pool: pool.map(work, range(3), 1)"
    for _ in range(4):
        assert kernel.measure(code)["host"]["peak_bytes"] - resting == about(620, within=60)


@pytest.mark.one_stack
def test_what_a_child_allocated_between_cells_is_not_the_next_cells(kernel, tmp_path):
    script = "import time; time.sleep(0.3); b = b'x' * (300 << 20); open('done', 'w'); input()"
    start = f"child = subprocess.Popen([sys.executable, '-c', {script!r}], stdin=subprocess.PIPE)"
    kernel.run("import os, subprocess, sys, time")

    def kept():
        kernel.run(start)
        wait_until((tmp_path / "done").exists)
        host = kernel.measure("time.sleep(0.05)")["host"]
        kernel.run("child.kill(); child.wait(); os.remove('done')")
        return host["delta_bytes"]

    # It takes a reading within 15 ms of the cell's start, which a busy machine can hold up.
    assert about(0) in (kept() for _ in range(3))


@pytest.mark.one_stack
def test_cpu_use_is_judged_only_for_long_cells(kernel):
    cores = kernel.devices()["host"]["cores"]
    kernel.run("import time")
    assert kernel.measure("time.sleep(0.2)")["host"]["utilization_pct"] is None
    assert kernel.measure("time.sleep(1.2)")["host"]["utilization_pct"] < 15
    busy = kernel.measure("t = time.process_time()\nwhile time.process_time() < t + 1.5: pass")
    seconds = kernel.history()[-2]["seconds"]
    assert busy["host"]["utilization_pct"] == pytest.approx(150 / seconds / cores, rel=0.25)


def test_when_a_footer_appears(kernel):
    assert kernel.run("import time; small = b'x' * (20 << 20)").displays == []
    (footer,) = kernel.run("time.sleep(1)").footers
    assert "\n" not in footer
    assert "kept +60." in kernel.run("large = b'x' * (60 << 20)").footers[0]
    assert "kept -" in kernel.run("del large").footers[0]
    assert len(kernel.run("len(b'x' * (200 << 20))").footers) == 1
    kernel.run("%config Accel.footer = 'always'")
    assert len(kernel.run("pass").footers) == 1
    assert kernel.run("%accel status --json").displays == []
    kernel.run("%config Accel.footer = 'never'")
    assert kernel.run("large = b'x' * (60 << 20)").displays == []


def test_every_cell_is_recorded_once_under_its_own_number(kernel):
    sources = [
        "a = 1",
        "%%capture\nb = 2",
        "1 / 0",
        "def (",
        "import asyncio\nawait asyncio.sleep(0)",
    ]
    counts = [kernel.execute(source).reply["execution_count"] for source in sources]
    kernel.execute("  ")
    kernel.execute("hidden = 1", silent=True)
    cells = kernel.history()[-len(sources) :]
    assert [(cell["execution_count"], cell["source"]) for cell in cells] == list(
        zip(counts, sources, strict=True)
    )
    assert [cell["failed"] for cell in cells] == [False, False, True, True, False]


@pytest.mark.one_stack
def test_the_table_shows_the_last_cells_or_all(kernel):
    for number in range(55):
        kernel.run(f"cell_{number} = 0")
    table = kernel.run("%accel history")
    assert "cell_54" in table.text and "cell_54" in table.html and "cell_0 " not in table.text
    assert "cell_0 " in kernel.run("%accel history --all").text


@pytest.mark.one_stack
def test_exports(kernel, tmp_path):
    source = '-1, "naïve, <b>"\n# second line'
    kernel.run(source)
    kernel.run('%accel history --export "my cells.csv"')
    kernel.run("%accel history --export=cells.json")
    cells = json.loads((tmp_path / "cells.json").read_text())
    assert cells == kernel.history()[: len(cells)]
    with (tmp_path / "my cells.csv").open(encoding="utf-8", newline="") as file:
        row = list(csv.DictReader(file))[-1]
    assert row["source"] == f"'{source}"
    assert int(row["host_peak_bytes"]) == cells[-2]["devices"]["host"]["peak_bytes"]
    assert row["host_utilization_pct"] == ""


@pytest.mark.one_stack
def test_an_export_loses_no_file(kernel, tmp_path):
    (tmp_path / "train.csv").write_text("precious")
    assert "--force" in kernel.execute("%accel history --export train.csv").stderr
    assert (tmp_path / "train.csv").read_text() == "precious"
    assert "UsageError: Cannot write" in kernel.execute("%accel history --export no/x.csv").stderr
    kernel.run("%accel history --export train.csv --force")
    assert (tmp_path / "train.csv").read_text().startswith("execution_count,")


def test_the_python_functions(kernel):
    kernel.run("kept = b'x' * (100 << 20)")
    kernel.run("import accel_magic, pandas\nframe = accel_magic.history().to_dataframe()")
    assert kernel.evaluate("int(frame.host_delta_bytes.iloc[-1])") == about(100)
    assert kernel.evaluate("list(pandas.DataFrame(accel_magic.history()).source)")[-2].startswith(
        "kept"
    )
    assert kernel.evaluate("accel_magic.status()")["devices"][0]["id"] == "host"
