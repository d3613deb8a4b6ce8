import sys

import pytest

from tests.support.cards import GIB, MIB
from tests.support.kernel import wait_until

pytestmark = pytest.mark.slow

FILL = """
import time
blocks = []
for _ in range({count}):
    try:
        blocks.append(b"x" * (8 << 20)); time.sleep({pause})
    except (KeyboardInterrupt, Exception):
        pass
"""


def fill(mebibytes, pause=0.01):
    return FILL.format(count=mebibytes // 8, pause=pause)


def test_pressure_is_shown_once_while_the_cell_runs_and_logged(start_kernel, log):
    kernel = start_kernel(log).load()
    kernel.run('%config Accel.host_limit = "500MiB"')
    cell = kernel.run(fill(440, 0.04) + "time.sleep(1); print('end')")
    assert cell.codes == ["memory-pressure"]
    kinds = [m["msg_type"] for m in cell.messages]
    assert kinds.index("display_data") < kinds.index("stream")
    assert "`blocks`: list of" in cell.words and "%accel guard on" in cell.words
    assert 450 * MIB <= cell.diagnoses[0]["facts"]["used_bytes"] < 480 * MIB
    wait_until(lambda: "memory-pressure: RAM is 9" in log.text() and "'blocks'" in log.text())
    assert kernel.run("time.sleep(0.4)").codes == []
    assert kernel.run("more = b'x' * (30 << 20); time.sleep(0.5)").codes == ["memory-pressure"]


@pytest.mark.one_stack
def test_cache_and_a_full_card_are_no_pressure(with_cards, sysfs):
    sysfs.cgroup(limit=4 * GIB, used=GIB, cache=3 * GIB)
    kernel = with_cards({}, **sysfs.environment)
    assert kernel.run("cards.hold(14 * GIB); time.sleep(0.6)").codes == []
    sysfs.cgroup(limit=4 * GIB, used=int(3.7 * GIB))
    assert "Only " in kernel.run("time.sleep(0.6)").text


@pytest.mark.parametrize("pause", [0, 0.01])
@pytest.mark.one_stack
def test_the_guard_stops_a_cell_short_of_the_limit(kernel, pause):
    kernel.run("%accel guard 600 mb")
    cell = kernel.execute("before = 1" + fill(1200, pause))
    assert cell.reply["ename"] == "StoppedByGuard"
    assert "guard.py" not in "".join(cell.reply["traceback"])
    (found,) = cell.diagnoses
    assert (found["code"], found["facts"]["stopped_by_guard"]) == ("host-oom", True)
    assert "`blocks`" in cell.text
    assert 400 < kernel.evaluate("8 * len(blocks)") < (700 if pause == 0 else 560)
    kernel.run("time.sleep(0.3); print(before)")
    kernel.run("while blocks: blocks.pop(); time.sleep(0.005)")


@pytest.mark.one_stack
def test_the_guard_is_off_by_default_and_spares_an_idle_kernel_and_the_next_cell(kernel, tmp_path):
    assert "is off" in kernel.run("%accel guard").text
    kernel.run('%config Accel.host_limit = "300MiB"')
    kernel.run(fill(320, 0) + "del blocks")
    assert "90% of 300 MiB" in kernel.run("%accel guard 90%").text
    job = f"""
import os, time
while not os.path.exists('idle'): time.sleep(0.02)
{fill(320)}
while os.path.exists('idle'): time.sleep(0.02)
"""
    kernel.run(
        f"import threading, time; threading.Thread(target=exec, args=[{job!r}, {{}}]).start()"
    )
    (tmp_path / "idle").touch()
    wait_until(lambda: kernel.resident() > 300 * MIB)
    (tmp_path / "idle").unlink()
    wait_until(lambda: kernel.resident() < 200 * MIB)
    kernel.run("import os, signal; os.kill(os.getpid(), signal.SIGURG); time.sleep(0.1)")
    kernel.run("%accel guard off")
    kernel.run(fill(320))
    for word in ("12", "0%", "maybe", "nan%"):
        assert "a size such as" in kernel.execute(f"%accel guard {word}").stderr


@pytest.mark.parametrize(
    "run", ["!{sys.executable} grow.py", "os.system(sys.executable + ' grow.py')"]
)
def test_the_guard_stops_the_cells_own_child_only(kernel, tmp_path, run):
    (tmp_path / "grow.py").write_text(fill(1500, 0.02) + "open('finished', 'w')")
    kernel.run("import os, subprocess, sys; earlier = subprocess.Popen(['sleep', '60'])")
    kernel.run("%accel guard 500MiB")
    cell = kernel.execute(run)
    assert cell.codes == ["host-oom"] and "which the guard stopped too" in cell.words
    wait_until(lambda: kernel.devices()["host"]["kernel_bytes"] < 300 * MIB)  # a kill takes time
    assert kernel.evaluate("earlier.poll()") is None and not (tmp_path / "finished").exists()
    kernel.run("earlier.kill()")


SIGNAL_WITHIN = """
import signal, sys, time
from accel_magic.monitor.monitor import Monitor
from accel_magic.watcher.protocol import GuardEvent
def flush_with_a_signal_in(function):
    monitor = Monitor.loaded
    events = [[GuardEvent(monitor.running.serial, 1 << 30, 1 << 30, 1.0, 0)]]
    monitor.watcher.guard_events = lambda: events.pop() if events else []
    def profile(frame, event, argument):
        if event == "c_return" and frame.f_code.co_name == function:
            sys.setprofile(None); signal.raise_signal(signal.SIGURG)
    sys.setprofile(profile); sys.stdout.flush(); time.sleep(20)
"""


@pytest.mark.one_stack
def test_a_stop_amid_a_flush_leaves_the_kernel_able_to_print(kernel):
    kernel.run(SIGNAL_WITHIN + "%accel guard on")
    waits = "_wait_for_tstate_lock" if sys.version_info < (3, 13) else "is_alive"
    for function in ("__enter__", waits):
        cell = kernel.execute(f"flush_with_a_signal_in({function!r})")
        assert cell.reply["ename"] == "StoppedByGuard"
        assert kernel.run("print(sys.stdout.pub_thread.thread.is_alive())").stdout == "True\n"


@pytest.mark.one_stack
def test_looking_at_a_running_function_keeps_nothing_alive(kernel):
    kernel.run('%config Accel.host_limit = "1GiB"')
    kernel.run("""
import psutil, time
def work():
    volume = b"x" * (300 << 20); time.sleep(0.5)
    del volume
    return psutil.Process().memory_info().rss
after = work()
""")
    assert kernel.evaluate("after") < 200 * MIB


def test_a_cell_that_awaits_is_cancelled(kernel):
    kernel.run("import asyncio; blocks = []\n%accel guard 400MiB")
    loop = "for _ in range(110): blocks.append(b'x' * (8 << 20)); await asyncio.sleep(0.02)"
    assert kernel.execute(loop).codes == ["host-oom"]
    assert kernel.evaluate("8 * len(blocks)") < 380


@pytest.mark.one_stack
def test_what_fits_or_is_not_the_cells_doing_is_left_alone(kernel, tmp_path):
    (tmp_path / "grow.py").write_text(fill(600, 0.02))
    kernel.run("import subprocess, sys, threading, time\n%accel guard 600MiB")
    kernel.run("fits = b'x' * (470 << 20); time.sleep(0.3)")
    kernel.run("del fits; earlier = subprocess.Popen([sys.executable, 'grow.py']); time.sleep(0.1)")
    assert kernel.run("earlier.wait()").codes == []
    kernel.run(
        f"thread = threading.Thread(target=exec, args=[{fill(640)!r}, {{}}]); thread.start()"
    )
    assert kernel.run("thread.join()").codes == []


@pytest.mark.one_stack
def test_clean_up_can_finish(kernel):
    kernel.run("%accel guard 400MiB")
    saving = "copy = b''.join(blocks[:8]); time.sleep(0.3); print('saved')"
    assert kernel.execute(f"try: exec({fill(800)!r})\nfinally: {saving}").stdout == "saved\n"


@pytest.mark.one_stack
def test_a_small_child_is_not_blamed_for_what_the_kernel_holds(kernel, tmp_path):
    (tmp_path / "grow.py").write_text(fill(600, 0.1))
    kernel.run("import sys; data = b'x' * (300 << 20)")
    kernel.run("%accel guard 500MiB")
    cell = kernel.execute("!{sys.executable} grow.py")
    assert "The growth was in a process" in cell.words and "`data`: bytes" in cell.words
    assert "traceback" not in cell.words


@pytest.mark.one_stack
def test_the_guard_reports_the_level_that_one_long_call_reached(kernel):
    kernel.run("%accel guard 300MiB")
    cell = kernel.execute("import time; whole = b'x' * (900 << 20); time.sleep(0.5)")
    assert cell.diagnoses[0]["facts"]["used_bytes"] > 900 * MIB
    assert "past the limit of 300 MiB" in cell.words


@pytest.mark.one_stack
def test_pressure_points_to_what_an_earlier_error_left_as_garbage(kernel):
    kernel.run('%config Accel.host_limit = "600MiB"')
    kernel.run("""
import gc, time; gc.disable()
def train():
    batch = [b"x" * (350 << 20)]; batch.append(batch)
    raise ValueError
""")
    kernel.execute("train()")
    kernel.execute("oops")
    cell = kernel.run("more = b'x' * (170 << 20); time.sleep(1)")
    assert "%accel free" in cell.diagnoses[-1]["fixes"][0]


@pytest.mark.parametrize("magic", ["%run grow.py\nprint('went on')", "%%capture\n" + fill(800)])
def test_run_all_stops_after_a_magic_that_swallows_errors(kernel, tmp_path, magic):
    (tmp_path / "grow.py").write_text(fill(800))
    kernel.run("%accel guard 400MiB")
    cell = kernel.execute(magic)
    assert (cell.reply["status"], cell.reply["ename"]) == ("error", "StoppedByGuard")
    assert cell.codes == ["host-oom"] and "went on" not in cell.stdout


LOAD = """
import sys, time
blocks, errors = [], []
def load(n=0): blocks.append(b"x" * (8 << 20)); time.sleep(0.02)
def try_to_load(n):
    try: load()
    except: errors.append(n)
"""
SWALLOWING = {
    "a loop": "for n in range(99):\n    try: load()\n    except: errors.append(n)",
    "one that keeps errors": "for n in range(99):\n    try: load()\n"
    "    except BaseException as error: errors.append(error)",
    "a library's loop": "list(map(try_to_load, range(99)))",
    "a comprehension": "[try_to_load(n) for n in range(99)]",
}


@pytest.mark.one_stack
@pytest.mark.parametrize("loop", SWALLOWING.values(), ids=SWALLOWING)
def test_a_bare_except_swallows_the_guard_only_once(kernel, loop):
    kernel.run(LOAD + "%accel guard 400MiB")
    cell = kernel.execute(loop)
    assert cell.reply["ename"] == "StoppedByGuard"
    assert kernel.evaluate("[len(errors) <= 1, len(blocks) < 60, sys.gettrace()]") == [1, 1, None]
    assert ("An `except:` caught" in cell.words) == bool(kernel.evaluate("len(errors)"))


@pytest.mark.one_stack
def test_a_cell_that_catches_the_guard_and_goes_on_is_told_so(kernel):
    kernel.run(LOAD + "%accel guard 400MiB")
    cell = kernel.execute("try:\n    while True: load()\nexcept: pass\nprint('saved')")
    assert (cell.stdout, cell.reply["ename"]) == ("saved\n", "StoppedByGuard")
    assert "caught that and ran on" in cell.words and "before RAM ran out" not in cell.words


@pytest.mark.one_stack
def test_a_setting_behind_a_full_pipe_takes_effect_and_is_not_vouched_for_until_then(kernel):
    (watcher,) = kernel.watchers()
    watcher.suspend()
    try:
        for _ in range(10):
            kernel.run("1  # " + "x" * 17_000)
        assert "cannot stop a cell now" in kernel.run("%accel guard 400MiB").words
    finally:
        watcher.resume()
    assert "The guard is on" in kernel.run("%accel guard").text
    assert kernel.execute(fill(800)).reply["ename"] == "StoppedByGuard"


@pytest.mark.one_stack
def test_a_thread_that_the_cell_waits_for_is_stopped_too(kernel):
    kernel.run(LOAD + "from concurrent.futures import ThreadPoolExecutor\n%accel guard 400MiB")
    work = "pool.submit(lambda: [load() for _ in range(120)]).result()"
    cell = kernel.execute(f"with ThreadPoolExecutor(1) as pool: {work}")
    assert cell.codes == ["host-oom"] and kernel.evaluate("len(blocks)") < 60


@pytest.mark.one_stack
def test_a_signal_that_comes_after_the_cells_code_stops_nothing(kernel):
    kernel.run("%accel guard 300MiB")
    kernel.run(f"""
hooks = get_ipython().events.callbacks["post_run_cell"]
def grow(result):
    if result.info.raw_cell == "pass": exec({fill(400)!r}, globals())
hooks.insert(0, grow)
""")
    kernel.run("pass")
    kernel.run("assert len(blocks) == 50")
