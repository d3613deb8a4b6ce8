"""Sizes are held against the private memory that making each object added to the kernel."""

import pytest

from tests.support.cards import MIB
from tests.support.shortages import QUIET

PRIVATE = """
import ctypes, gc, os
os.environ["_RJEM_MALLOC_CONF"] = "dirty_decay_ms:0,muzzy_decay_ms:0"  # polars frees at once
def private():
    gc.collect(); ctypes.CDLL(None).malloc_trim(0)
    return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) * 1024
"""
LIBRARIES = """
import numpy as np, polars as pl, xgboost as xgb, matplotlib, matplotlib.pyplot as plt
from PIL import Image
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
matplotlib.use("agg")
random = np.random.default_rng(0)
X, y = random.random((200_000, 50), "f4"), random.random(200_000)
few = X[:9000, :1], y[:9000]
def draw(count):
    for _ in range(count):
        plt.figure().gca().imshow(random.random((600, 600))); plt.gcf().canvas.draw()
draw(1); plt.close("all"); gc.collect(); gc.freeze()
a, numbers = pl.col("a"), lambda: pl.select(a=pl.int_range(1_000_000))
"""
MADE = {
    "frame": "numbers().with_columns(text=a.cast(str) + 'x' * 20, pair=pl.concat_list(a, a),"
    " day=a.cast(pl.Date), label=(a % 9).cast(str).cast(pl.Categorical), constant=pl.lit('x'))",
    "columns": "{n: pl.concat([numbers()['a'], numbers()['a']]) for n in range(2)}",
    "images": "[Image.new(mode, (1000, 1000), 1) for mode in ['RGB', 'L'] * 8]",
    "pyplot": "draw(4)",
    "forest": "RandomForestRegressor(8).fit(X[:20_000, :1], y[:20_000])",
    "boosted": "GradientBoostingRegressor(n_estimators=20, max_depth=40).fit(*few)",
    "matrix": "xgb.DMatrix(X, y)",
    "binned": "xgb.QuantileDMatrix(X, y)",
}


def added_by(kernel, code):
    before = kernel.evaluate("private()")
    kernel.run(code)
    return kernel.evaluate("private()") - before


@pytest.mark.heavy
def test_what_libraries_keep_in_c(start_kernel):
    kernel = start_kernel(**QUIET).load()
    kernel.run(PRIVATE + LIBRARIES)
    steps = (f"{name} = {code}; levels.append(private())" for name, code in MADE.items())
    kernel.run("\n".join(["levels = [private()]", *steps]))
    added = dict(zip(MADE, kernel.evaluate("np.diff(levels).tolist()"), strict=True))
    kernel.run("del pyplot; images[0].save('a.png'); unread = Image.open('a.png')")
    kernel.run("selected = frame.select('text', 'pair').tail(900_000)")
    before = kernel.evaluate("private()")
    rows = kernel.who()
    assert kernel.evaluate("private()") - before < 8 * MIB  # `constant` would take 15
    assert {name: rows[name]["bytes"] for name in MADE} == pytest.approx(added, rel=0.2)
    assert not any(rows[name]["from_cell"] for name in MADE)
    assert (rows["frame"]["shape"], rows["frame"]["aliases"]) == ([1_000_000, 6], ["selected"])
    assert not {"selected", "unread"} & set(rows)
    assert rows["pyplot"]["description"] == "4 open figures, kept until `plt.close`"

    kernel.run("axes = plt.gca()")
    rows = kernel.who()
    assert rows["axes"]["aliases"] == ["pyplot"]
    assert rows["pyplot"]["bytes"] == pytest.approx(3 * rows["axes"]["bytes"], rel=0.05)
    assert added_by(kernel, "%accel free pyplot axes") < -0.8 * added["pyplot"]
    assert kernel.evaluate("plt.get_fignums()") == [] and "pyplot" not in kernel.who()

    # polars calls `write` with the frame's lock held.
    kernel.run("""
from accel_magic.program.holders import count
from accel_magic.program.holders.roots import Root
def seen(): return [h.name for h in count([Root("small", small)], 1, mid_cell=True).holders]
class File:
    def write(self, data): during.extend(seen()); return len(data)
    def flush(self): pass
small, during = numbers().head(20_000), []
small.write_ipc(File())
""")
    assert kernel.evaluate("[during, seen()]") == [[], ["small"]]


@pytest.mark.heavy
def test_mapped_weights_count_once_they_are_written(kernel):
    kernel.run("""
import torch, safetensors.torch
make = lambda: torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, bias=False) for _ in range(4)))
safetensors.torch.save_file(make().state_dict(), "model.safetensors")
model = make().requires_grad_(False)
model.load_state_dict(safetensors.torch.load_file("model.safetensors"), assign=True)
model(torch.ones(2048));
""")
    assert "model" not in kernel.who()
    kernel.run("model[0].weight.mul_(2); model[1].weight[:1024].mul_(2); pass")
    assert kernel.who()["model"]["bytes"] == pytest.approx(24 * MIB, rel=0.05)
    kernel.run("[weight.mul_(2) for weight in model.parameters()]; pass")
    assert kernel.who()["model"]["bytes"] == pytest.approx(64 * MIB, rel=0.05)


@pytest.mark.heavy
def test_what_cannot_be_sized_or_counted_in_time(kernel):
    made = kernel.run("""
import sqlite3
beside = b"x" * (100 << 20)
database = sqlite3.connect(":memory:")
database.execute("create table t (data)")
database.executemany("insert into t values (zeroblob(1 << 20))", [()] * 200); pass
""").reply["execution_count"]
    kernel.run("empty = sqlite3.connect(':memory:'); gone = b'x' * (200 << 20)")
    kernel.run("del gone")
    rows = kernel.who()
    assert "empty" not in rows and "garbage" not in rows["unaccounted"]["description"]
    database = rows["database"]
    assert database["bytes"] == pytest.approx(200 * MIB, rel=0.25)
    assert database["from_cell"] and database["execution_count"] == made
    assert not rows["beside"]["from_cell"] and not rows["beside"]["at_least"]

    kernel.run("chain = None\nfor _ in range(1_000_000): chain = (chain,)")
    assert kernel.who()["chain"]["at_least"]
    assert any("at least" in n and "chain" in n for n in kernel.run("%accel who").text.splitlines())
