import json

import pytest

from tests.support.cards import GIB
from tests.support.messages import FULL_CARD

TOO_BIG = "volume = np.zeros((4096, 4096, 4096, 512))"


@pytest.fixture
def kernel(kernel):
    kernel.run("import asyncio, numpy as np")
    return kernel


def test_the_explanation_comes_once_beneath_an_untouched_traceback(start_kernel):
    kernel = start_kernel()
    kernel.run(f"def train():\n    raise RuntimeError({FULL_CARD!r})")
    bare = kernel.execute("train()")
    cell = kernel.load().execute("train()")
    assert cell.reply["traceback"][-2:] == bare.reply["traceback"][-2:]
    assert len(cell.reply["traceback"]) == len(bare.reply["traceback"])
    kinds = [m["msg_type"] for m in cell.messages if m["msg_type"] in ("error", "display_data")]
    assert kinds == ["error", "display_data"]
    (diagnosis,) = cell.diagnoses
    assert set(diagnosis) == {"code", "cause", "severity", "title", "facts", "evidence", "fixes"}
    assert diagnosis["cause"] == "workload-fills-device"
    assert cell.text.startswith("device-oom: GPU 0 is full")
    assert "In [1], line 2, in train()" in cell.text
    assert "empty_cache" not in cell.text and "fragment" not in cell.text
    assert "live tensors hold 92%" in cell.html
    assert kernel.run("pass").displays == []
    assert kernel.history()[-2]["diagnoses"] == [diagnosis]


def test_every_way_to_run_code_names_the_users_line(kernel, tmp_path):
    (tmp_path / "load.py").write_text(f"import numpy as np\n{TOO_BIG}\n")
    ways = {
        f"\n\nx = 1\n{TOO_BIG}": "In [{}], line 2",
        f"%%time\nx = 1\n{TOO_BIG}": "In [{}], line 3",
        f"x = 1\n%time {TOO_BIG}": None,
        f"%%timeit\n{TOO_BIG}": None,
        f"%%capture\nx = 1\n{TOO_BIG}": "In [{}], line 3",
        "%run load.py": "load.py, line 2",
        f"async def load():\n    {TOO_BIG}\nawait load()": "In [{}], line 2, in load()",
        f"try:\n    {TOO_BIG}\nexcept Exception as e:\n    raise OSError from e": "In [{}], line 2",
        f"try:\n    {TOO_BIG}\nfinally:\n    raise KeyError": "In [{}], line 2",
    }
    for code, place in ways.items():
        cell = kernel.execute(code)
        assert [diagnosis["code"] for diagnosis in cell.diagnoses] == ["host-oom"], code
        assert "4,096 x 4,096 x 4,096 x 512 x 8 bytes = 256 TiB" in cell.words
        if place:
            assert f"{place.format(cell.reply['execution_count'])}: {TOO_BIG}" in cell.words, code
        assert "get_ipython" not in cell.text and "IPython" not in cell.text
        assert kernel.run("pass").displays == []


def test_a_repeat_is_short_only_while_the_full_one_is_surely_on_screen(kernel):
    def fail(cell_id=None, **metadata):
        return kernel.execute(TOO_BIG, {"cellId": cell_id, **metadata} if cell_id else None)

    assert "help: " in fail().text and "help: " in fail().text  # it may be the same cell
    assert "help: " in fail("a").text
    first, other = fail("a"), fail("b")
    assert "help: " in first.text and len(other.text.splitlines()) == 3
    assert f"as in In [{first.reply['execution_count']}]" in other.text
    assert other.diagnoses[0]["fixes"] and "help: " in kernel.run("%accel explain").text
    kernel.execute("mended = True", {"cellId": "a"})
    assert "help: " in fail("b").text
    assert "help: " in fail("c", deletedCells=["b"]).text


def test_ordinary_errors_and_handled_ones_get_nothing(kernel):
    for code in [
        "1 / 0",
        "raise ValueError('out of memory')",
        FULL_CARD,  # pasted into a cell, it is a SyntaxError
        f"try:\n    {TOO_BIG}\nexcept MemoryError:\n    pass",
        "%accel nonsense",
    ]:
        assert kernel.execute(code).displays == [], code


