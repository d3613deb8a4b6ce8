"""Whatever a framework's release, a figure is right, or a line says that it cannot be seen.

`make test-old` runs these on old releases. Some also take away what an old one lacks.
"""

import pytest

from tests.support.cards import MIB
from tests.support.fits import check_largest, fit, runs
from tests.support.peaks import by_line, mib, profile
from tests.support.releases import has
from tests.support.shortages import QUIET, cap

pytestmark = pytest.mark.heavy

ALL_CLEAR = "No trouble was found"


def compile_seconds(kernel):
    return kernel.history()[-1]["split"]["compile_seconds"]


def test_pytorch(start_kernel, subtests):
    kernel = start_kernel(**QUIET).load()
    kernel.run("import numpy as np, torch; torch.set_num_threads(1)")
    with subtests.test("tensors"):
        kernel.run("""
source = np.ones(2**20); borrowed = torch.from_numpy(source[5:])
tensor = torch.ones(2**20); lent = tensor[1:].numpy(); model = torch.nn.Linear(1024, 512)
""")
        rows = kernel.who()
        sizes = {name: round(row["bytes"] / MIB) for name, row in list(rows.items())[:-1]}
        assert sizes == {"source": 8, "tensor": 4, "model": 2}
        assert (rows["source"]["aliases"], rows["tensor"]["aliases"]) == (["borrowed"], ["lent"])
    with subtests.test("graphs"):
        kernel.run("losses = [model(torch.ones(1024, 1024)).sum() for _ in range(4)]")
        size, text = kernel.who()["losses"]["bytes"], kernel.run("%accel who").text
        unseen = "does not show what autograd graphs keep" in text and "(not counted)" in text
        assert (size >= 16 * MIB) != unseen
    with subtests.test("a peak"):
        cell, row = profile(kernel, "a = torch.ones(2**24)\nb = torch.ones(2**23)\ndel a, b")
        assert by_line(row) == {2: mib(64), 3: mib(32)}
        assert ("too old to follow its tensors" in cell.text) != has("torch", "2.2")
    with subtests.test("compiling"):
        if has("torch", "2.0"):
            cell = kernel.run("%%accel\ntorch.compile(lambda x: x * 2, backend='eager')(tensor);")
            unseen = "keeps no log" in cell.text and ALL_CLEAR not in cell.text
            assert compile_seconds(kernel) is None if unseen else compile_seconds(kernel) > 0
            assert "compile 0%" in kernel.run("%%accel\ntensor + 1;").text
    with subtests.test("a build for ROCm"):
        kernel.run("torch.version.hip = '6.2.41133'")
        (build,) = kernel.status()["frameworks"]
        assert (build["gpu_build"], build["accelerator"]) == (True, "ROCm 6.2.41133")
    with subtests.test("an XPU without counters"):
        kernel.run("""
import sys, types; from tests.support.torch_cuda import Backend
sys.modules["torch.xpu"] = types.SimpleNamespace(is_initialized=lambda: True)
Backend(None).allocate(2**30)
""")
        status = kernel.status()
        assert status["devices"][1]["kernel_bytes"] == 2**30
        assert status["notes"] == [
            "This PyTorch gives no figures for its XPU memory, so that is not shown."
        ]
    with subtests.test("a tensor that cannot be read"):
        kernel.run("torch.Tensor.untyped_storage = None")
        assert "Not every tensor could be read" in kernel.run("%accel who").text


def test_what_fits_in_pytorch(start_kernel):
    kernel = start_kernel(**QUIET).load()
    kernel.run("""
import torch, torch.nn as nn
model = nn.Sequential(nn.Linear(8, 2048), nn.Tanh(), nn.Linear(2048, 3))
optimizer, X = torch.optim.Adam(model.parameters()), torch.ones(512, 200, 8)
def train(size):
    for x in torch.utils.data.DataLoader(X[: 2 * size], batch_size=size):
        optimizer.zero_grad()
        loss = model(x).mean()
        loss.backward()
        optimizer.step()
train(1)""")
    cap(kernel, 200)
    assert "batch size 128" in kernel.execute("train(128)").words
    if has("torch", "2.1"):
        check_largest(kernel, fit(kernel)["options"][0]["largest_batch"])
    else:
        assert "needs PyTorch 2.1" in kernel.run("%accel fit").text


def test_jax(kernel):
    kernel.run("import jax, numpy as np\n@jax.jit\ndef step(x): return x * 2")
    kernel.run("step(np.ones(1))")
    cell = kernel.run("%%accel\nfor n in range(12): step(np.ones(n + 2))")
    assert cell.codes == ["recompiling"] and "JAX has compiled `step` 12 times" in cell.words

    if not has("jax", "0.4.27"):
        kernel.run("spread = jax.jit(lambda x: jax.numpy.sort(x[:, :1] * x.reshape(1, -1))[:, 0])")
        assert not runs(kernel, "X = np.ones((2**21, 8), 'f'); spread(X).block_until_ready()")
        assert "gives no plan of its memory" in kernel.run("%accel fit").text


def test_tensorflow_and_keras(kernel):
    kernel.run("import sys, tensorflow as tf\n@tf.function\ndef add(n): return tf.ones(3) + n")
    kernel.run("add(-1)")
    cell = kernel.run("%%accel\nfor n in range(60): add(n)")
    assert compile_seconds(kernel) > 0 and ALL_CLEAR not in cell.text

    kernel.run("""
for name, module in list(sys.modules.items()):
    if name.startswith("tensorflow.python.eager."):
        vars(module).pop("_graph_building_time_counter", None)
""")
    cell = kernel.run("%%accel\nadd(1);")
    assert "compile n/a" in cell.text and "does not time its tracing" in cell.text
    assert compile_seconds(kernel) is None and ALL_CLEAR not in cell.text

    if has("keras", "3"):
        kernel.run("""
import keras, numpy as np
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter
class Batches(keras.utils.PyDataset):
    def __len__(self): return 3
    def __getitem__(self, index): return np.ones((2, 2), "f4"), np.ones(2, "f4")
PyDatasetAdapter.get_tf_dataset = lambda self: len(self.py_dataset)  # as 3.1 does, among the rest
""")
        assert (
            kernel.run("%%accel\nprint(PyDatasetAdapter(Batches()).get_tf_dataset())").stdout
            == "3\n"
        )
