"""The ways in which the benchmarks measure a kernel."""

import contextlib
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.cards import MIB
from tests.support.kernel import Kernel


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


@contextlib.contextmanager
def kernel_in(folder, env):
    kernel = Kernel(folder, env, as_shipped=True)
    try:
        yield kernel
    finally:
        kernel.close()


def cpu_clock(process):
    """It counts nanoseconds, where /proc counts ticks of 10 ms."""
    return time.clock_gettime((~process.pid << 3) | 2)


def cpu_seconds(kernel):
    return sum(map(cpu_clock, [kernel.process, *kernel.watchers(), *kernel.relays()]))


def memory_mib(kernel, kind):
    processes = [kernel.process, *kernel.watchers(), *kernel.relays()]
    return sum(getattr(process.memory_full_info(), kind) for process in processes) / MIB


def cell_ms(kernels, cells=400):
    """Median round trip of an empty cell. The kernels take turns, so noise hits both alike."""
    times = [[] for _ in kernels]
    for _ in range(cells):
        for kernel, own in zip(kernels, times, strict=True):
            started = time.perf_counter()
            kernel.run("pass")
            own.append(1000 * (time.perf_counter() - started))
    return [statistics.median(own) for own in times]


def core_percent(kernels, seconds, *, in_cell=False):
    """CPU use over the same stretch of time, idle or in the middle of a cell."""
    if in_cell:
        for kernel in kernels:
            kernel.client.execute(f"import time; time.sleep({seconds + 2})")
    time.sleep(1)
    before = [cpu_seconds(kernel) for kernel in kernels]
    time.sleep(seconds)
    after = [cpu_seconds(kernel) for kernel in kernels]
    for kernel in kernels:
        kernel.run("pass")
    return [100 * (end - start) / seconds for start, end in zip(before, after, strict=True)]


def side_by_side(kernels, code):
    """The CPU seconds that each kernel's process takes for a cell, while all share one core.

    A virtual machine's speed can halve from one second to the next. Sharing a core, the kernels
    meet the same speed. The cell lasts longer, so a sampler's cost is overstated.
    """
    cores = os.sched_getaffinity(0)

    def confine(cores):
        for kernel in kernels:
            for thread in kernel.process.threads():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)

    def run(kernel):
        before = cpu_clock(kernel.process)
        kernel.run(code)
        return cpu_clock(kernel.process) - before

    confine({min(cores)})
    try:
        with ThreadPoolExecutor(len(kernels)) as pool:
            return list(pool.map(run, kernels))
    finally:
        confine(cores)


def loaded_against_bare(kernels, code, rounds, settings="pass"):
    """A ratio of CPU seconds for each round. Two kernels differ by chance, so they swap roles."""
    ratios = []
    for _ in range(rounds):
        pair = []
        for bare, loaded in (kernels, kernels[::-1]):
            loaded.load().run(settings)
            theirs, ours = side_by_side([bare, loaded], code)
            loaded.run("%unload_ext accel_magic")
            pair.append(ours / theirs)
        ratios.append(statistics.geometric_mean(pair))
    return ratios


def spread(ratios):
    return f"{statistics.median(ratios):.3f}x, from {min(ratios):.3f} to {max(ratios):.3f}"
