import re

import pytest

from tests.support.cards import LOST
from tests.support.kernel import wait_until
from tests.support.markup import Markup, kernel_levels
from tests.support.widgets import VIEW, Watch, closed

pytestmark = pytest.mark.slow

THREADS = "sorted(t.name for t in __import__('threading').enumerate() if 'accel' in t.name)"


def first_chart(frame):
    return re.search("<svg.*?</svg>", frame, re.S)[0]


def test_it_moves_while_a_cell_runs_and_marks_what_failed(with_cards):
    watch = Watch(with_cards({}))
    assert {state["_model_module"] for state in watch.models.values()} == {
        "@jupyter-widgets/base",
        "@jupyter-widgets/controls",
    }
    grow = "for n in range(1, 9): cards.hold(n * GIB, utilization=77); time.sleep(0.4)"
    messages = watch.during(grow, "1 / 0", "bytearray(2**60)")
    said = " ".join(Markup(status).text for status in watch.values(messages, "status"))
    found = re.findall(r"In \[5\] running for [^,]+, peak so far gpu0 ~([\d.]+) GiB", said)
    peaks = list(map(float, found))
    assert len(set(peaks)) >= 2 and peaks == sorted(peaks)
    last = Markup("".join(watch.values(messages, p)[-1] for p in ("status", "gauges", "cells")))
    assert last.is_inert()
    for part in ("Idle", "this kernel 8.00 GiB", "util 77%", "+8.00 GiB", "In [6] ✕", "In [7] ⚠"):
        assert part in last.text


@pytest.mark.one_stack
def test_updates_are_few_and_the_last_one_is_not_lost(with_cards):
    watch = Watch(with_cards(*[{}] * 8))
    messages = watch.during(*["time.sleep(0.02)"] * 100, "final = 1", linger_s=2)
    assert 2 < len(watch.updates(messages, "status")) < 100
    assert "final = 1" in watch.values(messages, "cells")[-1]


@pytest.mark.one_stack
def test_during_a_cell_only_what_changed_is_sent_and_close_is_disabled(kernel):
    watch = Watch(kernel)
    watch.listen(1.5)
    messages = watch.during("import time; time.sleep(3)", linger_s=1)
    tables = watch.values(messages, "cells")
    assert len([table for table in tables if "time.sleep(3)" not in table]) == 0
    assert len(watch.updates(messages, "chart", 2)) < len(watch.updates(messages, "chart"))
    assert watch.values(messages, "close", trait="disabled") == [True, False]


@pytest.mark.one_stack
def test_an_idle_kernel_sends_only_a_heartbeat_until_a_device_changes(with_cards, cards):
    kernel = with_cards({})
    kernel.run("%config Accel.host_limit = '2GiB'")  # so that other programs' RAM does not count
    watch = Watch(kernel)
    # At first the CPU's figure comes down.
    wait_until(lambda: (quiet := watch.listen(5)) and quiet == watch.updates(quiet, "status"), 40)
    cards.set(fail={"*": LOST})
    watch.listen_for("was lost", "gauges")


@pytest.mark.one_stack
def test_the_heartbeat_ends_so_that_a_server_can_cull_the_kernel(kernel):
    kernel.run("import accel_magic.shell.live as live; live._REST_AFTER_S = live._HEARTBEAT_S = 1")
    kernel.run("live._differs = lambda shown, now: bool(shown.running)")
    watch = Watch(kernel)
    last = watch.values(watch.listen(4), "status")[-1]
    assert "The view rests" in last and "accel-timed" not in last
    assert watch.listen(2) == []


def test_a_cells_end_is_drawn_from_the_main_thread(kernel):
    watch = Watch(kernel)
    kernel.run("""
import ipywidgets, threading, time
senders, send = [], ipywidgets.HTML.send_state
ipywidgets.HTML.send_state = lambda self, key=None: (
    senders.append((threading.current_thread().name, "ended = 1" in self.value)), send(self, key))
""")
    watch.listen(1.5)
    kernel.run("ended = 1")
    wait_until(lambda: ["MainThread", True] in kernel.evaluate("senders"))


@pytest.mark.one_stack
def test_a_cells_end_is_drawn_later_if_the_watcher_is_slow(kernel):
    watch = Watch(kernel)
    (watcher,) = kernel.watchers()
    kernel.run("""
import ipywidgets, threading
send = ipywidgets.HTML.send_state
ipywidgets.HTML.send_state = lambda self, key=None: (
    threading.current_thread() is threading.main_thread() and send(self, key))
""")
    watch.listen(1.5)
    watcher.suspend()
    kernel.run("ended = 1")
    watch.listen(1.5)
    watcher.resume()
    watch.listen_for("ended = 1", "cells")


def test_it_shows_the_running_line(with_cards):
    kernel = with_cards({"utilization": 37})
    kernel.run("def wait():\n    time.sleep(2)")
    watch = Watch(kernel)
    texts = [Markup(s).text for s in watch.values(watch.during("wait()", linger_s=0), "status")]
    assert any(
        "gpu0 util 37%, now at" in text and "line 2: time.sleep(2)" in text for text in texts
    )


