"""Real kernels that really die."""

import json
import subprocess
import sys

import pytest

from tests.support.cards import GIB
from tests.support.kernel import gone, wait_until
from tests.support.messages import CUDNN_ABORT

pytestmark = pytest.mark.slow

LOAD = "%load_ext accel_magic"
KILL = "os.kill(os.getpid(), 9)"
DEATHS = {"SIGKILL": KILL, "SIGABRT": "os.abort()", "SIGSEGV": "ctypes.string_at(0)"}
IMPORTS = "import ctypes, os, resource, time; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"


@pytest.fixture
def kernel(start_kernel, log):
    kernel = start_kernel(log)
    kernel.run(IMPORTS)
    return kernel.load()


def post_mortem(kernel, code):
    kernel.die(code)
    return kernel.restart().run(f"{IMPORTS}\n{LOAD}")


def boxes(tmp_path):
    return sorted((tmp_path / "state").iterdir())


def test_twenty_deaths_are_reported_with_their_cell(kernel, stack):
    for number in range(20 if stack == "newest" else len(DEATHS)):
        name = list(DEATHS)[number % 3]
        count = [kernel.run("pass") for _ in range(number % 4 + 1)][-1].reply["execution_count"] + 1
        cell = post_mortem(kernel, f"marker_{number} = 1\n{DEATHS[name]}")
        (found,) = cell.diagnoses
        assert (found["code"], found["facts"]["execution_count"]) == ("process-died", count)
        assert found["facts"].get("signal", "SIGKILL") == name
        if name == "SIGKILL":
            assert "killed or force-restarted" in cell.words and f"marker_{number}" in cell.text
        else:
            assert f"In [{count}], line 2: {DEATHS[name]}" in cell.words
    assert kernel.run("%reload_ext accel_magic").displays == []


@pytest.mark.one_stack
def test_twenty_clean_restarts_leave_nothing(kernel, tmp_path, log):
    for number in range(20):
        if number == 3:
            kernel.client.execute("while True:\n try: time.sleep(9)\n except BaseException: pass")
        if number == 5:
            kernel.run("%unload_ext accel_magic")
        kernel.restart(now=number == 5)
        assert kernel.run(f"{IMPORTS}\n{LOAD}").displays == []
        assert len(boxes(tmp_path)) == 1
    assert "process-died" not in log.text()


@pytest.mark.one_stack
def test_a_ram_kill_names_the_dying_cells_own_array(kernel, log, kernel_environment):
    kernel.run('import numpy as np\n%config Accel.host_limit = "500MiB"')
    cell = post_mortem(
        kernel,
        f"def load():\n  volume = np.ones((50, 1024, 1024))\n  time.sleep(1)\n  {KILL}\nload()",
    )
    (found,) = cell.diagnoses
    assert (found["code"], found["facts"]["likely"]) == ("host-oom", True)
    assert "line 3, in load()" in cell.text and "array (50, 1024, 1024) float64" in cell.text
    assert found["fixes"][0] == "`volume` is float64, 400 MiB; as float32 it would take 200 MiB"
    assert "data:image/svg+xml" in cell.html and "RAM  |" in cell.text
    assert kernel.run("%accel explain").diagnoses == [found]
    wait_until(lambda: "host-oom: the kernel was likely killed" in log.text())
    command = [sys.executable, "-m", "accel_magic", "last"]
    assert "`volume`" in subprocess.check_output(command, env=kernel_environment, text=True)


@pytest.mark.one_stack
def test_a_risen_kill_count_is_proof_and_an_old_one_is_not(start_kernel, sysfs):
    sysfs.cgroup(limit=4 * GIB, used=GIB, oom_kills=3)
    kernel = start_kernel(**sysfs.environment)
    kernel.run(IMPORTS)
    assert post_mortem(kernel.load(), KILL).codes == ["process-died"]
    kernel.status()
    count = f"Sysfs({str(sysfs.root)!r}, '').cgroup(4 << 30, 1 << 30, oom_kills={{}})"
    kernel.run("from tests.support.sysfs import Sysfs; import sys")
    assert kernel.run("!sh -c 'kill -9 $$'").codes == ["process-died"]
    child = kernel.run(f"time.sleep(0.3); {count.format(4)}\n!exec sh -c 'kill -9 $$'")
    assert child.codes == ["host-oom"] and "likely" not in child.text
    (found,) = post_mortem(kernel, f"{count.format(5)}; {KILL}").diagnoses
    assert (found["code"], found["facts"]["likely"]) == ("host-oom", False)


