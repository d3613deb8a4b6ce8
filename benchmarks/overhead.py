"""What the extension costs, against a bare kernel in the same run. Linux only.

python -m benchmarks.overhead [--real-card] [--seconds N]
"""

import argparse
import compileall
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import cell_ms, core_percent, kernel_in, memory_mib, seconds
from tests.support import sysfs
from tests.support.amd import AmdCards
from tests.support.cards import GIB, Cards, build_library
from tests.support.kernel import ROOT, environment
from tests.support.widgets import Watch, size

LOAD = """
import time
started = time.perf_counter()
get_ipython().run_line_magic("load_ext", "accel_magic")
load_ms = 1000 * (time.perf_counter() - started)
"""
LARGE_HEAP = "import torch; heap = [[n] for n in range(3_000_000)]"
PRINT = "print('Epoch 1/3: loss 0.2513, accuracy 0.9104, (60000, 28, 28) on cuda:0')"
# Levels that never repeat make the largest charts. A real driver has no script to change.
CHURN = """
import os, random, time
from tests.support.amd import AmdCards
from tests.support.cards import GIB, Cards
amd = AmdCards() if "FAKE_SYS" in os.environ else None
script, until = os.environ.get("NVML_SCRIPT"), time.time() + {seconds}
while time.time() < until:
    for card in range(Cards().count() if script else 0):
        Cards().hold(random.randrange(14 * GIB), card, utilization=random.randrange(100))
    for card in range(len(os.listdir(amd.root / "dev/dri")) if amd else 0):
        amd.hold(random.randrange(14 * GIB), card, random.randrange(100))
    time.sleep(0.1)
"""
EVERYDAY_USE = [
    "%accel status",
    "import time; print(time.sleep(1), 'slept')",
    "bytearray(2**60)",
    "%accel history",
]


def first_print_ms(folder, env, kernels=7):
    """The first cell that prints, bare and loaded, each in a kernel that has printed nothing."""
    times = [[], []]
    for _ in range(kernels):
        for start, own in zip(("pass", "%load_ext accel_magic"), times, strict=True):
            with kernel_in(folder, env) as kernel:
                kernel.run(start)
                kernel.run("import time; time.sleep(0.5)")  # for the watcher to have started
                own.append(1000 * seconds(lambda kernel=kernel: kernel.run(PRINT)))
    return [statistics.median(own) for own in times]


def load_ms(folder, env, loads=7):
    times = []
    for _ in range(loads):
        with kernel_in(folder, env) as kernel:
            kernel.run(LOAD)
            times.append(kernel.evaluate("load_ms"))
    return statistics.median(times)


def report(name, unit, figures, budget):
    bare, loaded = figures
    ratio = f"{loaded / bare:.2f}x" if bare > 0.05 else "-"
    verdict = "within" if loaded - bare <= budget else "OVER"
    print(
        f"  {name:<30}{bare:>8.2f}{loaded:>8.2f}{loaded - bare:>+8.2f} {unit:<4}{ratio:>7}"
        f"  {verdict} {budget:g}",
        flush=True,
    )


def measure_live_view(kernels, length_s):
    watch = Watch(kernels[1])
    watch.during(CHURN.format(seconds=60))  # until the windows differ, they share one drawing
    report("CPU, cell with live view", "%", core_percent(kernels, 3 * length_s, in_cell=True), 5)
    report("CPU, idle with live view", "%", core_percent(kernels, length_s), 5)
    watch.listen(1)
    for name, cells in (
        ("one cell", [CHURN.format(seconds=3 * length_s)]),
        ("quick cells", [CHURN.format(seconds=0.1)] * int(10 * length_s)),
    ):
        started = time.monotonic()
        messages = watch.during(*cells, linger_s=0)
        ours = [m for m in messages if m["msg_type"] in ("comm_msg", "update_display_data")]
        rate = size(ours) / 1000 / (time.monotonic() - started)
        report(f"live view sends, {name}", "kB/s", (0, rate), 100)


def measure(title, folder, env, length_s, busy_budget):
    print(f"\n{title:<32}{'bare':>8}{'loaded':>8}{'added':>8}{'ratio':>12}  budget")
    report("load", "ms", (0, load_ms(folder, env)), 70)
    report("first cell that prints", "ms", first_print_ms(folder, env), 15)
    with kernel_in(folder, env) as bare, kernel_in(folder, env) as loaded:
        kernels = [bare, loaded.load()]
        for kernel in kernels:
            for code in EVERYDAY_USE:
                kernel.execute(code)
        for kind in ("rss", "pss"):
            figures = [memory_mib(kernel, kind) for kernel in kernels]
            report(f"memory with watcher, {kind.upper()}", "MiB", figures, 30)
        report("empty cell", "ms", cell_ms(kernels), 1)
        report("CPU, idle", "%", core_percent(kernels, length_s), 0.2)
        report(
            "CPU, during a cell", "%", core_percent(kernels, length_s, in_cell=True), busy_budget
        )
        measure_live_view(kernels, length_s)
        loaded.run("%accel off")
        loaded.run("%accel on")
        for kernel in kernels:
            kernel.run(LARGE_HEAP)
        report("empty cell, torch, large heap", "ms", cell_ms(kernels), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real-card", action="store_true", help="use this machine's own driver")
    parser.add_argument("--seconds", type=float, default=10, help="length of each CPU measurement")
    options = parser.parse_args()
    compileall.compile_dir(ROOT / "accel_magic", quiet=1)  # as pip does on installing
    with tempfile.TemporaryDirectory() as folder:
        if options.real_card:
            measure("This machine's driver", folder, environment(folder), options.seconds, 3)
            return
        cards = Cards(Path(folder, "nvml.script"))
        env = environment(folder, **cards.environment(build_library(folder)))
        for count, title in ((0, "No card"), (1, "One stand-in card"), (8, "Eight stand-in cards")):
            cards.install(*[{"used": GIB}] * count)
            measure(title, folder, env, options.seconds, 3 if count else 2)
        cards.install()
        for count, title in ((1, "One stand-in AMD card"), (8, "Eight stand-in AMD cards")):
            root = Path(folder, f"amd{count}")
            AmdCards(root).install(*[{"used": GIB}] * count)
            tree = sysfs.Sysfs(root / "sys", sysfs.build_library(folder))
            measure(title, folder, env | tree.environment, options.seconds, 3)


if __name__ == "__main__":
    main()
