"""Whatever goes wrong around us, the user's cell gives what it would have given without us."""

import pytest

from tests.support.cards import GIB, HANG, NOT_AVAILABLE, UNKNOWN_ERROR
from tests.support.kernel import gone, outcome, wait_until

pytestmark = pytest.mark.slow

WORK = "import time; time.sleep(0.6); print('out'); sum(range(1000))"
FRAMEWORKS = ("torch", "jax", "tensorflow", "numpy", "cupy", "torch_xla")
PARTS = ("torch.cuda", "jax._src.monitoring", "jax._src.xla_bridge")
CELLS = {
    "fork pool": "import multiprocessing as mp\n"
    "with mp.get_context('fork').Pool(2) as p: r = p.map(abs, [-1, -2])\nr",
    "spawn pool": "with mp.get_context('spawn').Pool(1) as p: r = p.map(abs, [-3])\nr",
    "__str__ raises": "class Odd(Exception):\n    def __str__(self): raise OSError\nraise Odd",
    "cyclic chain": "a, b = OSError(1), OSError(2); a.__cause__, b.__cause__ = b, a\nraise a",
    "capture": "%%capture kept\nprint('hidden'); import time; time.sleep(0.4)",
    "captured": "kept.stdout, kept.outputs",
    "reset": "%reset -f",
    "after reset": "sorted(name for name in globals() if name[0] != '_')",
    "autoreload": "%load_ext autoreload\n%autoreload 2",
    "reloaded": WORK,
    "tqdm": "from tqdm import tqdm\nsum(tqdm(range(5), bar_format='{n}', mininterval=9))",
    "random state": "import random, time; random.seed(1); time.sleep(0.6); random.random()",
    "custom handler": "get_ipython().set_custom_exc((MemoryError,), lambda *a, **k: print('mine'))",
    "handled": "bytearray(2**60)",
    "half-imported": "import sys, types\n"
    f"for n in {FRAMEWORKS}: sys.modules[n] = types.ModuleType(n)\ntime.sleep(1.1)",
    "mocked": "from unittest.mock import MagicMock\n"
    f"for n in {FRAMEWORKS + PARTS}: sys.modules[n] = MagicMock()\ntime.sleep(1.1)",
    "beside mocks": "bytearray(2**60)",
}


def test_other_tools_and_odd_errors(same):
    same.loaded.run("%config Accel.slow_after = 0.5")
    cells = {name: same(code) for name, code in CELLS.items()}
    assert cells["handled"].codes == cells["beside mocks"].codes == ["host-oom"]
    assert "switched off" not in same.loaded.run("%accel status\n%accel who").text


@pytest.mark.one_stack
def test_a_huge_message_rich_tracebacks_and_loader_workers(same):
    same("get_ipython()._showtraceback = lambda *a: print('shown')")
    assert same("raise MemoryError('x' * 10**8)").codes == ["host-oom"]
    same(
        "import torch\nsum(torch.utils.data.DataLoader(range(99), 11, num_workers=2)).sum().item()"
    )
    same.loaded.run("import rich.traceback; rich.traceback.install()")
    assert same.loaded.execute("bytearray(2**60)").codes == ["host-oom"]


@pytest.mark.parametrize("how", ["kill", "suspend"])
@pytest.mark.one_stack
def test_a_watcher_lost_in_the_middle_of_a_cell(same, how):
    (watcher,) = same.loaded.watchers()
    cell = same.loaded.run(f"import psutil; psutil.Process({watcher.pid}).{how}()\n{WORK}")
    try:
        assert outcome(cell) == outcome(same.bare.run(WORK))
        for _ in range(60):  # enough to fill the pipe to it
            same("1  # " + "x" * 3000)
        same(WORK)
    finally:
        if not gone(watcher):
            watcher.resume()
    assert wait_until(lambda: same.loaded.devices()["host"]["utilization_pct"] is not None)


@pytest.mark.one_stack
def test_a_driver_that_hangs_fails_or_talks_nonsense(start_kernel, cards):
    cards.install({}, {}, {})
    kernel, expected = start_kernel().load(), outcome(start_kernel().run(WORK))
    cards.set(0, fail={"*": HANG})
    cards.set(1, fail={"*": UNKNOWN_ERROR})
    cards.set(2, used=99 * GIB, utilization=4000, processes={"0": NOT_AVAILABLE - 1})
    assert outcome(kernel.run(WORK)) == expected
    devices = kernel.devices()
    assert [devices[f"gpu{n}"]["used_bytes"] for n in range(3)] == [None] * 3


