"""This extension beside a bare kernel and three peers: python -m benchmarks.peers. Linux only.

The kernels take turns, so that the machine's noise reaches all alike.
"""

import compileall
import contextlib
import re
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import cell_ms, core_percent, kernel_in, memory_mib, side_by_side
from tests.support.kernel import ROOT, environment

PEERS = Path(sys.prefix, "peers")
START = {
    "bare": "pass",
    "accel_magic": "%load_ext accel_magic",
    "ipyexperiments": "from ipyexperiments import IPyExperimentsCPU; exp = IPyExperimentsCPU()",
    "ipython-memory-usage": "%load_ext ipython_memory_usage\n%imu_start",
    # Its default collector renices all of the user's processes.
    "JUmPER": "%load_ext jumper_extension\n%perfmonitor_start --monitor thread",
}
IMPORT_TORCH = "import torch; torch.set_num_threads(1)"
STATES = {
    "Added to an empty cell, ms": "pass",
    "Added with torch imported, ms": IMPORT_TORCH,
    "Added with 3 million objects too, ms": "heap = [[n] for n in range(3_000_000)]",
}
SPIKE = "spike = b'x' * (400 << 20); hold_gil(30_000); del spike"
SMALL_OPERATIONS = """
x = torch.ones(32, 32)
for _ in range(100_000):
    (x @ x).relu().sum()
"""


def row(name, figures, form="{:.2f}"):
    print(f"| {name} | " + " | ".join(map(form.format, figures)) + " |", flush=True)


def added(figures):
    return [figures[0], *(figure - figures[0] for figure in figures[1:])]


def medians(rows):
    return [statistics.median(column) for column in zip(*rows, strict=True)]


@contextlib.contextmanager
def alone(kernels, every):
    """Some samplers spin on after their cell has ended, at the cost of whoever comes next."""
    others = [p for k in every if k not in kernels for p in (k.process, *k.watchers())]
    for process in others:
        process.suspend()
    try:
        yield
    finally:
        for process in others:
            process.resume()


def busy_percent(kernel, every):
    with alone([kernel], every):
        return core_percent([kernel], 8, in_cell=True)[0]


def added_ms(every, rounds=3, cells=70):
    """Speed drifts, so the tools take turns by round, and with the bare kernel by cell."""
    bare, *tools = every
    pairs = [[] for _ in tools]
    for _ in range(rounds):
        for tool, own in zip(tools, pairs, strict=True):
            with alone([bare, tool], every):
                slow = cell_ms([tool], 3)[0] > 25
                own.append(cell_ms([bare, tool], 3 if slow else cells))
    differences = [[with_it - without for without, with_it in own] for own in pairs]
    return [*map(statistics.median, [[without for without, _ in pairs[0]], *differences])]


def speed(kernel, every):
    pair = [every[0], kernel]
    with alone(pair, every):
        rounds = [side_by_side(pair, SMALL_OPERATIONS) for _ in range(5)]
    return statistics.median(bare / own for bare, own in rounds)


@contextlib.contextmanager
def started(folder):
    """A new kernel for each tool, and the milliseconds that each took to load."""
    with contextlib.ExitStack() as stack:
        kernels, load_ms = [], []
        for name, code in START.items():
            peer = {} if name in list(START)[:2] else {"PYTHONPATH": str(PEERS), "HOME": folder}
            kernel = stack.enter_context(kernel_in(folder, environment(folder, **peer)))
            with alone([], kernels):
                kernel.run("import time")
                kernel.run(f"t = time.perf_counter()\n{code}\nt = time.perf_counter() - t")
                load_ms.append(1000 * kernel.evaluate("t"))
                kernel.run("time.sleep(1)")
            kernels.append(kernel)
        yield kernels, load_ms


def caught(name, kernel):
    """Whether the tool's own figure for a spike's cell shows nine tenths of it."""
    resting = kernel.process.memory_info().rss / 2**20
    if name == "JUmPER":
        export = "%perfmonitor_export_perfdata --name samples"
        kernel.run(export)
        known = kernel.evaluate("len(samples)")
        kernel.run(SPIKE)
        kernel.run(export)
        rise = 1024 * kernel.evaluate(f"max([0, *samples['memory'][{known}:]])") - resting
    elif name == "accel_magic":
        rise = kernel.measure(SPIKE)["host"]["peak_bytes"] / 2**20 - resting
    else:
        pattern = r"CPU: +\S+ +(\S+)" if name == "ipyexperiments" else r"peaked (\S+) MiB"
        rise = float(re.search(pattern, kernel.run(SPIKE).stdout)[1].replace(",", ""))
    return rise > 360


def latencies(folder, sets=7):
    """Two bare kernels can differ by 0.6 ms for as long as they live, so each set is new."""
    loads, added_by_state = [], {state: [] for state in STATES}
    for _ in range(sets):
        with started(folder) as (every, load_ms):
            loads.append(load_ms)
            for state, code in STATES.items():
                for kernel in every:
                    kernel.run(code)
                added_by_state[state].append(added_ms(every))
    row("Load, ms", medians(loads), "{:.0f}")
    for state, figures in added_by_state.items():
        row(state, medians(figures))


def costs(folder):
    with started(folder) as (every, _):
        row("RSS added, MiB", added([memory_mib(kernel, "rss") for kernel in every]), "{:.0f}")
        row("CPU idle, % of a core", core_percent(every, 10))
        row("CPU in a cell, %", [busy_percent(kernel, every) for kernel in every], "{:.1f}")
        for kernel in every:
            kernel.run("import ctypes; hold_gil = ctypes.PyDLL(None).usleep")
            kernel.run("len(b'x' * (600 << 20))")  # an earlier peak, so that no counter helps
        tools = list(zip(START, every, strict=True))[1:]
        spikes = [sum(caught(*tool) for _ in range(20)) for tool in tools]
        row("30 ms spikes caught of 20", ["", *spikes], "{}")
        for kernel in every:
            kernel.run(IMPORT_TORCH)
        row("Small torch operations, against bare", [1, *(speed(k, every) for k in every[1:])])


def main():
    compileall.compile_dir(ROOT / "accel_magic", quiet=1)
    print("| | " + " | ".join(START) + " |\n|" + "---|" * (len(START) + 1))
    with tempfile.TemporaryDirectory() as folder:
        latencies(folder)
        costs(folder)


if __name__ == "__main__":
    main()
