"""`%accel attach`, with a real scheduler and real workers."""

import re
import shlex
import signal
import sys

import pytest

from tests.support import namespaces
from tests.support.cards import GIB, MIB, uuid
from tests.support.dask import DaskCluster, local_cluster
from tests.support.kernel import Kernel, gone, wait_until
from tests.support.stalls import run_until

pytestmark = pytest.mark.heavy

TASKS = """
import ctypes, os, signal, threading, time, weakref
from accel_magic.monitor.monitor import Monitor

def hold(mib, card=None):
    if card is not None:
        from tests.support.cards import Cards
        Cards().hold(2**31, card)
    held = b"x" * (mib << 20)
    time.sleep(0.5)

def await_card(name):
    # In the kernel. A card that is slow to read is read as seldom as once a second.
    def held():
        (worker,) = [worker for worker in Monitor.loaded.cluster.status() if worker.name == name]
        return any(device.kernel_bytes == 2**31 for device in worker.devices)
    while not held():
        time.sleep(0.02)

def die():
    held = b"x" * (120 << 20)
    ctypes.PyDLL(None).usleep(700_000)  # with the GIL
    if not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)

def traces(client):
    def in_scheduler(dask_scheduler):
        plugins = [*dask_scheduler.plugins, *dask_scheduler.nanny_plugins]
        return [*plugins, *dask_scheduler.worker_plugins, *dask_scheduler._broker._topics]
    def in_server(dask_worker):
        return [*dask_worker.plugins, *(thread.name for thread in threading.enumerate())]
    info = client.scheduler_info(n_workers=-1)["workers"]
    nannied = [address for address, worker in info.items() if worker["nanny"]]
    found = [client.run_on_scheduler(in_scheduler), client._event_handlers]
    found += client.run(in_server).values()
    found += client.run(in_server, nanny=True, workers=nannied).values()
    return sorted({name for names in found for name in names if name.startswith("accel")})
"""


def by_name(rows):
    return {row["name"]: row for row in rows}


def sampled(kernel, *names):
    """The workers' devices by id, once each of those has reported."""

    def ready():
        workers = by_name(kernel.status()["workers"])
        found = {name: {d["id"]: d for d in row["devices"]} for name, row in workers.items()}
        return all(found.get(name) for name in names) and found

    return wait_until(ready, 60)


def measure(kernel, code, worker, complete):
    """A worker's row for that cell, once late samples have made it `complete`."""
    count = kernel.run(code).reply["execution_count"]

    def row():
        cell = next(cell for cell in kernel.history() if cell["execution_count"] == count)
        found = by_name(cell["workers"]).get(worker)
        return found and complete(found) and found

    return wait_until(row)


def peak(row, device="host"):
    return row["devices"].get(device, {}).get("peak_bytes") or 0


def plugins_beside_workers(kernel):
    traces = kernel.evaluate("traces(client)")
    return [name for name in traces if re.fullmatch(r"accel-magic-\w+-\d+", name)]


def refusal(kernel, line):
    cell = kernel.execute(line)
    assert not cell.ok
    return cell.reply["evalue"]