def test_an_abort_under_the_gil_is_explained_from_its_last_lines(kernel):
    text = CUDNN_ABORT.encode()
    code = f"c, text = ctypes.PyDLL(None), {text!r}; c.write(2, text, len(text)); c.abort()"
    (found,) = post_mortem(kernel, code).diagnoses
    assert found["code"] == "library-version-mismatch"
    assert (found["facts"]["loaded_version"], found["facts"]["expected_version"]) == (
        "4.0.7",
        "5.1.3",
    )
    kernel.run(f"os.write(2, {CUDNN_ABORT.encode()!r})")
    assert post_mortem(kernel, "os.abort()").codes == ["process-died"]


@pytest.mark.one_stack
def test_a_forks_crash_is_not_the_kernels(kernel):
    kernel.run("if (pid := os.fork()) == 0: ctypes.string_at(0)\nos.waitpid(pid, 0)")
    assert "killed or force-restarted" in post_mortem(kernel, KILL).words


@pytest.mark.one_stack
def test_each_notebook_gets_only_its_own(start_kernel):
    start_kernel(JPY_SESSION_NAME="a.ipynb").load().die("import os; os.abort()")
    assert start_kernel(JPY_SESSION_NAME="b.ipynb").run(LOAD).displays == []
    other = start_kernel()
    assert other.run(LOAD).displays == []
    other.run("%accel autoload on")
    again = start_kernel(JPY_SESSION_NAME="a.ipynb")
    assert (again.run("1").codes, again.run("2").codes) == (["process-died"], [])


@pytest.mark.one_stack
def test_the_record_of_a_watcher_that_was_killed_too(kernel, tmp_path):
    kernel.client.execute("slow = 1; time.sleep(60)")
    record = boxes(tmp_path)[0] / "record.json"
    wait_until(lambda: record.exists() and "slow = 1" in record.read_text())
    processes = [*kernel.watchers(), kernel.process]
    for process in processes:
        process.kill()
    wait_until(lambda: all(map(gone, processes)))
    assert "record ends on" in kernel.restart().run(LOAD).words


@pytest.mark.parametrize(("damage", "why"), [("torn", "it is damaged"), ("newer", "a newer")])
@pytest.mark.one_stack
def test_an_unreadable_record_is_skipped_with_a_note(kernel, tmp_path, damage, why):
    kernel.die(KILL)
    path = boxes(tmp_path)[0] / "record.json"
    text = path.read_text()
    path.write_text(
        text[:99] if damage == "torn" else json.dumps(json.loads(text) | {"format": 99})
    )
    cell = kernel.restart().run(LOAD)
    assert why in cell.text and cell.codes == []
    assert kernel.run("%reload_ext accel_magic").displays == []


@pytest.mark.one_stack
def test_the_box_is_private_and_can_be_switched_off(kernel, tmp_path):
    (box,) = boxes(tmp_path)
    wait_until((box / "record.json").exists)
    assert {
        path.stat().st_mode & 0o077 for path in (box, *box.glob("[!r]*"), box / "record.json")
    } == {0}
    kernel.run("%config Accel.black_box = False")
    assert boxes(tmp_path) == []
    assert not kernel.evaluate("__import__('faulthandler').is_enabled()")
    kernel.run("%config Accel.black_box = True")
    assert post_mortem(kernel, KILL).codes == ["process-died"]


