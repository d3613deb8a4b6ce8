"""Why a Dask worker died, or its task failed: real clusters, and the first fix followed."""

import os
import re
import signal

import pytest

from tests.support.cards import GIB, MIB
from tests.support.dask import DaskCluster
from tests.support.kernel import wait_until

pytestmark = pytest.mark.heavy

ONE_DEATH = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
TASKS = """
import ctypes, os, time

def load(mib):
    data = b"x" * (mib * 2**20)
    time.sleep(1)
    return len(data)

def crash():
    ctypes.string_at(0)

def end(how):
    os.kill(os.getpid(), 9) if how == "killed" else os._exit(how)

def train():
    from tests.support.cards import Cards
    Cards().hold(39 * 2**30, 1)
    raise RuntimeError("CUDA error: out of memory")
"""
LOOPBACK = (
    'host="127.0.0.1", dashboard_address="127.0.0.1:0", worker_dashboard_address="127.0.0.1:0",'
    ' scheduler_kwargs={"dashboard": False}'
)


def failure(kernel, code):
    cell = kernel.execute(code)
    assert "switched off" not in cell.stderr
    (cell.diagnosis,) = cell.diagnoses
    return cell


def code_in_first_fix(cell):
    return re.findall("`([^`]*)`", cell.diagnosis["fixes"][0])


def test_workers_on_the_command_line(tmp_path, kernel_environment, with_cards):
    kernel = with_cards({}, {"name": "A100", "total": 40 * GIB}, CUDA_VISIBLE_DEVICES="0")
    with DaskCluster(tmp_path, kernel_environment, **ONE_DEATH) as cluster:
        nanny = cluster.add_worker("w", "--resources", "w=1", limit="200MiB", cards="1")
        cluster.add_worker("alone", "--no-nanny", "--resources", "alone=1")
        cluster.connect(kernel, 2, name="dc")
        kernel.run(TASKS)

        def on(worker, call):
            return failure(kernel, f"dc.submit({call}, resources={{{worker!r}: 1}}).result()")

        over = on("w", "load, 250")
        facts = over.diagnosis["facts"]
        assert (over.codes, facts["task"], facts["worker"]) == (["host-oom"], "load", "w")
        assert facts["limit_bytes"] == 200 * MIB < facts["used_bytes"] / 0.95
        assert "chunks" not in over.words and "of that worker" not in over.words

        # The memory kill before them, of the same worker, is not theirs.
        crashed = on("w", "crash")
        assert (crashed.codes, crashed.diagnosis["facts"]["signal"]) == (
            ["process-died"],
            "SIGSEGV",
        )
        assert "cannot tell which" in on("w", "end, 'killed'").words
        assert on("w", "end, 3").diagnosis["facts"]["exit_status"] == 3
        assert "It had no nanny" in on("alone", "end, 4").words

        unattached = on("w", "train")
        assert unattached.codes == ["device-oom"] and "Dask's worker `w`" in unattached.words
        assert "line 17, in train(): raise RuntimeError" in unattached.words
        assert not re.search("T4|A100|GiB|%accel (free|status|fix)", unattached.words)

        kernel.run("%accel attach dc")
        wait_until(lambda: "A100" in str(kernel.status()["workers"]), 60)
        attached = on("w", "train, pure=False")
        assert "(A100) has 39.0 GiB of 40.0 GiB" in attached.words and "T4" not in attached.words
        charted = on("w", "load, 251")
        assert (
            "of that worker:" in charted.words and "RAM: memory and CPU over time" in charted.html
        )
        kernel.run("%accel detach")

        # The cell ends although the nanny, and then the scheduler, never answers.
        kernel.run("dc.wait_for_workers(1)")
        nanny.send_signal(signal.SIGSTOP)
        assert "Its nanny did not answer" in on("w", "end, 5").words
        cluster.processes["scheduler"].send_signal(signal.SIGSTOP)
        lost = failure(kernel, "import sys; raise sys.last_value")
        assert "The scheduler could not be asked" in lost.words
        cluster.processes["scheduler"].send_signal(signal.SIGCONT)

        job = "dc.submit(load, 252).result()"
        small = cluster.add_worker("small", limit="200MiB")
        _, flags, forget = code_in_first_fix(failure(kernel, job))
        os.killpg(small.pid, signal.SIGKILL)
        cluster.add_worker("large", *flags.split())
        names = "[worker['name'] for worker in dc.scheduler_info()['workers'].values()]"
        wait_until(lambda: kernel.evaluate(names) == ["large"], 90)
        kernel.run(forget)
        kernel.run(job)

        job = "dc.submit(ctypes.string_at, 0).result()"
        (show_the_line,) = code_in_first_fix(failure(kernel, job))
        kernel.run("dc.wait_for_workers(1)")
        kernel.run(show_the_line)
        failure(kernel, job)
        assert "in string_at" in cluster.log("large").partition("Fatal Python error")[2]


def test_a_local_cluster_and_its_collections(start_kernel):
    kernel = start_kernel(**ONE_DEATH, DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE="False").load()
    settings = 'n_workers=1, threads_per_worker=2, memory_limit="300MiB"'
    start = f"from distributed import Client\nc = Client({settings}, {LOOPBACK})"
    kernel.run(start)
    kernel.run(TASKS)

    make = "import dask.array as da\nx = da.ones((8000, 5000), chunks=(4000, 5000))"
    job = "x.map_blocks(lambda b: (b + 1, b + 2, time.sleep(len(b) / 4000))[0]).sum().compute()"
    kernel.run(make)
    chunks, call = code_in_first_fix(failure(kernel, job))
    assert call == "ones(...)"
    kernel.run(make.replace("chunks=(4000, 5000)", chunks))
    kernel.run(job)

    job = "c.submit(load, 300).result()"
    larger, call = code_in_first_fix(failure(kernel, f"with c:\n    {job}"))  # closed by then
    assert call == "Client(...)"
    kernel.run(start.replace(settings, larger))
    kernel.run(f"with c:\n    {job}")


RAY = """
import numpy
ballast = numpy.ones(2**23)
cards.hold(14 * GIB)
RayTaskError = type("RayTaskError", (Exception,), {"__module__": "ray.exceptions"})
"""


def test_rays_and_slurms_messages_get_none_of_the_kernels_figures(with_cards):
    kernel = with_cards({})
    kernel.run(RAY)
    for message in ("CUDA error: out of memory", "Task was killed due to memory pressure"):
        own = failure(kernel, f"raise RuntimeError({message!r})")
        rays = failure(kernel, f"raise RayTaskError({message!r})")
        assert rays.codes == own.codes and rays.diagnosis["fixes"]
        assert not re.search("ballast|GiB|MiB|%accel free", rays.words)
    slurms = failure(kernel, "!echo 'srun: error: node7: task 0: Killed'")
    assert slurms.codes == ["host-oom"] and "This cell peaked" not in slurms.words
