"""What `%accel attach` costs the kernel, the job and the network. Linux only.

python -m benchmarks.cluster [--seconds N] [--rounds N] [--only cell|job|traffic|many]
"""

import argparse
import compileall
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.measuring import cell_ms, core_percent, cpu_clock, kernel_in, memory_mib, seconds
from benchmarks.overhead import CHURN, report
from tests.support.cards import GIB, Cards, build_library
from tests.support.dask import DaskCluster
from tests.support.kernel import ROOT, environment, wait_until
from tests.support.widgets import Watch, size

MANY = 500
JOB = """
import time
def task(number):
    started = time.thread_time()
    held = b"x" * ((number % 7 * 10) << 20)
    sum(n * n for n in range(400_000))
    return time.thread_time() - started
def job():
    return sum(client.gather(client.map(task, range(200), pure=False)))
"""
TRAFFIC = """
def sent():
    \"\"\"By this process's sockets, with 52 bytes of TCP and IP for each segment.\"\"\"
    import psutil, socket, struct
    total = 0
    for connection in psutil.Process().net_connections("tcp"):
        if connection.raddr and connection.raddr.port == {port}:
            with socket.fromfd(connection.fd, socket.AF_INET, socket.SOCK_STREAM) as ours:
                info = ours.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 140)
            acknowledged, _, segments = struct.unpack_from("QQI", info, 120)
            total += acknowledged + 52 * segments
    return total
"""


@contextlib.contextmanager
def cluster_of(env, workers, cards="", **variables):
    with tempfile.TemporaryDirectory() as folder, DaskCluster(folder, env, **variables) as cluster:
        for number in range(workers):
            cluster.add_worker(f"worker-{number}", cards=cards)
        yield cluster


@contextlib.contextmanager
def loaded_and_attached(folder, env, cluster, workers):
    with kernel_in(folder, env) as loaded, kernel_in(folder, env) as attached:
        for kernel in (loaded, attached):
            cluster.connect(kernel.load(), workers)
        attached.run("%accel attach client")
        wait_until(lambda: all(w["devices"] for w in attached.status()["workers"]), 100)
        loaded.status()
        yield [loaded, attached]


def sleeping_cell_ms(kernels, sleep_s, cells):
    """One that is long enough to have the workers' figures."""
    code = f"import time; time.sleep({sleep_s})"
    times = [[seconds(lambda k=k: k.run(code)) for k in kernels] for _ in range(cells)]
    return [1000 * statistics.median(own) for own in zip(*times, strict=True)]


def heading(title, left="loaded", right="attached"):
    print(f"\n{title:<31}{left:>8} {right:>8}{'added':>8}{'ratio':>12}  budget")


def measure_cells(folder, env, options):
    heading("Two workers")
    with cluster_of(env, 2) as cluster, loaded_and_attached(folder, env, cluster, 2) as kernels:
        report("empty cell", "ms", cell_ms(kernels), 1)
        report("cell of 40 ms", "ms", sleeping_cell_ms(kernels, 0.04, 100), 1)


def measure_job(folder, env, options):
    """By the clock, and by the tasks' share of all CPU time. Other load lowers that share too."""
    with cluster_of(env, 2, cards="0") as cluster, kernel_in(folder, env) as kernel:
        cluster.connect(kernel, 2)
        kernel.run(JOB + "job()")
        roots = [psutil.Process(process.pid) for process in cluster.processes.values()]
        theirs = [kernel.process, *roots, *(c for r in roots for c in r.children(recursive=True))]

        def run(attached):
            if attached:
                kernel.load().run("%accel attach client")
            everyone = [*theirs, *kernel.watchers()]
            before = sum(map(cpu_clock, everyone))
            wall_s = seconds(lambda: kernel.run("in_tasks = job()"))
            share = kernel.evaluate("in_tasks") / (sum(map(cpu_clock, everyone)) - before)
            if attached:
                kernel.run("%unload_ext accel_magic")
            return 1 / wall_s, share

        orders = [(False, True), (True, False)] * options.rounds
        rounds = [{attached: run(attached) for attached in order} for order in orders]
    print("\nA job of 200 tasks on two workers, loaded and attached against bare")
    for index, name in enumerate(("by the clock", "by CPU time")):
        speeds = [100 * pair[True][index] / pair[False][index] for pair in rounds]
        middle = statistics.median(speeds)
        print(
            f"  speed {name:<24}{middle:>8.1f} %, from {min(speeds):.1f} to {max(speeds):.1f}"
            f"  {'within' if middle >= 98 else 'UNDER'} 98"
        )