@pytest.mark.one_stack
def test_a_disk_that_cannot_be_written_costs_only_the_box(start_kernel, tmp_path):
    (tmp_path / "file").touch()
    kernel = start_kernel(ACCEL_MAGIC_STATE_DIR=str(tmp_path / "file/state")).load()
    assert "There is no black box" in kernel.run("%accel status").text
    full = start_kernel(subprocess.DEVNULL).load()
    full.run("import os, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**17, -1))")
    assert full.run("os.write(2, b'x' * 300_000);").stderr.count("x") >= 300_000


@pytest.mark.one_stack
def test_an_error_that_was_survived_or_a_waiting_line_is_not_blamed(kernel):
    survived = "os.write(2, b'RuntimeError: CUDA error: out of memory\\n' + b'step\\n' * 500)"
    assert post_mortem(kernel, f"{survived}; os.abort()").codes == ["process-died"]
    elsewhere = (
        "import threading; threading.Timer(0.1, ctypes.string_at, [0]).start(); time.sleep(9)"
    )
    assert "this line leads to" not in post_mortem(kernel, elsewhere).words


@pytest.mark.one_stack
def test_a_renamed_notebook_keeps_its_post_mortem(start_kernel, tmp_path):
    untitled = tmp_path / "Untitled.ipynb"
    untitled.touch()
    renamed = start_kernel(JPY_SESSION_NAME=str(untitled)).load()
    untitled.rename(tmp_path / "train.ipynb")
    renamed.die("import os; os.abort()")
    untitled.touch()
    assert start_kernel(JPY_SESSION_NAME=str(untitled)).run(LOAD).displays == []
    reopened = start_kernel(JPY_SESSION_NAME=str(tmp_path / "train.ipynb"))
    assert reopened.run(LOAD).codes == ["process-died"]
    assert renamed.restart().run(LOAD).codes == ["process-died"]
    start_kernel(JPY_SESSION_NAME=str(untitled)).load().die("import os; os.abort()")
    assert start_kernel(JPY_SESSION_NAME=str(untitled)).run(LOAD).codes == ["process-died"]


@pytest.mark.one_stack
def test_an_array_is_named_though_the_next_line_never_returns(kernel, tmp_path):
    kernel.run('import numpy as np\n%config Accel.host_limit = "600MiB"')
    kernel.client.execute("volume = np.ones((58, 1024, 1024))\ntime.sleep(60)")
    record, watchers = boxes(tmp_path)[0] / "record.json", kernel.watchers()
    wait_until(lambda: record.exists() and "float64" in record.read_text())
    kernel.process.kill()
    wait_until(lambda: all(map(gone, watchers)))
    assert "array (58, 1024, 1024) float64" in kernel.restart().run(LOAD).text


@pytest.mark.one_stack
def test_a_new_limit_is_not_held_against_the_whole_machines_use(kernel):
    kernel.run('%config Accel.host_limit = "300MiB"')
    assert "nearly full" not in post_mortem(kernel, "os.abort()").words


@pytest.mark.one_stack
def test_a_line_that_widens_is_named_after_the_kill(kernel, tmp_path):
    kernel.run("import numpy as np\nscan = np.ones((60, 1024, 1024), np.uint8)")
    kernel.run("def scale(a):\n    return (a / 255, time.sleep(60))")
    kernel.run('%config Accel.host_limit = "600MiB"')
    kernel.client.execute("x = 1\nresult = scale(scan)")
    record, watchers = boxes(tmp_path)[0] / "record.json", kernel.watchers()
    wait_until(lambda: kernel.resident() > 560 << 20 and "a / 255" in record.read_text())
    wait_until(lambda: "uint8" in record.read_text())
    wait_until(lambda: 530 << 20 < (json.loads(record.read_text())["used_bytes"] or 0) < 700 << 20)
    kernel.process.kill()
    wait_until(lambda: all(map(gone, watchers)))
    words = kernel.restart().run(LOAD).words
    assert "`a` is uint8, 60.0 MiB, and this line makes float64 of it: 480 MiB" in words
    assert "line 2: result = scale(scan)" in words and "float32" in words
