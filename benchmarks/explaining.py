"""What reading errors and output costs: python -m benchmarks.explaining. Linux only."""

import base64
import contextlib
import importlib.metadata
import os
import random
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from accel_magic import explain
from accel_magic.diagnose.engine import RULES
from benchmarks.measuring import kernel_in, loaded_against_bare, seconds, spread
from tests.support.cards import MIB
from tests.support.kernel import environment
from tests.support.messages import CUDNN_ABORT, FULL_CARD
from tests.support.shortages import QUIET, fail, forget, names_in
from tests.support.workloads import LIBRARIES

TIMED_HOOK = """
import time
ends, hooks = [], get_ipython().events.callbacks["post_run_cell"]
hooks.insert(0, lambda result: ends.append(time.perf_counter()))
hooks.append(lambda result: ends.append(time.perf_counter() - ends.pop()) if ends else None)
"""
PRINTING = "for step in range(200_000): print('step', step, 'loss', 0.25)"
# VmHWM, because ru_maxrss would start from the size of this process.
READER = """
import sys
from accel_magic.cli import main
main(["explain", sys.argv[1]])
print(*[line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")])
"""


def training_log(size):
    chance = random.Random(1)
    lines = (
        f"[rank{n % 8}]: 12:00:{n % 60:02} step {n} loss {chance.random():.4f} cuda:0 memory ok\n"
        for n in range(size // 60)
    )
    return "".join(lines)[:size]


def logs():
    """A mebibyte of each kind."""
    anchors = " ".join(sign.anchor for rule in RULES.values() for sign in rule.signs)
    yield "training log", training_log(MIB)
    yield "the same error on every line", (f"{FULL_CARD}\n" * 9000)[:MIB]
    yield "random hexadecimal", "\n".join(os.urandom(32).hex() for _ in range(MIB // 65))
    yield "base64", base64.encodebytes(os.urandom(MIB * 3 // 4)).decode()
    yield "one character a line", "x\n" * (MIB // 2)
    packages = importlib.metadata.distributions()
    prose = "".join(package.read_text("METADATA") or "" for package in packages)[:MIB]
    steps, sentences = training_log(MIB).splitlines(), textwrap.wrap(prose, 200)
    mixed = (
        f"{step}\n{sentences[n // 10]}" if n % 10 == 0 else step for n, step in enumerate(steps)
    )
    yield "training log with sample texts", "\n".join(mixed)[:MIB]
    yield "prose", prose
    yield "one line of digits", "7" * MIB
    yield "one line of every anchor", (anchors * (MIB // len(anchors) + 1))[:MIB]


def added_to_failed_cells(folder):
    """The first explanation in a kernel imports the rules too."""
    for library, (imports, cases) in LIBRARIES.items():
        with kernel_in(folder, environment(folder, **QUIET)) as kernel:
            kernel.load().run(f"{imports}\n{TIMED_HOOK}")
            kept = names_in(kernel)
            for name, case in cases.items():
                with contextlib.redirect_stdout(None):
                    fail(kernel, case)
                print(f"  {f'{library}: {name}':<48}{1000 * kernel.evaluate('ends[-1]'):6.0f} ms")
                forget(kernel, kept)


def main():
    print("\nAll that we add after a cell that ran out of memory (budget 300 ms)")
    with tempfile.TemporaryDirectory() as folder:
        added_to_failed_cells(folder)

    print("\nMatching a failed cell (budget 20 ms)")
    for name, text in (("its error", FULL_CARD), ("with 80 kB of output", training_log(80_000))):
        times = [seconds(lambda text=text: explain(f"{text}\n{CUDNN_ABORT}")) for _ in range(30)]
        print(f"  {name:<32}{1000 * statistics.median(times):6.1f} ms, first {1000 * times[0]:.1f}")

    with tempfile.TemporaryDirectory() as folder:
        print("Printing 200,000 lines (budget 1.05x)")
        env = environment(folder)
        with kernel_in(folder, env) as one, kernel_in(folder, env) as other:
            ratios = loaded_against_bare([one, other], PRINTING, 3)
        print(f"  {'loaded against bare':<32}{spread(ratios)}")

        print("Reading a 100 MiB log (budget 10 s and 100 MiB)")
        path = Path(folder, "run.log")
        for name, block in logs():
            path.write_text(block * 100 + f"\n{CUDNN_ABORT}")
            started = time.perf_counter()
            lines = subprocess.check_output([sys.executable, "-c", READER, path], text=True)
            elapsed, peak_kib = time.perf_counter() - started, int(lines.split()[-1])
            assert "library-version-mismatch: " in lines
            print(f"  {name:<32}{elapsed:6.1f} s {peak_kib / 1024:5.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
