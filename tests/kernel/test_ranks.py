"""Real ranks and pools that fail, and the advice that gets them going."""

import json

import pytest

from tests.support.shortages import QUIET

pytestmark = pytest.mark.heavy

JOB = """import os, resource, threading, time, uuid, psutil, torch, torch.distributed as dist
def refuse():
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**27, -1))
    torch.ones(2**28)
def kill():
    os.kill(os.getpid(), 9)
def bug():
    {}["label"]
def linger():
    threading.main_thread().join()
    dist.destroy_process_group()
    time.sleep(100)
def main(rank, trouble, store, slow_to_exit):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    kept = torch.ones(2**24 * rank)
    dist.barrier()
    if rank == 1:
        time.sleep(1)  # for the watcher to see it
        if slow_to_exit: threading.Thread(target=linger).start()
        trouble()
    dist.barrier()
def launch(trouble, slow_to_exit=False):
    given = trouble, os.path.abspath(uuid.uuid4().hex), slow_to_exit
    torch.multiprocessing.start_processes(main, given, nprocs=2, start_method="fork")
"""
WORK = """import resource, time, numpy as np
from joblib import Parallel, delayed
def work(n):
    kept = []
    for _ in range(20):
        kept.append(np.ones(10 * 2**17)); time.sleep(0.04)
    time.sleep(0.5)
def refuse():
    return np.ones(2**50)
JOBS = 3
"""
CRASH = """import ctypes
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
def crash(n):
    {}
    time.sleep(1)  # for the watcher to see it
    if n: ctypes.string_at(0)
"""


def error_of(cell):
    (found,) = [found for found in cell.diagnoses if found["severity"] == "error"]
    return found


def test_the_first_rank_to_fail(start_kernel):
    kernel = start_kernel(GLOO_SOCKET_IFNAME="lo", **QUIET).load()
    kernel.run(JOB)
    cell = kernel.execute("launch(refuse, slow_to_exit=True)")
    assert "Process 0 terminated" in cell.reply["evalue"]
    found = error_of(cell)
    assert (found["code"], found["facts"]["rank"]) == ("host-oom", 1)
    assert "line 4, in refuse(): torch.ones(2**28)" in cell.words and "ipykernel" not in cell.words
    assert json.loads(kernel.run("%accel fix --json").stdout) is None

    facts = error_of(kernel.execute("launch(kill)"))["facts"]
    assert (facts["rank"], facts["signal"]) == (1, "SIGKILL") and facts["rank_bytes"] > 2**25
    assert "KeyError" in error_of(kernel.execute("launch(bug, slow_to_exit=True)"))["title"]


def test_a_pool_that_is_too_large(start_kernel):
    kernel = start_kernel(**QUIET).load()
    kernel.run(WORK)
    kernel.run("%accel guard 600MiB")
    stopped = kernel.execute("done = Parallel(n_jobs=JOBS)(delayed(work)(n) for n in range(3))")
    assert error_of(stopped)["fixes"][0].startswith("set `JOBS = 1` in place of 3")
    kernel.run(json.loads(kernel.run("%accel fix --json").stdout)["code"])
    assert kernel.evaluate("len(done)") == 3

    refused = kernel.execute("Parallel(n_jobs=2)([delayed(refuse)()])")
    assert "line 9, in refuse(): return np.ones(2**50)" in refused.words

    kernel.run(CRASH.format("pass"))
    crash = (
        "with ProcessPoolExecutor(2, get_context('fork')) as pool: list(pool.map(crash, [0, 1]))"
    )
    found = error_of(kernel.execute(crash))
    assert found["facts"]["signal"] == "SIGSEGV"
    kernel.run(CRASH.format(found["fixes"][0].split("`")[1]))
    assert "in crash(): if n: ctypes.string_at(0)" in kernel.execute(crash).words