def measure_traffic(folder, env, options):
    heading("One worker's nanny sends", "bare")
    for cards in (0, 1, 8):
        with (
            cluster_of(env, 1, cards=",".join(map(str, range(cards)))) as cluster,
            kernel_in(folder, env) as kernel,
        ):
            cluster.connect(kernel.load(), 1)
            kernel.run(TRAFFIC.format(port=cluster.address.rpartition(":")[2]) + JOB)
            kernel.run("%accel attach client\ntime.sleep(2)")
            moving = "work = client.map(task, range(5000), pure=False)\n" + CHURN
            for name, code in (("idle", "time.sleep({seconds})"), ("all moving", moving)):
                sent = "sum(client.run(sent, nanny=True).values())"
                before, started = kernel.evaluate(sent), time.monotonic()
                kernel.run(code.format(seconds=options.seconds))
                rate = (kernel.evaluate(sent) - before) / 1000 / (time.monotonic() - started)
                report(f"{cards} cards, {name}", "kB/s", (0, rate), 2)


def measure_many(folder, env, options):
    heading(f"{MANY} simulated workers")
    length_s = 2 * options.seconds
    with cluster_of(env, 0, DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL="1h") as cluster:
        command = [sys.executable, "-m", "benchmarks.simulated_workers", cluster.address, str(MANY)]
        cluster.processes["simulated"] = subprocess.Popen(command, env=env, start_new_session=True)
        with loaded_and_attached(folder, env, cluster, MANY) as kernels:
            time.sleep(6)  # their first reports come in a burst
            report("CPU, idle", "%", core_percent(kernels, length_s), 5)
            report("CPU, during a cell", "%", core_percent(kernels, length_s, in_cell=True), 5)
            report("empty cell", "ms", cell_ms(kernels), 1)
            report("cell of 0.3 s", "ms", sleeping_cell_ms(kernels, 0.3, 30), 1)
            without_view = core_percent(kernels, length_s, in_cell=True)[1]
            watch = Watch(kernels[1])
            with_view = core_percent(kernels, 2 * length_s, in_cell=True)[1]
            report("CPU, the live view in a cell", "%", (without_view, with_view), 5)
            watch.listen(1)
            started = time.monotonic()
            messages = watch.during(f"import time; time.sleep({length_s})", linger_s=0)
            ours = [m for m in messages if m["msg_type"] in ("comm_msg", "update_display_data")]
            rate = size(ours) / 1000 / (time.monotonic() - started)
            report("live view sends", "kB/s", (0, rate), 100)
            silent = [worker for worker in kernels[1].status()["workers"] if worker["problem"]]
            assert not silent, silent[0]
            Watch(kernels[0])  # for its imports
            report("memory, after all that", "MiB", [memory_mib(k, "rss") for k in kernels], 50)


def main():
    parts = {
        "cell": measure_cells,
        "job": measure_job,
        "traffic": measure_traffic,
        "many": measure_many,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="length of each measurement")
    parser.add_argument("--rounds", type=int, default=4, help="of four runs of the job each")
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    compileall.compile_dir(ROOT / "accel_magic", quiet=1)  # as pip does on installing
    with tempfile.TemporaryDirectory() as folder:
        cards = Cards(Path(folder, "nvml.script"))
        library = build_library(folder)
        for name in [options.only] if options.only else parts:
            cards.install(*[{"used": GIB}] * {"job": 1, "traffic": 8}.get(name, 0))
            parts[name](folder, environment(folder, **cards.environment(library)), options)


if __name__ == "__main__":
    main()
