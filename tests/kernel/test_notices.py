"""What stands under a cell that clears its output, or draws a progress bar."""

import pytest

from tests.support.front_end import visible_lines

pytestmark = pytest.mark.slow

START = """
import sys, time
from IPython.display import clear_output, display
def fill(): return b"x" * (420 << 20)
"""
LIMIT = '%config Accel.host_limit = "500MiB"'
LOOPS = {
    "clear, then print": "clear_output(); print('frame', n); time.sleep(0.1)",
    "wait, then print": "clear_output(wait=True); print('frame', n); time.sleep(0.1)",
    "print, then wait": "print('frame', n); clear_output(wait=True); time.sleep(0.1)",
}


@pytest.fixture
def kernel(kernel):
    kernel.run(START + LIMIT)
    return kernel


def test_the_last_output_of_a_loop_that_ends_in_a_clear_stays(same):
    same(START)
    cell = same(f"for n in range(12): {LOOPS['print, then wait']}")
    assert (visible_lines(cell.outputs), cell.displays) == (["frame 11"], [])
    charted = same.loaded.run("%%accel\nprint('one'); display('two'); clear_output(wait=True)")
    assert visible_lines(charted.outputs) == ["one"]
    assert charted.text.startswith("'two'") and "RAM" in charted.text


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_a_notice_outlasts_a_loop_that_clears(kernel, loop):
    cell = kernel.run(f"kept = fill()\nfor n in range(12): {loop}")
    assert (visible_lines(cell.outputs), cell.codes) == (["frame 11"], ["memory-pressure"])


def test_a_notice_that_comes_after_the_last_clear(kernel):
    cell = kernel.run("print('result'); clear_output(wait=True); kept = fill(); time.sleep(0.6)")
    assert (visible_lines(cell.outputs), cell.codes) == (["result"], ["memory-pressure"])


def test_an_output_widgets_clear_is_not_the_cells(kernel):
    kernel.run("import ipywidgets; out = ipywidgets.Output()")
    loop = "for n in range(9):\n  time.sleep(0.1)\n  with out: clear_output(wait=True); print(n)"
    assert kernel.run(f"kept = fill(); time.sleep(1)\n{loop}").codes == ["memory-pressure"]


def test_a_text_progress_bar_is_not_split(kernel):
    cell = kernel.run("""
from tqdm import tqdm
for n in tqdm(range(15), bar_format="step {n}", mininterval=0):
    if n == 4: kept = fill()
    time.sleep(0.1)""")
    assert (visible_lines(cell.outputs), cell.codes) == (["step 15"], ["memory-pressure"])


def test_a_notice_goes_under_its_own_cell(kernel):
    cell = kernel.run("""
import threading
other = {"header": {"msg_id": "another request", "msg_type": "comm_msg"}}
if hasattr(get_ipython().kernel, "shell_channel_thread"):  # as a subshell does
    threading.Thread(target=get_ipython().set_parent, args=[other]).start()
kept = fill(); time.sleep(1)""")
    assert cell.codes == ["memory-pressure"]


def test_loading_under_capture(start_kernel):
    kernel = start_kernel()
    kernel.run(f"%%capture\n%load_ext accel_magic\n{START}{LIMIT}")
    assert kernel.run("kept = fill(); time.sleep(1)").codes == ["memory-pressure"]
    kernel.die("import os; os.abort()")
    assert kernel.restart().run("%%capture\n%load_ext accel_magic").codes == ["process-died"]


def test_a_post_mortem_outlasts_a_clear(kernel):
    kernel.die("import os; os.abort()")
    cell = kernel.restart().run(f"%load_ext accel_magic\n{START}\nclear_output()")
    assert cell.codes == ["process-died"]
