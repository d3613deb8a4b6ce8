import contextlib
from pathlib import Path

import pytest

from tests.support.kernel import gone, wait_until

captured = pytest.mark.parametrize("stack", ["newest"])
uncaptured = pytest.mark.parametrize("stack", [pytest.param("colab", marks=pytest.mark.slow)])


@captured
def test_order_invalid_bytes_forks_and_a_dead_watcher(kernel):
    (watcher,) = kernel.watchers()
    cell = kernel.run(f"""
import os, sys, time, warnings
warnings.simplefilter("ignore")  # Python 3.12 warns of a fork in any kernel
arrived, write = [], sys.stderr.write
sys.stderr.write = lambda text: (write(text), arrived.append(text))[0]
def native(text):
    os.write(2, text.encode())
    while text not in "".join(arrived): time.sleep(0.01)
for n in range(6):
    native(f"c{{n}} ") if n % 2 else print(f"p{{n}}", end=" ", file=sys.stderr)
os.kill({watcher.pid}, 9)
os.write(2, b"\\xff" * 2000 + "é€".encode() * 2000)
if (pid := os.fork()) == 0:
    os.write(2, b" fork"); os._exit(0)
os.waitpid(pid, 0)
native(" last")
""")
    assert cell.stderr.startswith("p0 c1 p2 c3 p4 c5 " + "\ufffd" * 2000 + "é€" * 2000)
    assert cell.stderr.replace(" fork", "", 1).endswith(" last") and " fork" in cell.stderr


def test_a_child_can_still_write_after_unloading_and_then_the_files_are_closed(
    start_kernel, log, tmp_path
):
    def open_files():
        """psutil's list leaves out deleted ones."""
        paths = []
        for link in Path(f"/proc/{kernel.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                paths.append(link.readlink())
        return [path for path in paths if path.is_relative_to(tmp_path / "state")]

    kernel = start_kernel(log).load()
    job = "until [ -e go ]; do sleep 0.05; done; echo late >&2"
    kernel.run(f"import subprocess; subprocess.Popen({job!r}, shell=True)")
    kernel.run("%unload_ext accel_magic")
    assert open_files()
    (tmp_path / "go").touch()
    wait_until(lambda: "late" in log.text())
    wait_until(lambda: not open_files())


@pytest.mark.slow
def test_a_hundred_megabytes_arrive_in_order_and_the_box_stays_small(start_kernel, log, tmp_path):
    kernel = start_kernel(log).load()
    kernel.run("import os\nfor n in range(10**4): os.write(2, b'%9d' % n + b'.' * 9990 + b'\\n')")
    wait_until(lambda: "9999." in log.text()[-20_000:], 60)
    numbers = [int(line[:9]) for line in log.text().splitlines() if len(line) == 9999]
    assert numbers == list(range(10**4))
    assert sum(path.stat().st_size for path in (tmp_path / "state").glob("*/*")) < 5 * 10**6


@uncaptured
def test_a_large_write_under_the_gil_returns_also_once_the_relay_is_killed(start_kernel, log):
    kernel = start_kernel(log).load()
    kernel.run("import ctypes; ctypes.PyDLL(None).write(2, b'#' * 2**21, 2**21)")
    wait_until(lambda: log.text().count("#") == 2**21)
    (relay,) = kernel.relays()
    relay.kill()
    wait_until(lambda: gone(relay))
    kernel.run("import os; os.write(2, b'#' * 2**21)")
    wait_until(lambda: log.text().count("#") == 2**22)


@uncaptured
def test_a_detached_job_outlives_the_kernel(start_kernel, log, tmp_path):
    kernel = start_kernel(log).load()
    job = "until [ -e go ]; do sleep 0.05; done; echo still here >&2"
    kernel.run(f"import subprocess; subprocess.Popen({job!r}, shell=True, start_new_session=True)")
    (relay,) = kernel.relays()
    kernel.die("import os; os.kill(os.getpid(), 9)")
    (tmp_path / "go").touch()
    wait_until(lambda: "still here" in log.text() and "process-died" in log.text() and gone(relay))
