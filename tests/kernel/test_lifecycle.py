import os
import signal

import pytest

from tests.support.cards import HANG, MIB
from tests.support.kernel import gone, wait_until

FOOTPRINT = """{
    "hooks": {name: len(found) for name, found in get_ipython().events.callbacks.items()},
    "threads": sum("accel" in thread.name for thread in __import__("threading").enumerate()),
    "settings": sum(type(c).__name__ == "Accel" for c in get_ipython().configurables),
    "magic": get_ipython().find_line_magic("accel") is not None,
    "cell magic": get_ipython().find_cell_magic("accel") is not None,
    "transformers": len(get_ipython().input_transformers_cleanup),
    "tapped": "send" in vars(get_ipython().kernel.session),
    "config": type(get_ipython().find_line_magic("config")).__name__,
}"""


def test_the_stack_under_test_is_the_one_named(start_kernel, stack):
    version = start_kernel().evaluate("__import__('IPython').version_info[0]")
    assert (version == 7) == (stack == "colab")


@pytest.mark.one_stack
def test_loading_prints_one_line_and_does_not_wait_for_a_hung_driver(start_kernel, cards):
    cards.install({}, fail={"Init": HANG})
    kernel = start_kernel()
    cell = kernel.run("%load_ext accel_magic")
    assert cell.stdout.count("\n") == 1
    assert "%accel status" in cell.stdout
    assert (cell.stderr, cell.displays) == ("", [])
    assert "has not answered" in kernel.run("%accel status").text
    cards.install({})
    assert list(kernel.devices()) == ["host", "gpu0"]


def test_loading_imports_only_what_it_needs_and_adds_no_name(start_kernel):
    kernel = start_kernel()
    modules, names = "list(__import__('sys').modules)", "[n for n in globals() if n[0] != '_']"
    before = kernel.evaluate(modules), kernel.evaluate(names)
    kernel.run("%load_ext accel_magic")
    kernel.run("print('Epoch 1/3: loss 0.25, accuracy 0.91')")
    added = set(kernel.evaluate(modules)) - set(before[0])
    assert not added & {"jinja2", "ipywidgets", "pynvml", "numpy", "accel_magic.diagnose.engine"}
    # A name that we bring in could be that of a file of the user's.
    brought = {name.partition(".")[0].lstrip("_") for name in added}
    brought -= {name.partition(".")[0].lstrip("_") for name in before[0]}
    builtin = {"gc", "resource", "termios"}
    assert brought <= {"accel_magic", "ctypes", "difflib", "faulthandler", "mmap"} | builtin
    assert kernel.evaluate(names) == before[1]


def test_loading_again_and_unloading_leave_nothing_behind(start_kernel):
    kernel = start_kernel()
    bare = kernel.evaluate(FOOTPRINT)
    descriptors = kernel.process.num_fds()
    kernel.load()
    loaded = kernel.evaluate(FOOTPRINT)
    again = "import accel_magic; accel_magic.load_ipython_extension(get_ipython())"
    for code in ["%load_ext accel_magic", again, "%accel on", *["%reload_ext accel_magic"] * 8]:
        kernel.run(code)
        assert kernel.evaluate(FOOTPRINT) == loaded != bare
        assert (len(kernel.watchers()), kernel.process.children()) == (1, [])
    kernel.run("%unload_ext accel_magic")
    assert kernel.evaluate(FOOTPRINT) == bare
    assert kernel.watchers() == []
    assert kernel.process.num_fds() <= descriptors + 2  # IPython's history database


def test_off_stops_everything_and_keeps_the_history(kernel):
    kernel.run("before = 1")
    kernel.run("%accel off")
    assert kernel.execute("bytearray(2**60)").displays == []
    assert "%accel on" in kernel.run("%accel status").text
    assert kernel.watchers() == []
    assert kernel.run("%accel explain").diagnoses[0]["code"] == "host-oom"
    kernel.run("%accel on")
    kernel.run("after = 1")
    sources = [cell["source"] for cell in kernel.history()]
    assert sources[-3:] == ["before = 1", "%accel on", "after = 1"]


@pytest.mark.one_stack
def test_a_killed_watcher_is_replaced(kernel):
    kernel.run("%config Accel.host_limit = '1GiB'")
    (watcher,) = kernel.watchers()
    watcher.kill()
    wait_until(lambda: gone(watcher))
    assert kernel.run("print(6 * 7)").stdout == "42\n"
    assert kernel.devices()["host"]["total_bytes"] == 1024 * MIB
    assert len(kernel.watchers()) == 1


@pytest.mark.one_stack
def test_a_stopped_watcher_holds_up_no_cell(kernel):
    (watcher,) = kernel.watchers()
    watcher.suspend()
    try:
        assert "kept +200 MiB" in kernel.run("kept = b'x' * (200 << 20)").footers[0]
        assert "did not answer" in kernel.run("%accel status").text
    finally:
        watcher.resume()


@pytest.mark.one_stack
def test_a_watcher_that_cannot_start_is_reported_once(start_kernel):
    kernel = start_kernel()
    kernel.run("import sys; sys.executable = '/no/such/python'")
    assert "switched off its watcher" in kernel.execute("%load_ext accel_magic").stderr
    cell = kernel.run("kept = b'x' * (200 << 20)")
    assert (cell.stderr, len(cell.footers)) == ("", 1)
    assert kernel.devices()["host"]["kernel_bytes"] > 200 * MIB


def test_a_fault_in_a_part_is_reported_once_and_spares_the_cell(kernel):
    kernel.run("import accel_magic.shell.footers as f; f.footer_view = lambda record: 1 / 0")
    first = kernel.execute("%config Accel.footer = 'always'")
    assert first.ok
    assert first.stderr.count("\n") == 1
    assert "switched off footers" in first.stderr
    assert kernel.run("1").stderr == ""
    assert kernel.execute("bytearray(2**60)").diagnoses


def test_an_interrupt_reaches_the_cell_and_not_the_watcher(kernel):
    (watcher,) = kernel.watchers()
    code = "import os, signal, time; os.killpg(0, signal.SIGINT); time.sleep(60)"
    cell = kernel.execute(code)
    assert (cell.reply["ename"], cell.diagnoses) == ("KeyboardInterrupt", [])
    assert kernel.history()[-1]["failed"]
    assert kernel.watchers() == [watcher]


@pytest.mark.one_stack
def test_the_watcher_ends_with_its_kernel_though_a_fork_holds_the_pipe(kernel):
    kernel.run("import os, time\nif (pid := os.fork()) == 0:\n    time.sleep(60); os._exit(0)")
    fork = kernel.evaluate("pid")
    (watcher,) = kernel.watchers()
    try:
        kernel.process.kill()
        assert wait_until(lambda: gone(watcher))
    finally:
        os.kill(fork, signal.SIGKILL)


def test_a_users_file_does_not_shadow_the_watchers_imports(start_kernel, tmp_path):
    kernel = start_kernel()
    for name in ("select", "psutil", "pynvml"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    assert kernel.load().status()["notes"] == ["No GPU is shown: the NVIDIA driver finds no card."]


def test_autoload(kernel, start_kernel):
    assert "Autoload is off" in kernel.run("%accel autoload").text
    assert "Autoload is on" in kernel.run("%accel autoload on").text
    fresh = start_kernel()
    first = fresh.execute("bytearray(2**60)")
    assert (first.stdout, first.diagnoses[0]["code"]) == ("", "host-oom")
    assert "already loaded" in fresh.run("%load_ext accel_magic").stdout
    kernel.run("%accel autoload off")
    assert not start_kernel().execute("%accel").ok
