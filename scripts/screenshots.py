"""Makes the manual's pictures in real JupyterLab: `make screenshots`.

The live view's card is the tests' stand-in, which `PLAYER` drives as a training run would. The
error is a real one: the tour's. The cluster is the Dask notebook's.
"""

import os
import tempfile
from pathlib import Path

import nbformat

from tests.support.cards import GIB, Cards, build_library
from tests.support.kernel import ROOT, environment
from tests.support.lab import chromium, jupyter_lab

PLAYER = """
import random, time
import numpy as np
from tests.support.cards import GIB, Cards

cards, chance = Cards(), random.Random(1)

def play(gib, utilization, seconds):
    cards.hold(int(gib * GIB), utilization=utilization)
    until = time.time() + seconds / 2
    while time.time() < until:
        pass
    time.sleep(seconds / 2)

def load_images():
    parts = []
    for _ in range(24):
        parts.append(np.ones(40 << 20, np.uint8))
        time.sleep(0.2)
    return np.concatenate(parts)

def load_model():
    for step in range(1, 13):
        play(step * 0.35, chance.randint(5, 25), 0.3)
    play(4.2, 0, 0.1)

def train(model, images, batch_size):
    for epoch in range(6):
        for step in range(14):
            play(9.6 + step % 2 * 0.3, chance.randint(84, 99), 0.4)
        play(6.5, chance.randint(25, 45), 1.4)
"""
CELLS = [
    "%load_ext accel_magic\nfrom player import *",
    "%accel watch",
    "images = load_images()",
    "model = load_model()",
    "train(model, images, batch_size=64)",
]


def take_the_trip(lab, picture):
    """From the explanation down to the finished run, without the traceback above it."""
    tour = nbformat.read(ROOT / "notebooks/tour.ipynb", as_version=4).cells
    trip = [cell.source for cell in tour if cell.id.startswith("trip") and "outputs" in cell][:-1]
    lab.create("trip.ipynb", "%load_ext accel_magic", *trip)
    lab.run(*range(len(trip) + 2))
    lab.output(len(trip) + 1).get_by_text("finished, with a loss").wait_for()
    lab.page.add_style_tag(
        content="[data-mime-type='application/vnd.jupyter.stderr'] { display: none }"
    )
    lab.page.evaluate("document.querySelector('.jp-WindowedPanel-outer').scrollTop = 0")
    top = lab.output(3).locator(".jp-OutputArea-output > div", has_text="host-oom").bounding_box()
    last = lab.cell(len(trip) + 1).bounding_box()
    height = last["y"] + last["height"] - top["y"]
    lab.page.screenshot(path=picture, clip={**last, "y": top["y"] - 4, "height": height + 8})


def watch_a_cluster(lab, picture):
    """The live view of the Dask notebook, once its worker has been killed and replaced."""
    cells = nbformat.read(ROOT / "notebooks/dask.ipynb", as_version=4).cells
    sources = {cell.id: cell.source for cell in cells}
    steps = ("load", "cluster", "attach", "watch", "job", "killed", "retry", "close")
    lab.create("dask.ipynb", *(sources[step] for step in steps))
    for index in range(len(steps) - 1):
        lab.run(index)
        lab.page.wait_for_timeout(2500)
    lab.output(steps.index("watch")).locator(".accel-live").screenshot(path=picture)
    lab.run(steps.index("close"))


def main():
    pictures = ROOT / "docs/images"
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        folder = Path(name)
        library = folder / "site-packages"  # so that it counts as a library, not the user's code
        library.mkdir()
        (library / "player.py").write_text(PLAYER)
        cards = Cards(folder / "nvml.script")
        cards.install({"processes": {os.getpid(): int(1.3 * GIB)}})
        env = environment(folder, **cards.environment(build_library(folder)))
        env["PYTHONPATH"] += f"{os.pathsep}{library}"
        page = {"viewport": {"width": 1020, "height": 2600}, "device_scale_factor": 2}
        with jupyter_lab(browser, folder, env, **page) as lab:
            lab.create("train.ipynb", *CELLS)
            for index in range(len(CELLS) - 1):
                lab.run(index)
                lab.page.wait_for_timeout(1200)
            lab.start(len(CELLS) - 1)
            lab.page.wait_for_timeout(37_000)
            lab.output(1).locator(".accel-live").screenshot(path=pictures / "watch.png")
        cards.install()
        with jupyter_lab(browser, folder, env, **page) as lab:
            take_the_trip(lab, pictures / "trip.png")
        with jupyter_lab(browser, folder, environment(folder), **page) as lab:
            watch_a_cluster(lab, pictures / "dask.png")


if __name__ == "__main__":
    main()
