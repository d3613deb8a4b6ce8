"""Cells for `%%accel memory`, in RAM and on a card alike. They place their work with `device`."""

import pytest

MIB = 2**20

MODEL = """
import sys, torch
from torch import nn
def mlp():
    return nn.Sequential(nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 512)).to(device)
def watched():
    return bool(sys.gettrace() or torch._C._len_torch_dispatch_stack())
"""
# 8 MiB of weights, a batch of 8 MiB, and 32 MiB for each hidden activation.
SET_UP = """
model = mlp(); optimizer = torch.optim.AdamW(model.parameters())
x = torch.randn(4096, 512, device=device)
"""
LOOP = """\
seen = []
for step in range(4):
    optimizer.zero_grad()
    y = model(x)
    loss = y.square().mean()
    loss.backward()
    optimizer.step()
    seen.append(watched())"""


def mib(size):
    return pytest.approx(size * MIB, rel=0.1, abs=MIB)


def profile(kernel, body, *, ok=True):
    """The cell and its history row."""
    cell = kernel.execute(f"%%accel memory\n{body}")
    print(cell.text, cell.stderr)
    assert cell.ok == ok, cell.reply.get("evalue")
    assert "switched off" not in cell.stderr
    count = cell.reply["execution_count"]
    return cell, next(row for row in kernel.history() if row["execution_count"] == count)


def by_line(row):
    return {line["line"]: line["bytes"] for line in row["peak_by"]["lines"]}


def check_sum(row):
    """Against the history's own measurement, which owes nothing to the trace."""
    peak = row["peak_by"]
    usage = row["devices"][peak["device"]]
    measured = (usage["allocator"] or {}).get("allocated_peak_bytes") or usage["peak_bytes"]
    assert sum(peak["kinds"].values()) == pytest.approx(measured - peak["before_bytes"], rel=0.1)


def check_loop(kernel, device):
    kernel.run(SET_UP)
    cell, row = profile(kernel, LOOP)
    peak = row["peak_by"]
    assert peak["device"] == device
    assert peak["kinds"]["weights"] == mib(8)
    assert peak["kinds"]["optimizer state"] == mib(16)
    assert peak["kinds"]["data"] == mib(8)
    assert peak["kinds"]["activations"] == mib(40)  # ReLU's result and `y`
    assert peak["kinds"]["scratch"] == mib(64)  # the gradients on both sides of ReLU
    assert by_line(row)[5] == mib(40) and by_line(row)[8] == mib(16)
    assert peak["modules"][0] == {"name": "1", "bytes": mib(32)}
    check_sum(row)
    assert kernel.evaluate("seen") == [True, False, False, False]
    assert "after 2 steps" in cell.words