def test_a_cluster_is_watched_and_left_as_it_was(tmp_path, cards, kernel_environment, start_kernel):
    cards.install({}, {"name": "A100"})
    log = tmp_path / "faults.log"
    with DaskCluster(tmp_path, kernel_environment, ACCEL_MAGIC_LOG=str(log)) as cluster:
        cluster.add_worker("card", "--resources", "card=1", cards="1")
        solo = cluster.add_worker("solo", "--no-nanny", limit="700MiB")
        kernel = start_kernel(ACCEL_MAGIC_LOG=str(log)).load()
        assert "No cluster" in kernel.run("%accel detach").text
        assert "Make one first" in refusal(kernel, "%accel attach client")
        cluster.connect(kernel, 2)
        kernel.run(TASKS + "pids = client.run(os.getpid)")
        assert "dict, not a Dask client. Try `%accel attach client`" in refusal(
            kernel, "%accel attach pids"
        )
        assert kernel.complete("%accel attach ") == ["client"]

        assert "Attached to `client`" in kernel.run("%accel attach client").text
        assert kernel.evaluate("client.run(os.getpid) == pids")
        wait_until(lambda: "gpu0" in sampled(kernel, "card", "solo")["card"])
        workers = sampled(kernel)
        assert workers["card"]["gpu0"]["uuid"] == uuid(1)
        assert (list(workers["solo"]), workers["solo"]["host"]["total_bytes"]) == (
            ["host"],
            700 * MIB,
        )
        level = workers["card"]["host"]["kernel_bytes"]

        row = measure(
            kernel,
            "client.submit(hold, 150, 1, workers='card').result(); await_card('card')",
            "card",
            lambda row: peak(row) > level + 140 * MIB and peak(row, "gpu0") == 2 * GIB,
        )
        assert row["devices"]["gpu0"]["delta_bytes"] == 2 * GIB

        # The nanny's record outlives a worker that held the GIL to its end.
        dies = "client.submit(die, resources={'card': 1}).result()"
        kernel.run("old = client.submit(os.getpid, workers='card').result()")
        row = measure(kernel, dies, "card", lambda row: row["deaths"])
        kernel.run("past = Monitor.loaded.cluster.past(pid=old, wait_s=20)")
        assert kernel.evaluate("[past.name, past.ended, past.devices[1].name]") == [
            "card",
            True,
            "A100",
        ]
        assert kernel.evaluate("past.timeline.lanes[-1].trace.kernel_bytes[-1]") > level + 110 * MIB

        cluster.add_worker("bare", "--no-nanny", package=False)
        wait_until(lambda: "-m pip install" in kernel.run("time.sleep(0.1)").words, 60)
        assert kernel.run("client.submit(abs, -1, workers='bare').result()").ok
        assert "-m pip install" not in kernel.run("pass").words
        assert "not installed" in by_name(kernel.status()["workers"])["bare"]["problem"]

        # The dead worker's plug-in stays a while for its last report, and then goes.
        wait_until(lambda: len(plugins_beside_workers(kernel)) == 3, 60)

        # A second notebook. Only its own plug-ins go when it dies.
        own = kernel.evaluate("traces(client)")
        other = start_kernel().load()
        cluster.connect(other, 3)
        other.run("%accel attach")
        wait_until(lambda: "not installed" in str(other.status()["workers"]))
        cluster.install_package()
        other.run("%accel attach")
        sampled(other, "card", "solo", "bare")
        assert len(kernel.evaluate("traces(client)")) > len(own)
        other.process.kill()
        wait_until(lambda: kernel.evaluate("traces(client)") == own)

        # Neither a frozen worker nor a frozen scheduler holds up a cell.
        for frozen in (solo, cluster.processes["scheduler"]):
            frozen.send_signal(signal.SIGSTOP)
        kernel.run("%%accel\ntime.sleep(0.1)")
        assert "has not answered" in kernel.run("%accel detach").words
        assert kernel.status()["workers"] == []
        assert "will be watched when it does" in kernel.run("%accel attach client").words
        cluster.processes["scheduler"].send_signal(signal.SIGCONT)
        sampled(kernel, "card")
        solo.send_signal(signal.SIGCONT)
        sampled(kernel, "solo")

        kernel.run("%unload_ext accel_magic")
        wait_until(lambda: kernel.evaluate("traces(client)") == [])

        kernel.load().run("%accel attach client")
        kernel.run("weak = weakref.ref(client); client.close()")
        assert "`client` was closed" in " ".join(kernel.status()["notes"])
        assert "`client` is closed" in refusal(kernel, "%accel attach client")
        kernel.run("del client, pids")
        wait_until(lambda: kernel.evaluate("(__import__('gc').collect(), weak() is None)")[1])
        assert log.read_text() == ""
        assert [name for name in cluster.processes if "Traceback" in cluster.log(name)] == []


