import os

import psutil
import pytest

from accel_magic.model.units import GIB, MIB
from tests.support.kernel import gone, wait_until

FILL = """
import time
blocks = []
for _ in range({count}):
    try:
        blocks.append(b"x" * (8 << 20)); time.sleep(0.03)
    except (KeyboardInterrupt, Exception):
        pass
"""


@pytest.fixture(autouse=True)
def _reset(kernel):
    yield
    kernel.run("%accel guard off\n%config Accel.host_limit = None\nblocks = None")


def test_status_has_the_machines_ram_and_this_kernels_commit(kernel):
    host = kernel.devices()["host"]
    assert (host["limit_source"], host["total_bytes"]) == ("machine", psutil.virtual_memory().total)
    info = kernel.process.memory_info()
    assert abs(host["kernel_bytes"] - info.vms) < abs(host["kernel_bytes"] - info.rss)
    assert host["shm_total_bytes"] is None
    assert 0 < host["commit_bytes"] < host["commit_limit_bytes"]
    assert "RAM and page file" in kernel.run("%accel status").words


def test_a_footer_history_who_and_free(kernel):
    kernel.run("import numpy as np")
    assert kernel.run("kept = np.ones(600 << 20, 'uint8')").footers
    assert kernel.history()[-1]["devices"]["host"]["delta_bytes"] == pytest.approx(600 * MIB, 0.05)
    assert kernel.who()["kept"]["bytes"] == pytest.approx(600 * MIB, 0.01)
    before = kernel.process.memory_info().vms
    kernel.run("%accel free kept")
    assert kernel.process.memory_info().vms < before - 550 * MIB


def test_a_child_counts_whole(kernel):
    code = "x = b'x' * (300 << 20); print(flush=True); input()"
    before = kernel.devices()["host"]["kernel_bytes"]
    kernel.run(
        f"import subprocess, sys\nchild = subprocess.Popen([sys.executable, '-c', {code!r}],"
        " stdin=-1, stdout=-1, stderr=-3); child.stdout.readline()"
    )
    wait_until(lambda: kernel.devices()["host"]["kernel_bytes"] > before + 290 * MIB, 60)
    kernel.run("child.communicate(b'\\n')")


def test_a_refusal_is_explained_with_the_page_file(kernel):
    assert kernel.execute("bytearray(2**60)").codes == ["host-oom"]
    host = kernel.devices()["host"]
    size = host["commit_limit_bytes"] / GIB + 1
    message = f"Unable to allocate {size:.1f} GiB for an array with shape ({int(size * GIB)},)"
    cell = kernel.execute(f"raise MemoryError('{message} and data type uint8')")
    assert cell.codes == ["host-oom"]
    assert ("Windows has promised" in cell.words) == (size * GIB < 2 * host["total_bytes"])


def test_a_commands_output_is_a_programs(kernel, folder):
    (folder / "killed.txt").write_text("Segmentation fault\n")
    assert kernel.run("print(open('killed.txt').read())").codes == []
    assert kernel.run("!type killed.txt").codes == ["process-died"]


def test_the_chart_the_split_of_the_peak_and_the_doctor(kernel):
    assert kernel.run("%%accel\nimport time; time.sleep(0.3)").displays
    assert "blocks" in kernel.run("%%accel memory\nblocks = b'x' * (200 << 20)").text
    assert kernel.run("%accel doctor").displays


def test_pressure_is_shown_and_logged(kernel, folder):
    limit = kernel.process.memory_info().vms + 400 * MIB
    kernel.run(f'%config Accel.host_limit = "{limit // MIB}MiB"')
    cell = kernel.run(FILL.format(count=49) + "time.sleep(2)")
    assert "memory-pressure" in cell.codes
    wait_until(lambda: b"memory-pressure: RAM is" in (folder / "kernel.log").read_bytes())


def test_the_guard_stops_a_cell(kernel):
    limit = kernel.process.memory_info().vms + 300 * MIB
    assert "The guard is on" in kernel.run(f"%accel guard {limit // MIB}MiB").text
    cell = kernel.execute("before = 1" + FILL.format(count=200))
    assert cell.reply["ename"] == "StoppedByGuard"
    assert cell.diagnoses[-1]["facts"]["stopped_by_guard"] and "`blocks`" in cell.text
    assert kernel.run("time.sleep(0.3); print(before)").stdout == "1\n"


def test_the_guard_ends_a_child_that_the_cell_waits_for(kernel):
    kernel.run(f"%accel guard {kernel.process.memory_info().vms // MIB + 300}MiB")
    code = FILL.format(count=200)
    cell = kernel.execute(
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {code!r}])"
    )
    assert cell.reply["ename"] == "StoppedByGuard" and "the guard stopped too" in cell.words


def test_a_stuck_watcher_stalls_no_cell(kernel):
    (watcher,) = kernel.watchers()
    watcher.suspend()
    try:
        for _ in range(8):
            kernel.run("x = 1  # " + "more than a pipe holds " * 700)
        assert not kernel.is_watched()
    finally:
        watcher.resume()
    wait_until(kernel.is_watched, 60)
    assert kernel.watchers() == [watcher]


def test_unloading_leaves_no_watcher_and_no_box(kernel, folder):
    (watcher,) = kernel.watchers()
    assert os.listdir(folder / "state")
    kernel.run("%unload_ext accel_magic")
    wait_until(lambda: gone(watcher))
    assert os.listdir(folder / "state") == []
    kernel.load()
