"""What a long run and a large namespace cost: python -m benchmarks.long_run. Linux only."""

import random
import tempfile
import time
from pathlib import Path

import psutil

from accel_magic.model.readings import Sample
from accel_magic.model.timeline import Activity, Lane, Timeline
from accel_magic.render.watch import frame
from accel_magic.watcher.track import Timed, Track
from benchmarks.measuring import cell_ms, kernel_in, memory_mib, seconds
from tests.support.cards import GIB, MIB, Cards, build_library
from tests.support.kernel import environment

COMMANDS = ("%accel status", "%accel history", "%accel watch", "%accel report --force")
WEEK_S = 7 * 24 * 3600


def answer_ms(kernel, code):
    return 1000 * seconds(lambda: kernel.execute(code))


def many_cells(folder):
    cards = Cards(Path(folder, "nvml.script"))
    cards.install(*[{"used": GIB}] * 8)
    env = environment(folder, **cards.environment(build_library(folder)))
    with kernel_in(folder, env) as bare, kernel_in(folder, env) as loaded:
        kernels = [bare, loaded.load()]
        for code in (*COMMANDS, "%accel off", "%accel on"):  # their imports are no growth
            loaded.run(code)

        def measure():
            bare_ms, loaded_ms = cell_ms(kernels, 200)
            return loaded_ms - bare_ms, memory_mib(loaded, "rss") - memory_mib(bare, "rss")

        early = measure()
        for number in range(10_000):
            if number % 10 == 0:
                cards.install(*[{"used": random.randrange(GIB, 9 * GIB)} for _ in range(8)])
            for kernel in kernels:
                kernel.run(f"x = {number}")
        late = measure()
        print("\nAfter 10,000 cells beside 8 cards")
        print(f"  added to a cell: {early[0]:.2f} ms at first, {late[0]:.2f} ms now")
        print(f"  our memory grew by {late[1] - early[1]:.1f} MiB (budget 20)")
        for code in COMMANDS:
            print(f"  {code:<24}{answer_ms(loaded, code):6.0f} ms (budget 500)")


def a_week_of_samples():
    """The watcher's own classes, fed a sample of each device for every two simulated seconds."""
    before, start = psutil.Process().memory_info().rss, time.monotonic()
    tracks = [Track(0.5, lambda spans: None) for _ in range(9)]
    for track in tracks:
        track.begin(0, start)
        for second in range(0, WEEK_S, 2):
            level = random.randrange(GIB, 9 * GIB)
            track.add(Timed(start + second, start + second, Sample(level, level, second % 101)))
    grown = (psutil.Process().memory_info().rss - before) / MIB

    def draw():
        courses = [track.replay(start, start + WEEK_S, 60, start + WEEK_S) for track in tracks]
        lanes = [Lane(f"gpu{n}", "", c.trace, c.latest) for n, c in enumerate(courses)]
        frame(Activity(Timeline(start, start + WEEK_S, time.time(), lanes, []), None, []))

    draw()
    print("After a simulated week of samples from 8 cards and the host")
    print(
        f"  they take {grown:.1f} MiB, and a frame of the whole run {1000 * seconds(draw):.0f} ms"
    )


def ten_million_objects(folder):
    with kernel_in(folder, environment(folder)) as kernel:
        kernel.load().run("%accel who")
        kernel.execute("bytearray(2**60)")
        small = answer_ms(kernel, "bytearray(2**60)")
        kernel.run("rows = [[n + 0.5] for n in range(4_000_000)]")
        kernel.run("index = {n + 0.5: None for n in range(2_000_000)}")
        print("With ten million objects")
        print(f"  %accel who {answer_ms(kernel, '%accel who'):.0f} ms (budget 1,000)")
        large = answer_ms(kernel, "bytearray(2**60)")
        print(f"  naming the holders in an explanation {large - small:.0f} ms (budget 200)")


def main():
    with tempfile.TemporaryDirectory() as folder:
        many_cells(folder)
        a_week_of_samples()
        ten_million_objects(folder)


if __name__ == "__main__":
    main()