def test_no_driver_is_called_in_the_kernel_for_a_local_cluster(with_cards):
    kernel = with_cards({}, DASK_DISTRIBUTED__DIAGNOSTICS__NVML="False")

    def samplers():
        return kernel._helpers("accel_magic.cluster.outside", str(kernel.process.pid))

    kernel.run(f"{TASKS}import distributed, sys\ncluster = {local_cluster(1)}")
    assert "cluster.get_client()" in refusal(kernel, "%accel attach cluster")
    kernel.run("waits = await distributed.Client(cluster.scheduler_address, asynchronous=True)")
    assert "asynchronous" in refusal(kernel, "%accel attach waits")
    kernel.run("await waits.close()\nclient = cluster.get_client()\n%accel attach client")
    wait_until(lambda: "gpu0" in sampled(kernel, "0")["0"])
    holds = "client.submit(hold, 1, 0).result(); await_card('0')"
    measure(kernel, holds, "0", lambda row: peak(row, "gpu0") == 2 * GIB)
    assert not kernel.evaluate("'accel_magic.devices.nvidia.nvml' in sys.modules")
    assert "accel_magic sampler" not in kernel.evaluate("[t.name for t in threading.enumerate()]")

    kernel.run(
        "%config Accel.slow_after = 1\nclient.run(lambda dask_worker:"
        " setattr(dask_worker.memory_manager, 'memory_pause_fraction', 1e-6))"
    )
    wait_until(lambda: kernel.evaluate("not cluster.scheduler.running"))
    cell = run_until(
        kernel, "client.submit(int).result()", lambda: kernel.process.send_signal(signal.SIGINT)
    )
    assert [(d["code"], d["cause"]) for d in cell.diagnoses] == [("stalled", "paused-workers")]

    restarts = "client.restart(); time.sleep(0.1)"
    assert measure(kernel, restarts, "0", peak)["deaths"] == 0
    (sampler,) = samplers()
    kernel.run("%accel off")
    wait_until(lambda: gone(sampler))

    kernel.run("%accel on\n%accel attach")
    (sampler,) = wait_until(samplers)
    kernel.process.kill()
    wait_until(lambda: gone(sampler))


def test_workers_on_another_machine_with_another_clock(tmp_path, kernel_environment):
    with namespaces.two_machines() as (near, far):
        renamed = namespaces.allowed(far, *namespaces.named("node7"))
        shifted = namespaces.allowed(far, "unshare", "--fork", "--time", "--monotonic", "86400")
        own_pids = namespaces.allowed(far, "unshare", "--fork", "--pid", "--mount-proc")
        python = tmp_path / "python"
        python.write_text(f'#!/bin/sh\nexec {shlex.join([*near, sys.executable])} "$@"\n')
        python.chmod(0o755)
        with DaskCluster(
            tmp_path, kernel_environment, host=namespaces.NEAR, prefix=near
        ) as cluster:
            kernel = Kernel(tmp_path, kernel_environment, python)
            try:
                cluster.connect(kernel.load(), 0)
                assert "no worker yet" in kernel.run(TASKS + "%accel attach client").words
                prefix = [*far, *renamed, *shifted, *own_pids]
                cluster.add_worker("far", host=namespaces.FAR, prefix=prefix)
                kernel.run("client.wait_for_workers(1)")
                level = sampled(kernel, "far")["far"]["host"]["kernel_bytes"]
                ahead = "client.submit(time.monotonic).result() - time.monotonic()"
                assert not shifted or kernel.evaluate(ahead) > 86_000

                holds = "client.submit(hold, 200).result(); time.sleep(0.4)"
                row = measure(kernel, holds, "far", lambda row: peak(row) > level + 190 * MIB)
                assert not renamed or row["host"] == "node7"
                measure(
                    kernel, "time.sleep(0.1)", "far", lambda row: 0 < peak(row) < level + 50 * MIB
                )
            finally:
                kernel.close()