@pytest.mark.one_stack
def test_the_earlier_cells_that_kept_the_most(with_cards):
    kernel = with_cards({})
    frames = kernel.run("# load\nframes = b'x' * (300 << 20)").reply["execution_count"]
    kernel.run("dropped = b'x' * (500 << 20)")
    kernel.run("del dropped")
    model = kernel.run("cards.hold(12 * GIB); time.sleep(0.05)").reply["execution_count"]
    host = kernel.execute("own = b'x' * (400 << 20); bytearray(2**60)")
    assert f"300 MiB In [{frames}] frames = " in host.words
    assert "dropped" not in host.text and "400 MiB  In" not in host.text
    device = kernel.execute(f"raise RuntimeError({FULL_CARD!r})")
    assert f"12.0 GiB In [{model}]" in device.words
    assert f"In [{model}]" not in str(device.diagnoses[0]["fixes"])  # it may be what is trained
    assert "frames" not in device.text


@pytest.mark.parametrize(
    "code",
    [
        "big = np.ones(2**27)",
        "held = []\nwhile True: held.append(b'x' * (1 << 20)); bytes(1 << 24)",
    ],
)
def test_a_real_memory_error_under_an_address_space_limit(kernel, code):
    """The request that fails is a large one, since IPython needs some room to show an error."""
    kernel.run("""
import psutil, resource
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (300 << 20), -1))
""")
    cell = kernel.execute(code)
    assert [diagnosis["code"] for diagnosis in cell.diagnoses] == ["host-oom"]
    assert "ulimit -v" in cell.text
    assert ("This cell had already added" in cell.text) == ("while" in code)


def test_the_host_limit_is_the_one_quoted(kernel):
    kernel.run("%config Accel.host_limit = '2GiB'")
    cell = kernel.execute(TOO_BIG)
    assert cell.diagnoses[0]["facts"]["total_bytes"] == 2 * GIB
    assert "Accel.host_limit" in cell.text


def test_explain_reaches_an_error_from_before_loading(start_kernel):
    kernel = start_kernel()
    kernel.execute(f"import numpy as np\n{TOO_BIG}")
    assert kernel.run("%load_ext accel_magic").displays == []
    cell = kernel.run("%accel explain")
    assert cell.text.startswith("host-oom: ")
    assert f"In [1], line 2: {TOO_BIG}" in cell.words
    assert "About host-oom" in cell.text


def test_an_error_in_the_loading_cell_is_explained(start_kernel):
    cell = start_kernel().execute("%load_ext accel_magic\nbytearray(2**60)")
    assert len(cell.diagnoses) == 1


def test_explain(kernel):
    assert "Nothing to explain" in kernel.run("%accel explain").text
    kernel.execute("1 / 0")
    assert "`ZeroDivisionError`, is not one" in kernel.run("%accel explain").text
    assert json.loads(kernel.run("%accel explain --json").stdout) == []
    kernel.run("%config Accel.hints = False")
    assert kernel.execute(TOO_BIG).displays == []
    assert json.loads(kernel.run("%accel explain --json").stdout)[0]["code"] == "host-oom"
    kernel.execute("{}[0]")
    assert (
        "`KeyError`, has no explanation. Before it: host-oom" in kernel.run("%accel explain").words
    )
    assert "`fragmentation`: " in kernel.run("%accel explain device-oom").text


def test_the_failed_frames_are_neither_kept_nor_cleared(kernel):
    kernel.run("""
import gc, sys, weakref
def fail():
    global seen
    local = np.ones(3); seen = weakref.ref(local)
    raise MemoryError
""")
    assert kernel.execute("fail()").diagnoses
    assert kernel.evaluate("seen() is not None")  # for %debug
    kernel.execute("1 / 0")
    kernel.run("gc.collect()")
    assert kernel.evaluate("seen() is None")


@pytest.mark.one_stack
def test_explaining_sets_off_no_collection_of_the_users_heap(kernel):
    kernel.run("""
import gc, traceback
def note(phase, info):
    callers.update(frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
callers = set(); gc.callbacks.append(note); gc.set_threshold(50)
""")
    assert kernel.execute("raise MemoryError").diagnoses
    callers = kernel.evaluate("list(callers)")
    assert "run_cell" in callers and "explain" not in callers


def test_users_text_stays_text(kernel):
    attack = "<img src=x onerror=alert(1)> {{7*7}} \x1b[31m"
    kernel.run("kept = b'x' * (99 << 20) # <script>")
    failed = kernel.execute(f"bytearray(2**60) # {attack}")
    for cell in (failed, kernel.run("%accel history")):
        assert "<img src=x" not in cell.html and "<script" not in cell.html
        assert "&lt;img src=x" in cell.html
        assert "\x1b" not in cell.text
    assert "{{7*7}}" in failed.html


@pytest.mark.one_stack
def test_the_line_is_named_though_linecache_was_emptied(kernel):
    kernel.run("import linecache\ndef load():\n    linecache.clearcache(); bytearray(2**60)")
    assert "line 3, in load(): linecache.clearcache()" in kernel.execute("load()").words
