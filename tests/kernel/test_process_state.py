"""What belongs to the whole process stays as the user's code left it."""

import signal

import pytest

from tests.support import training
from tests.support.kernel import gone, wait_until
from tests.support.looks import LOOKS

pytestmark = pytest.mark.slow

# Notes each module that is sought from a thread of ours or in a look.
TRAP = """
import sys, threading, warnings
offences, bare_enter = [], warnings.catch_warnings.__enter__
def note(what):
    frame, looking = sys._getframe(), False
    while frame:
        looking |= frame.f_code.co_name == "_serve" and "pauses" in frame.f_code.co_filename
        frame = frame.f_back
    if looking or threading.current_thread().name.startswith("accel_magic"): offences.append(what)
class Finder:
    def find_spec(self, name, *_): note(name)
sys.meta_path.insert(0, Finder())
warnings.catch_warnings.__enter__ = lambda self: note("catch_warnings") or bare_enter(self)
"""


def test_our_threads_import_nothing(start_kernel, cards):
    cards.install({})
    kernel = start_kernel()
    kernel.run(TRAP + LOOKS)
    kernel.run('%load_ext accel_magic\n%config Accel.host_limit = "300MiB"')
    filling = "look(); look(); ballast.append(b'x' * (90 << 20)); spin(1.2)"
    plain = kernel.run(filling)  # before any HTML has been drawn
    assert "text/html" not in plain.of_type("display_data")[0]["data"]
    assert plain.codes == ["memory-pressure"] and "memory-pressure" in plain.html
    kernel.run("ballast.clear(); spin(0.6)")
    kernel.run("%accel watch")
    assert "text/html" in kernel.run(filling).of_type("display_data")[0]["data"]
    assert kernel.evaluate("offences") == []


@pytest.mark.one_stack
@pytest.mark.parametrize(
    ("frameworks", "loop"),
    [
        (training.TORCH, "train(DataLoader(Scans(0)))"),
        (training.KERAS, "fit(Batches(0))"),
        (training.JAX, "for _ in timer(): w = step(w, x).block_until_ready()"),
    ],
    ids=["torch", "keras", "jax"],
)
def test_a_verdict_in_the_cell_that_imports_its_framework(start_kernel, cards, frameworks, loop):
    cards.install({})
    kernel = start_kernel()
    kernel.run(TRAP)
    kernel.load().run("%config Accel.slow_after = 2")
    cell = kernel.run(f"{frameworks}\nSECONDS = 9\n{loop}")
    assert cell.codes == ["device-unused"]
    assert kernel.evaluate("offences") == []


@pytest.mark.one_stack
def test_no_file_of_the_users_is_run_for_a_library(start_kernel, tmp_path):
    kernel = start_kernel()
    for name in ("statistics", "jinja2"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w').close()")
    kernel.run("import sys, time; sys.path.insert(0, '')")
    assert len(kernel.load().run("time.sleep(1.1)").footers) == 1
    assert kernel.execute("bytearray(2**60)").codes == ["host-oom"]
    assert not (tmp_path / "ran").exists()


def test_the_users_faulthandler_stays_on(kernel):
    kernel.run("import faulthandler, os; faulthandler.enable(open('crashes', 'w'))")
    kernel.run("if (pid := os.fork()) == 0: os._exit(faulthandler.is_enabled())")
    assert kernel.evaluate("os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])") == 1
    kernel.run("%unload_ext accel_magic")
    assert kernel.evaluate("faulthandler.is_enabled()")


def test_waiting_for_every_child_ends(same):
    cell = same("""
import os, psutil, subprocess
started = subprocess.Popen("true")
try:
    while True: print(os.wait()[0] == started.pid)
except ChildProcessError: pass
psutil.wait_procs(psutil.Process().children(recursive=True))""")
    assert (cell.ok, cell.stdout) == (True, "True\n")


@pytest.mark.one_stack
def test_a_dead_watcher_raises_no_sigpipe(kernel):
    (watcher,) = kernel.watchers()
    kernel.run(f"""
import os, signal, time
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.kill({watcher.pid}, {int(signal.SIGKILL)}); time.sleep(0.6)""")
    wait_until(lambda: gone(watcher))
    assert kernel.devices()["host"]["kernel_bytes"]


@pytest.mark.one_stack
def test_a_fault_of_ours_goes_to_the_log(start_kernel, tmp_path):
    kernel = start_kernel(ACCEL_MAGIC_LOG=str(tmp_path / "ours.log")).load()
    kernel.run("import accel_magic.shell.footers as f; f.footer_view = lambda record: 1 / 0")
    kernel.execute("%config Accel.footer = 'always'")
    text = (tmp_path / "ours.log").read_text()
    assert "a fault in footers" in text and "footers.py" in text and "ZeroDivisionError" in text
