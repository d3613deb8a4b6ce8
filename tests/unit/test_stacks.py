import subprocess
import sys
import threading
import warnings
import weakref

import pytest

from accel_magic.diagnose.source import parse_quietly
from accel_magic.program.stacks import stack_of

# Each allocation of one sample in turn sets off a collection, during which the thread ends.
SWEEP = """
import gc, os, signal, threading, time
from accel_magic.program.stacks import stack_of
def down(depth): down(depth - 1) if depth else go.acquire()
class Garbage:
    def __del__(self): go.release(); time.sleep(0.01)
for allocations in range(60):
    if (pid := os.fork()) == 0:
        signal.alarm(20)
        go = threading.Lock(); go.acquire()
        thread = threading.Thread(target=down, args=[5]); thread.start(); time.sleep(0.005)
        gc.collect(0); gc.set_threshold(10**6)
        cycle = Garbage(); cycle.me = cycle; del cycle
        gc.set_threshold(gc.get_count()[0] + allocations)
        stack_of(thread.ident)
        os._exit(not gc.isenabled())
    assert os.waitpid(pid, 0)[1] == 0, allocations
"""


def test_a_collection_during_a_sample_does_not_crash():
    subprocess.run([sys.executable, "-c", SWEEP], check=True)


def test_a_sample_keeps_no_variable_alive():
    started, go, seen = threading.Event(), threading.Event(), []

    def work():
        batch = threading.Event()
        seen.append(weakref.ref(batch))
        started.set()
        go.wait()

    thread = threading.Thread(target=work)
    thread.start()
    started.wait()
    stack = stack_of(thread.ident)
    go.set()
    thread.join()
    assert work.__code__ in dict(stack) and seen[0]() is None
    assert stack_of(thread.ident) == []


@pytest.mark.parametrize("source", [r"x = '\d\\' + '\''", r"x = b'\N\777'", "x = 1if y else 2"])
def test_parsing_repeats_no_warning(source):
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        tree = parse_quietly(source)
    assert given == [] and (tree is None) == ("1if" in source)