@pytest.mark.one_stack
def test_a_held_gil_leaves_no_gap(with_cards):
    watch = Watch(with_cards({}))
    script = (
        "import time; from tests.support.cards import *\n"
        "for n in (9, 3): Cards().hold(n * GIB); time.sleep(1)"
    )
    code = f"""
import ctypes, subprocess, sys
child = subprocess.Popen([sys.executable, '-c', {script!r}])
ctypes.PyDLL(None).sleep(3)
"""
    watch.listen(1)
    messages = watch.during(code)
    assert "In [5] running for 0 ms" in "".join(watch.values(messages, "status"))
    drawn = kernel_levels(first_chart(watch.values(messages, "chart")[-1]))
    known = drawn[next(n for n, level in enumerate(drawn) if level is not None) :]
    assert None not in known
    assert known.count(38) > 10 and known.count(13) > 10  # 9 and 3 GiB of 15, in 63 pixels


@pytest.mark.one_stack
def test_each_window_and_the_picture_get_their_own_stretch_of_the_run(kernel):
    kernel.run("""
import time
from accel_magic.monitor.monitor import Monitor
def an_hour_in(self, seconds, timeout_s, activity=Monitor.activity):
    if found := activity(self, seconds, timeout_s):
        start = found.timeline.end - (seconds or 3600)
        return found._replace(timeline=found.timeline._replace(start=start))
Monitor.activity = an_hour_in
""")
    watch = Watch(kernel)
    messages = watch.during("time.sleep(2.1); ended = 1", linger_s=2)
    for index, span in enumerate(("-1 min", "-10 min", "-1 h 0 min")):
        assert span in watch.values(messages, "chart", index)[-1]
    widgets, picture = watch.outputs(messages)
    assert VIEW in widgets and "ended = 1" in picture["text/plain"]
    assert "-1 h 0 min" in picture["text/html"] and Markup(picture["text/html"]).images()


def test_it_rests_while_its_output_is_cleared(kernel):
    watch = Watch(kernel)
    watch.set(watch.root, _view_count=1)
    watch.set(watch.root, _view_count=0)
    watch.listen(1)
    assert watch.values(watch.during("import time; time.sleep(1.5)", linger_s=0.5), "chart") == []
    watch.set(watch.root, _view_count=1)
    assert "time.sleep(1.5)" in watch.values(watch.listen(1.5), "cells")[-1]


def test_a_second_watch_closes_all_of_the_first_and_says_so(kernel):
    first = Watch(kernel)
    threads = kernel.evaluate(THREADS)
    second = Watch(kernel)
    assert closed(second.cell.messages) == set(first.models)
    widgets, picture = first.outputs(second.cell.messages)
    assert VIEW not in widgets
    assert re.match(r"This view stopped at [\d:]{8} .*a later `%accel", picture["text/plain"])
    assert kernel.evaluate(THREADS) == threads and threads.count("accel_magic live view") == 1


@pytest.mark.parametrize("how", ["button", "front end", "%accel off", "%unload_ext accel_magic"])
def test_it_stops(kernel, how):
    watch = Watch(kernel)
    if how == "button":
        click = {"method": "custom", "content": {"event": "click"}}
        watch.send("comm_msg", watch.parts("close")[0], click)
    elif how == "front end":
        watch.send("comm_close", watch.root, {})
    messages = watch.during(how if how.startswith("%") else "pass", linger_s=0.2)
    assert closed(messages) | {watch.root} == set(watch.models)
    assert "This view stopped at" in watch.outputs(messages)[-1]["text/html"]
    assert "accel_magic live view" not in kernel.evaluate(THREADS)
    assert watch.values(watch.during("import time; time.sleep(1)", linger_s=0.2), "status") == []


@pytest.mark.one_stack
@pytest.mark.parametrize(
    "lacking",
    ["import sys; sys.modules['sidecar'] = None", "open('sidecar.py', 'w').write('1 / 0')"],
    ids=["absent", "shadowed"],
)
def test_side_without_sidecar_says_how_and_shows_the_view_in_place(kernel, lacking):
    kernel.run(lacking)
    watch = Watch(kernel, "%accel watch --side")
    assert "%pip install sidecar" in watch.cell.text and VIEW in watch.outputs([])[0]


def test_a_kaggle_batch_run_gets_a_static_view(with_cards):
    kernel = with_cards({}, KAGGLE_KERNEL_RUN_TYPE="Batch")
    kernel.run("cards.hold(5 * GIB); time.sleep(0.5)")
    cell = kernel.run("%accel watch")
    assert cell.of_type("comm_open") == [] and VIEW not in cell.displays[0]["data"]
    assert "A static view, since a Kaggle batch run" in cell.text
    assert max(filter(None, kernel_levels(Markup(cell.html).images()[0]))) == 21