def interrupt_in(kernel, where):
    """Once, in the first call of that method after the next cell's code."""
    kernel.run(f"""
import os, signal, time
from accel_magic.monitor.monitor import Monitor
original, armed = Monitor.{where}, []
def interrupted(*arguments):
    if armed and armed.pop():
        os.kill(os.getpid(), signal.SIGINT); time.sleep(1)
    return original(*arguments)
Monitor.{where} = interrupted
""")
    first = kernel.execute("time.sleep(0.1); armed.append(True)")
    assert (first.ok, first.stdout, first.stderr) == (True, "", "")


@pytest.mark.parametrize("where", ["end_cell", "settled"])
def test_an_interrupt_that_lands_in_our_hook_after_a_cell_is_dropped(kernel, where):
    interrupt_in(kernel, where)
    assert kernel.run("time.sleep(0.1); 7").stdout == ""
    assert kernel.measure("kept = b'x' * (99 << 20)")["host"]["delta_bytes"] > 90 << 20


def test_an_interrupt_in_our_hook_before_a_cell_stops_it_however_slow_other_hooks_are(kernel):
    kernel.run("import time")
    kernel.run("get_ipython().events.register('pre_run_cell', lambda *_: time.sleep(0.2))")
    interrupt_in(kernel, "begin_cell")
    cell = kernel.execute("for _ in range(400): time.sleep(0.05)")
    assert (cell.reply.get("ename"), cell.stdout) == ("KeyboardInterrupt", "")
    assert kernel.measure("kept = b'x' * (99 << 20)")["host"]["delta_bytes"] > 90 << 20


@pytest.mark.one_stack
def test_no_descriptors_left(same):
    same("get_ipython().history_manager.db_cache_size = 99")
    same(WORK)  # a kernel opens a socket for its first output
    same("""
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
held = []
try:
    while True: held.append(os.dup(0))
except OSError: pass
""")
    same(WORK)
    same("import time; time.sleep(1.1)")
    same("for descriptor in held: os.close(descriptor)")
    assert same("bytearray(2**60)").codes == ["host-oom"]


def test_no_memory_left(same):
    same("""
import psutil, resource
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (300 << 20), -1))
held = []
try:
    while True: held.append(b"x" * (8 << 20))
except MemoryError: del held[-3:]
""")
    same(WORK)
    assert same("b'x' * (99 << 20)").codes == ["host-oom"]


@pytest.mark.one_stack
def test_two_hundred_loads_leave_nothing(start_kernel, tmp_path):
    kernel = start_kernel().load()
    kernel.run("%unload_ext accel_magic")
    process = kernel.process
    threads, descriptors = process.num_threads(), process.num_fds()
    kernel.run("for _ in range(200):\n    %load_ext accel_magic\n    %unload_ext accel_magic")
    wait_until(lambda: process.num_threads() <= threads and process.num_fds() <= descriptors)
    assert kernel.watchers() == [] == list((tmp_path / "state").iterdir())


@pytest.mark.one_stack
def test_without_proc_pidfd_or_splice(start_kernel, tmp_path):
    """As in a sandbox. psutil keeps its own /proc."""
    kernel = start_kernel()
    kernel.run("""
import os
from accel_magic import detached
from tests.support.no_linux import PATCH
exec(PATCH, {}); detached._RUN = f"exec({PATCH!r}, dict()); {detached._RUN}"
""")
    kernel.load()
    assert kernel.measure("kept = b'x' * (200 << 20)")["host"]["delta_bytes"] > 190 << 20
    assert kernel.execute("bytearray(2**60)").codes == ["host-oom"]
    assert list(kernel.who()) == ["kept", "unaccounted"]
    assert "switched off" not in kernel.run("%accel free kept\n%accel status").text
    kernel.die("os.abort()")
    (found,) = kernel.restart().run("%load_ext accel_magic").diagnoses
    assert found["facts"]["signal"] == "SIGABRT"


@pytest.mark.one_stack
def test_counting_holders_beside_backward_does_not_crash(kernel):
    kernel.run("""
import sys, threading, time, torch
from accel_magic.program import holders
from accel_magic.program.holders.roots import Root
torch.set_num_threads(1); sys.setswitchinterval(1e-4)
model = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(40)])
kept, end = [], time.time() + 3
def count():
    while time.time() < end or len(found) < 20:
        found.extend(holders.count([Root("model", model), Root("kept", kept)], 1).holders)
found, thread = [], threading.Thread(target=count); thread.start()
while thread.is_alive():
    model.zero_grad(); kept[:] = [model(torch.ones(64, 64)).sum()]; kept[0].backward()
""")
    described = set(kernel.evaluate("[holder.what for holder in found]"))
    assert any("parameters" in what for what in described)
    assert not any("gradients" in what for what in described)
