"""Cells that wait in vain, and cells that only look so. They idle, so they run side by side."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from accel_magic.model.units import GIB
from tests.support.stalls import is_stall, run_until

pytestmark = pytest.mark.heavy

PLAIN = """
%config Accel.slow_after = 1.5
import fcntl
import http.server, multiprocessing as mp, os, queue, subprocess, threading, time, urllib.request
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
fork, LONG = mp.get_context("fork"), 2.6
held = threading.Lock(); held.acquire()
def stuck(_=None):
    with held:
        pass
def dies(_): os.kill(os.getpid(), 9)
def naps(_=None): time.sleep(LONG)
def works(_):
    end = time.monotonic() + LONG
    while time.monotonic() < end: pass
def started(function, *arguments, kind=threading.Thread):
    runner = kind(target=function, args=arguments, daemon=True); runner.start(); return runner
class Slow(http.server.BaseHTTPRequestHandler):
    def do_GET(self): naps(); self.send_response(200); self.end_headers()
def serve():
    server = http.server.HTTPServer(("127.0.0.1", 0), Slow)
    return server, f"http://127.0.0.1:{server.server_port}"
def fetch(url): urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()
"""
TORCH = """
import datetime, torch, torch.distributed as dist
from torch.utils.data import DataLoader
class Rows(torch.utils.data.Dataset):
    def __init__(self, read): self.read = read
    def __len__(self): return 1
    def __getitem__(self, n): self.read(n); return n
def load(read): list(DataLoader(Rows(read), num_workers=1, multiprocessing_context=fork))
def join(rank, name):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{os.getcwd()}/{name}", rank=rank, world_size=2)
BUILDS = "from torch.utils.file_baton import FileBaton; FileBaton('lock').wait()"
def skips_the_barrier(): join(1, "ranks"); stuck()
"""
# (what it waits for, its code, words of the notice)
POOLS = [
    # With two workers, an interrupt often leaves their lock taken, and `terminate` then waits.
    ("pool", "with fork.Pool(1) as pool: pool.map(dies, [1])", "ProcessPoolExecutor"),
    ("pool", "with mp.get_context('spawn').Pool(1) as pool: pool.map(naps, [1])", "`.py` file"),
    ("futures", "ProcessPoolExecutor(1, fork).submit(stuck).result()", "1 child process"),
    (
        "process",
        "q = fork.Queue(); started(q.put, bytes(10**6), kind=fork.Process).join()",
        "`get`",
    ),
    (
        "empty-queue",
        "fork.Queue().get()",
        "then check that the producer starts before this line and does not fail; have it put an end"
        " marker",
    ),
    (
        "empty-queue",
        "q = queue.Queue(); started(q.put, 1, kind=fork.Process).join(); q.get()",
        "make it a `multiprocessing.Queue`",
    ),
    ("pipe", "here, there = fork.Pipe(); here.recv()", "`close()`"),
]
THREADS = [
    ("empty-queue", "q = queue.Queue(); started(lambda: 1 / 0); q.get()", "No other thread"),
    ("full-queue", "q = queue.Queue(1); q.put(1); q.put(2)", "then start the consumer"),
    ("unfinished-queue", "q = queue.Queue(); q.put(None); q.get(); q.join()", "`None` too"),
    ("lock", "stuck()", "in stuck(): with held:"),
    ("lock", "with held: print(1)", "with held: print(1)"),
    (
        "file-lock",
        "first, second = open('x', 'w'), open('x'); fcntl.flock(first, 2); fcntl.flock(second, 2)",
        "This kernel holds",
    ),
    ("event", "threading.Event().wait()", "9.00 GiB on gpu0 at 0%"),
    ("thread", "started(stuck).join()", "Another thread is waiting too"),
    ("joblib", "import joblib\njoblib.Parallel(2, 'threading')([(stuck, [], {})] * 2)", "task's"),
]
HEALTHY = [
    "with threading.Lock(): time.sleep(LONG)",
    "threading.Event().wait(LONG)",
    "started(naps).join()",
    "ThreadPoolExecutor().submit(time.sleep, LONG).result()",
    "q = queue.Queue(); threading.Timer(LONG, q.put, [1]).start(); q.get()",
    "with fork.Pool(1) as pool: pool.map(naps, [1])",
    "with fork.Pool(1) as pool: pool.map(works, [1])",
    "ThreadPoolExecutor().submit(subprocess.run, ['sleep', str(LONG)]).result()",
    "server, url = serve(); started(server.handle_request)\n"
    "started(fetch, url, kind=fork.Process).join()",
    "server, url = serve(); server.timeout = LONG; started(server.handle_request).join()",
    "server, url = serve(); server.timeout = LONG\n"
    "started(server.handle_request, kind=fork.Process).join()",
]


def troubled(kernel, cases):
    for cause, code, words in cases:
        cell = run_until(kernel, code, kernel.manager.interrupt_kernel, again=cause == "pool")
        stalls = [found["cause"] for found in cell.diagnoses if found["code"] == "stalled"]
        assert stalls == [cause] and words in cell.words, (code, cell.text)
        assert "input-bound" not in cell.codes


def healthy(kernel, cells):
    for code in cells:
        assert not any(map(is_stall, kernel.run(code).messages)), code


def asked(kernel):
    def answer():
        kernel.client.get_stdin_msg(timeout=60)
        time.sleep(2.6)
        kernel.client.input("")

    cell = run_until(kernel, "input()", answer, lambda m: m["msg_type"] == "execute_input")
    assert cell.ok and not any(map(is_stall, cell.messages))


def with_torch(kernel):
    kernel.run(TORCH)
    download = "server, url = serve(); started(server.handle_request); load(lambda _: fetch(url))"
    healthy(kernel, ["load(naps)", download])
    troubled(kernel, [("loader", "load(stuck)", "num_workers=0")])
    kernel.run("open('lock', 'w').close()\nwith open('op.py', 'w') as f: f.write(BUILDS)")
    troubled(kernel, [("build-lock", "import op", "os.remove(")])
    kernel.run("rank = started(skips_the_barrier, kind=fork.Process); join(0, 'ranks')")
    rank = psutil.Process(kernel.evaluate("rank.pid"))
    cell = run_until(kernel, "dist.barrier()", rank.kill)
    assert ("stalled", "collective") in [(d["code"], d["cause"]) for d in cell.diagnoses]


def moves_on(kernel):
    code = "import signal; done = threading.Event()\n"
    code += "signal.signal(signal.SIGUSR1, lambda *_: done.set()); done.wait()"
    cell = run_until(kernel, code, lambda: kernel.process.send_signal(signal.SIGUSR1))
    assert cell.codes == [] and "moved on" in cell.words
    assert kernel.history()[-1]["diagnoses"] == []


def test_stalls_are_told_from_patience(start_kernel, cards):
    cards.install({})
    parts = [
        lambda kernel: troubled(kernel, THREADS),
        lambda kernel: troubled(kernel, POOLS),
        lambda kernel: (healthy(kernel, HEALTHY[:5]), asked(kernel), moves_on(kernel)),
        lambda kernel: healthy(kernel, HEALTHY[5:]),
        with_torch,
    ]
    kernels = [start_kernel().load() for _ in parts]
    cards.set(processes={str(kernels[0].process.pid): 9 * GIB})
    for kernel in kernels:
        kernel.run(PLAIN)
    with ThreadPoolExecutor(len(parts)) as pool:
        list(pool.map(lambda part, kernel: part(kernel), parts, kernels))
