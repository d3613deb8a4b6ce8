"""Holders, causes and verdicts on a real card. They fill it, too."""

import json

import pytest

from tests.hardware.test_nvidia import START, another_process, cause, smi
from tests.support.cards import GIB

pytestmark = pytest.mark.hardware


def on_gpu(kernel):
    print(kernel.run("%accel who").text)
    rows = json.loads(kernel.run("%accel who --json").stdout)
    return {row["name"]: row["bytes"] for row in rows if row["device"] == "gpu0"}


def needs(kernel, name):
    if not kernel.execute(f"import {name}").ok:
        pytest.skip(f"needs {name}")


def test_a_smaller_run_fits_after_free(kernel):
    kernel.run(
        START + "gc.disable()\ndef train(part):\n    a = block(part * total); block(part * total)"
    )
    assert cause(kernel.execute("train(0.6)")) == "workload-fills-device"
    assert on_gpu(kernel)["traceback"] == pytest.approx(0.6 * kernel.evaluate("total"), rel=0.01)
    assert cause(kernel.execute("train(0.45)")) == "left-over"
    print(kernel.run("%accel free").text)
    assert int(smi("memory.used")) < 2048
    kernel.run("train(0.45)")


def test_stored_losses_grow_until_the_card_is_full(kernel):
    kernel.run(START + "weight = torch.ones(1, device='cuda', requires_grad=True); losses = []")
    cell = kernel.execute("""
while True:
    losses.append((torch.ones(total // 4 // 300, device="cuda") * weight).mean()); time.sleep(0.05)
""")
    print(cell.text)
    assert cell.codes == ["memory-growth", "device-oom"]
    assert (
        cell.diagnoses[1]["cause"] == "growing" and "loss.item()" in cell.diagnoses[1]["fixes"][0]
    )
    assert on_gpu(kernel)["losses"] == pytest.approx(kernel.evaluate("total"), rel=0.05)


@pytest.mark.parametrize(
    ("layer", "step", "finding"),
    [
        ("Linear(4, 5)", "criterion(model(x), y)", "labels 1 to 5, and `model` has 5 outputs"),
        ("Embedding(5, 4)", "model(y).sum()", "ids up to 5, and `model` has 5 embeddings"),
    ],
)
def test_the_value_behind_a_device_side_assert_is_named(kernel, layer, step, finding):
    kernel.run(f"""
import torch
data = torch.utils.data.TensorDataset(torch.randn(40, 4), torch.arange(40) % 5 + 1)
loader = torch.utils.data.DataLoader(data, batch_size=8)
model, criterion = torch.nn.{layer}.cuda(), torch.nn.CrossEntropyLoss()
""")
    cell = kernel.execute(f"""
for x, y in loader:
    x, y = x.cuda(), y.cuda()
    loss = {step}
    loss.item()
""")
    print(cell.text)
    assert f"`data` has {finding}: 0 to 4." in cell.words


def test_jax(kernel):
    needs(kernel, "jax")
    kernel.run("%accel status\n%accel who\n%accel free")
    assert kernel.evaluate("jax._src.xla_bridge._backends") == {}
    kernel.run(START + "params = {'w': jax.numpy.ones(2**28).block_until_ready()}")
    (pool,) = [a for a in kernel.devices()["gpu0"]["allocators"] if a["framework"] == "jax"]
    assert pool["allocated_bytes"] == pytest.approx(GIB, rel=0.01)
    assert pool["reserved_bytes"] == pytest.approx(0.75 * kernel.evaluate("total"), rel=0.03)
    assert on_gpu(kernel)["params"] == GIB
    assert cause(kernel.execute("block(0.4 * total)")) == "preallocated"
    kernel.run("%accel free\nold = jax.numpy.ones((total // 2**21, 2**18)).block_until_ready()")
    assert (
        cause(kernel.execute("jax.numpy.ones((total // 2**21, 2**18)).block_until_ready()"))
        == "left-over"
    )


def test_cupy(kernel):
    needs(kernel, "cupy")
    before = smi("pid", "compute-apps")
    kernel.run("%accel status\n%accel who\n%accel free")
    assert smi("pid", "compute-apps") == before
    kernel.run("total = cupy.cuda.Device().mem_info[1]; old = cupy.empty(total * 6 // 10, 'u1')")
    assert on_gpu(kernel)["old"] == pytest.approx(0.6 * kernel.evaluate("total"), rel=0.01)
    assert cause(kernel.execute("cupy.empty(total * 2, 'u1')")) == "request-exceeds-device"
    assert cause(kernel.execute("cupy.empty(total // 2, 'u1')")) == "left-over"
    print(kernel.run("%accel free old").text)
    assert int(smi("memory.used")) < 2048


BLOCKS = {
    "cupy": "cupy.empty(int(size), 'u1')",
    "jax": "jax.numpy.ones((int(size) // 2**20, 2**18)).block_until_ready()",
}


@pytest.mark.parametrize("name", BLOCKS)
def test_causes_that_the_message_leaves_open(kernel, name):
    needs(kernel, name)
    start = f"total = {smi('memory.total')} * 2**20\ndef block(size): return {BLOCKS[name]}"
    kernel.run(start)
    with another_process():
        kernel.run("block(2**20).shape")
        pid_known = kernel.devices()["gpu0"]["kernel_bytes"] is not None
        found = cause(kernel.execute("block(0.3 * total)"))
    assert found == ("other-process" if pid_known else None)

    kernel.restart().load().run(f"import {name}\n{start}")  # JAX sized its pool beside the other
    assert cause(kernel.execute("block(1.5 * total)")) == "request-exceeds-device"
    kernel.run("def step(): a = block(0.55 * total); block(0.55 * total)")
    assert cause(kernel.execute("step()")) == "workload-fills-device"
    kernel.run("%accel free")
    assert (
        cause(kernel.execute("parts = []\nwhile True: parts.append(block(total / 50))"))
        == "growing"
    )


def test_a_starved_loop_is_told_from_a_busy_one_and_from_one_on_the_cpu(kernel):
    kernel.run("%config Accel.slow_after = 3")
    kernel.run("""
import time, torch
class Scans(torch.utils.data.IterableDataset):
    def __init__(self, pause, rows): self.pause, self.batch = pause, torch.ones(rows, 2048)
    def __iter__(self):
        end = time.time() + 4.5
        while time.time() < end:
            time.sleep(self.pause); yield self.batch
def train(device, pause, rows=512, layers=40):
    linear = (torch.nn.Linear(2048, 2048, device=device) for _ in range(layers))
    model = torch.nn.Sequential(*linear)
    for batch in torch.utils.data.DataLoader(Scans(pause, rows), None):
        loss = model(batch.to(device)).sum(); loss.backward(); loss.item()
""")
    found = []
    for code in ("'cpu', 0, 64, 4", "'cuda', 0", "'cuda', 0.2", "'cuda', 0, 1, 1"):
        cell = kernel.run(f"train({code})")
        print(cell.text)
        found.append([(diagnosis["code"], diagnosis["cause"]) for diagnosis in cell.diagnoses])
    assert found == [[("device-unused", "not-placed")], [], [("input-bound", None)], []]
