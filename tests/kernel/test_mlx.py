"""MLX's build for the CPU, whose allocator has the same counters as Metal's."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.cards import MIB

pytestmark = pytest.mark.one_stack

MLX = Path(sys.prefix, "mlx")


@pytest.fixture
def kernel(kernel):
    assert MLX.is_dir(), "MLX is not installed: run `make setup`"
    kernel.run(f"import sys; sys.path.append({str(MLX)!r}); import mlx.core as mx, mlx.nn as nn")
    return kernel


def test_its_arrays_are_named_and_never_evaluated(kernel):
    kernel.run("""
x = mx.ones((4, 2**20)) + 1; model = nn.Linear(1024, 2048); mx.eval(x, model.parameters())
lazy = mx.ones(2**28) + 1; before = mx.get_active_memory()
""")
    rows = kernel.who()
    sizes = {name: round(row["bytes"] / MIB) for name, row in rows.items() if name != "unaccounted"}
    assert sizes == {"x": 16, "model": 8}
    assert (rows["x"]["shape"], rows["x"]["dtype"]) == ([4, 2**20], "float32")
    assert "sized by their shapes" in kernel.run("%accel who").text
    assert kernel.evaluate("mx.get_active_memory() == before")
    (build,) = kernel.status()["frameworks"]
    assert (build["name"], build["gpu_build"], list(kernel.devices())) == ("mlx", False, ["host"])


def test_its_counters_are_read_only_once_an_array_exists(kernel):
    kernel.run("""
readings, read = [], mx.get_active_memory
mx.get_active_memory = lambda: readings.append(1) or read()
mx.metal.is_available = lambda: True
""")
    kernel.run("%accel who\n%accel free")
    assert (list(kernel.devices()), kernel.evaluate("readings")) == (["host"], [])
    assert kernel.status()["frameworks"][0]["accelerator"] == "Metal"

    grown = kernel.measure("model = nn.Linear(4096, 4096, False); mx.eval(model.parameters())")
    allocator = grown["mps0"]["allocator"]
    assert (allocator["framework"], round(allocator["allocated_bytes"] / MIB)) == ("mlx", 64)
    largest = json.loads(kernel.run("%accel who --json").stdout)[0]
    assert (largest["name"], largest["device"]) == ("model", "mps0")
    kernel.run("%accel free model")
    assert kernel.evaluate("mx.get_active_memory() + mx.get_cache_memory()") < MIB
