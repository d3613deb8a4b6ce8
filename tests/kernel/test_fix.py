"""`%accel fix` as a command. `test_workloads.py` runs its retries after real shortages."""

import json

import pytest

from tests.support.messages import H100
from tests.support.shortages import QUIET, fail
from tests.support.workloads import TORCH, TORCH_IMPORTS

TOO_WIDE = "grid = np.zeros((50_000, 1000))  # <b>"


def retry_of(kernel, words=""):
    return json.loads(kernel.run(f"%accel fix {words} --json").stdout)


def test_the_retry_goes_into_a_new_cell_and_is_not_run(kernel):
    assert retry_of(kernel) is None and "no cell has failed" in kernel.run("%accel fix").text
    kernel.run("import numpy as np, psutil, resource")
    kernel.run("resource.setrlimit(9, (psutil.Process().memory_info().vms + (300 << 20), -1))")
    assert "next: `%accel fix`" in kernel.execute(TOO_WIDE).text
    retry = retry_of(kernel)
    assert retry["code"] == '%accel free\ngrid = np.zeros((50_000, 1000), dtype="float32")  # <b>'
    assert "7 digits" in retry["summary"]

    in_notebook = kernel.execute("%accel fix", metadata={"cellId": "a"})
    assert in_notebook.reply["payload"] == [
        {"source": "set_next_input", "text": retry["code"], "replace": False}
    ]
    assert f"- {TOO_WIDE}" in in_notebook.text and "<b>" not in in_notebook.html
    under_a_runner = kernel.run("%accel fix")
    assert under_a_runner.text.endswith(retry["code"]) and not under_a_runner.reply["payload"]
    assert not kernel.evaluate("'grid' in dir()")

    assert retry_of(kernel, "2") is None and "no fix number 9" in kernel.run("%accel fix 9").text
    assert kernel.execute("%accel fix one").reply["ename"] == "UsageError"
    kernel.execute("1 / 0")
    assert "`ZeroDivisionError`, has no explanation" in kernel.run("%accel fix").text


@pytest.mark.heavy
def test_devices(kernel):
    """PyTorch's `meta` device stands for the card, and a layer raises the card's message."""
    kernel.run(f"""
import torch
class Net(torch.nn.Linear):
    def forward(self, x):
        if x.device != self.weight.device: raise RuntimeError({H100["torch-mismatch"]!r})
        return super().forward(x)
net, batches = Net(2, 2, device="meta"), [(torch.ones(3, 2), torch.ones(3, 2))]
torch.serialization.register_package(0, lambda storage: "cuda:0", lambda *_: None)
torch.save(torch.ones(2), "from_a_card.pt")
""")
    kernel.execute("for x, y in batches:\n    out = net(x)\n    loss = (out - y).sum()")
    kernel.run(retry_of(kernel)["code"])
    assert kernel.evaluate("[y.is_meta, loss.is_meta]") == [True, True]

    assert kernel.execute("saved = torch.load('from_a_card.pt')").codes == [
        "checkpoint-needs-device"
    ]
    kernel.run(retry_of(kernel)["code"])
    assert kernel.evaluate("saved.tolist()") == [1, 1]


@pytest.mark.heavy
def test_from_an_error_to_fit_to_fix_to_a_finished_run(start_kernel):
    kernel, case = start_kernel(**QUIET).load(), TORCH["a batch size from a dict"]
    kernel.run(TORCH_IMPORTS)
    assert "`%accel fit` measures" in fail(kernel, case).words
    estimated = retry_of(kernel)["code"]
    assert "%accel fix" in kernel.run("%accel fit").text
    largest = json.loads(kernel.run("%accel fit --json").stdout)["options"][0]["largest_batch"]
    measured = retry_of(kernel)["code"]
    assert measured != estimated
    kernel.run(f"%%accel memory\n{measured}")
    assert kernel.evaluate(case.done) and largest / 2 < kernel.evaluate("config['bs']") <= largest

    profiled = json.loads(kernel.run("%accel fit --json").stdout)
    assert profiled["batch_size"] == kernel.evaluate("config['bs']")
    assert "%accel fix" not in kernel.run("%accel fit").text
