"""A cell that is being looked at gives what it gives in a bare kernel."""

import pytest

from tests.support.looks import LIMIT, LOOKS

pytestmark = pytest.mark.heavy

FRAMES = {
    "locals() as a config": """
def f(lr=1):
    config = locals(); data = b"x" * 9999
    look()
    return json.dumps(config)
f()""",
    "by an alias": """
arguments = locals
def f(lr=1):
    config = arguments(); later = 2
    look()
    return sorted(config)
f()""",
    "through a helper": """
def hyperparameters(): return sys._getframe(1).f_locals
def f(lr=1):
    config = hyperparameters(); later = 2
    look()
    return sorted(config)
f()""",
    "a slow loop over vars()": """
def f(a=1, b=2):
    for k, v in vars().items(): look()
    return k
f()""",
    "under a profiler": """
import profile
def f():
    bound = 1; grow(); time.sleep(0.4)
    for _ in range(3): time.sleep(0.1)
    return bound
profile.Profile().runcall(f)""",
    "under pdb, after continue": """
import io, pdb
def f():
    bound = 1
    debugger = pdb.Pdb(stdin=io.StringIO("break grow, False\\ncontinue\\n"), stdout=io.StringIO())
    debugger.use_rawinput = False; debugger.nosigint = True; debugger.set_trace()
    grow(); spin(0.7)
    debugger.clear_all_breaks(); debugger.set_continue()
    return bound
f()""",
    "a tracer sees no frame of ours": """
def f():
    seen = set()
    sys.settrace(lambda frame, *_: seen.add(frame.f_code.co_name))
    grow(); spin(0.7); sys.settrace(None)
    return sorted(seen)
f()""",
    "a tracer that starts after a look": """
def f():
    bound = 1; look()
    sys.setprofile(lambda *_: None); abs(1); sys.setprofile(None)
    return bound
f()""",
    "del after a look": """
import weakref
class Batch(list): pass
def f():
    batch = Batch(); seen = weakref.ref(batch); look()
    del batch
    return seen() is None
f()""",
    "del after explain()": """
def f():
    batch = Batch(); seen = weakref.ref(batch)
    try: bytearray(2**60 + len(batch))
    except MemoryError as error:
        if "accel_magic" in sys.modules: sys.modules["accel_magic"].explain(error)
    del batch
    return seen() is None
f()""",
}


@pytest.fixture
def same(same):
    same(LOOKS)
    same.loaded.run(LIMIT)
    return same


@pytest.mark.parametrize("half", [0, 1])
def test_frames(same, half):
    same("import weakref\nclass Batch(list): pass")
    for name, code in list(FRAMES.items())[half::2]:
        cell = same(code)
        assert cell.ok and cell.of_type("execute_result"), name
        same("ballast.clear(); spin(0.1)")


def test_a_running_functions_variable_is_named(same):
    same.loaded.run(
        "def f(model=None):\n  volume = b'x' * (99 << 20); look()\n"
        "  return model.eval() if model else recorded()\nseen = f()"
    )
    assert same.loaded.evaluate("seen['volume']") > 99 << 20


def test_no_value_outlives_its_del_beside_a_large_heap(same):
    same("import numpy as np, resource; rows = [{'n': n} for n in range(200_000)]")
    cell = same("""
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
before = peak()
for step in range(6):
    chunk = b"x" * (200 << 20); spin(0.03 * step); del chunk
def widen():
    a = np.ones(1, "u1")
    for n in range(1, 300): a.resize(n << 20); spin(0.002)
widen()
peak() - before < 340 << 20""")
    assert cell.of_type("execute_result")[0]["data"]["text/plain"] == "True"


def test_another_threads_variable_is_left_alone(same):
    same("import numpy as np, threading; rows = [{'n': n} for n in range(200_000)]")
    cell = same("""
a, done = np.ones(1), False
def count_references():
    alone = sys.getrefcount(a)
    while not done: assert sys.getrefcount(a) == alone
thread = threading.Thread(target=count_references); thread.start()
for _ in range(4): look()
done = True; thread.join()""")
    assert cell.ok and cell.stderr == ""


def test_a_time_out_of_the_users_is_never_swallowed(same):
    same("import signal; rows = [{'n': n} for n in range(200_000)]")
    cell = same("""
def time_out(number, frame):
    global raised; raised += 1
    raise TimeoutError
signal.signal(signal.SIGALRM, time_out)
raised = caught = 0
for step in range(300):
    if step % 40 == 0: grow()
    try: signal.setitimer(signal.ITIMER_REAL, 0.004); spin(2)
    except TimeoutError: caught += 1
raised, caught""")
    assert cell.of_type("execute_result")[0]["data"]["text/plain"] == "(300, 300)"


def test_no_signal_handler_or_wake_up_pipe_is_touched(same):
    cell = same("""
import signal, socket
ours, theirs = socket.socketpair(); ours.setblocking(False); theirs.setblocking(False)
earlier = signal.set_wakeup_fd(theirs.fileno()); look(); signal.set_wakeup_fd(earlier)
print([int(n) for n in signal.valid_signals() if callable(signal.getsignal(n))])
ours.recv(9)""")
    assert cell.reply["ename"] == "BlockingIOError"


def test_beside_pytorch(same):
    same("import torch; torch.set_num_threads(1)")
    same.loaded.run("%config Accel.host_limit = '1750MiB'")
    assert same(FRAMES["locals() as a config"].replace("look()", "spin(1)")).ok
    lazy = "w = torch.ones(2**20); copy = torch._lazy_clone(w); look()"
    cell = same(f"{lazy}\ntorch._C._is_cow_tensor(copy), torch._C._is_cow_tensor(w)")
    assert cell.of_type("execute_result")[0]["data"]["text/plain"] == "(True, True)"
    same("""
def slow(graph, inputs):
    def run(*given): grow(); spin(0.5); return graph(*given)
    return run
@torch.compile(backend=slow)
def step(x): return x + 1
step(w);""")
    cell = same("""
with torch.compiler.set_stance("fail_on_recompile"): step(w); step(w)
print(dict(torch._dynamo.utils.counters["frames"]))""")
    assert cell.ok
