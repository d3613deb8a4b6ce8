import pytest

from tests.support.cards import GIB, MIB
from tests.support.releases import needs

pytestmark = pytest.mark.heavy

START = "import torch\nfrom tests.support.torch_cuda import Backend\n"


def test_builds_are_read_without_starting_a_runtime(kernel):
    assert kernel.status()["frameworks"] == []
    kernel.run("import torch, tensorflow as tf, jax; from tensorflow.python.eager import context")
    builds = {build["name"]: build for build in kernel.status()["frameworks"]}
    assert builds["torch"]["version"] == kernel.evaluate("torch.__version__")
    assert builds["torch"]["gpu_build"] == kernel.evaluate("torch.backends.cuda.is_built()")
    assert builds["tensorflow"]["gpu_build"] == kernel.evaluate("tf.test.is_built_with_cuda()")
    assert builds["jax"]["gpu_build"] is False
    kernel.run("%accel who\n%accel free\nimport time; time.sleep(1)")
    kernel.run("%%accel\ntime.sleep(0.3)")
    assert not kernel.evaluate("context._context and context._context._initialized")
    assert not kernel.evaluate("torch.cuda.is_initialized()")
    assert not kernel.evaluate("jax._src.xla_bridge.backends_are_initialized()")
    kernel.run("tf.config.threading.set_inter_op_parallelism_threads(1)")  # fails once started
    kernel.run("torch.version.cuda = '12.8'")
    assert "(GPU build, CUDA 12.8)" in kernel.run("%accel status").text


def test_a_mocked_or_half_imported_framework_is_harmless(kernel):
    kernel.run("""
import sys, types, unittest.mock
sys.modules['torch'] = sys.modules['torch.cuda'] = unittest.mock.MagicMock()
sys.modules['jax'], sys.modules['cupy'] = types.ModuleType('jax'), None
""")
    assert "torch (build unknown), jax (build unknown)" in kernel.run("%accel status").text


def test_the_allocator_stands_beside_the_driver_on_the_card_with_its_uuid(with_cards):
    kernel = with_cards({"name": "Slow"}, {"name": "Fast"})
    assert kernel.measure(START)["gpu0"]["allocator"] is None
    cell = kernel.run("""
cuda = Backend(uuid(1), uuid(0))
cuda.allocate(3 * GIB); cuda.allocate(-2 * GIB); cards.hold(3 * GIB + 400 * MIB, index=1)
""")
    assert "gpu0 peak ~3.39 GiB, kept +3.39 GiB" in cell.footers[0]
    assert "torch peak 3.00 GiB allocated / 3.00 GiB reserved" in cell.footers[0]
    allocator = kernel.history()[-1]["devices"]["gpu0"]["allocator"]
    assert (allocator["allocated_bytes"], allocator["reserved_bytes"]) == (GIB, 3 * GIB)
    assert (allocator["allocated_peak_bytes"], allocator["allocated_peak_exact"]) == (3 * GIB, True)
    assert len(kernel.run("cuda.allocate(100 * MIB)").footers) == 1  # unseen by the driver
    below = kernel.run("cuda.allocate(GIB); time.sleep(0.5); cuda.allocate(-GIB)")
    assert "torch peak 2.10 GiB allocated" in below.footers[0]

    kernel.run("os.environ['CUDA_VISIBLE_DEVICES'] = ''")
    gpu = kernel.devices()["gpu0"]
    assert (gpu["name"], gpu["allocator"]["allocated_bytes"]) == ("Fast", GIB + 100 * MIB)
    assert "changed after CUDA started" in kernel.run("%accel status").text
    assert "torch allocated" in kernel.run("%accel history").text


@pytest.mark.parametrize(
    ("backend", "device"),
    [("cuda", "gpu0"), pytest.param("xpu", "xpu0", marks=needs("torch", "2.5"))],
)
def test_a_gpu_without_nvml_has_pytorchs_figures(kernel, backend, device):
    kernel.run(START + f"backend = Backend(None, name='{backend}')")
    usage = kernel.measure("backend.allocate(2**30)")[device]
    assert (usage["peak_bytes"], usage["peak_exact"], usage["scope"]) == (GIB, True, "kernel")
    status = kernel.status()
    assert (status["devices"][1]["kernel_bytes"], status["notes"]) == (GIB, [])


def test_mps_is_read_only_once_a_tensor_is_on_it(kernel):
    kernel.run("""
import torch, torch.mps
readings = []
torch._C._has_mps = True
torch.mps.current_allocated_memory = lambda: readings.append(1) or 2**29
torch.mps.driver_allocated_memory = torch.mps.recommended_max_memory = lambda: 2**30
model = torch.nn.Sequential(torch.nn.Linear(2, 2))
""")
    assert (list(kernel.devices()), kernel.evaluate("readings")) == (["host"], [])
    allocator = kernel.measure("torch.nn.Parameter.is_mps = True")["mps0"]["allocator"]
    assert (allocator["allocated_bytes"], allocator["reserved_bytes"]) == (GIB // 2, GIB)


def test_pytorchs_host_error_gets_the_arithmetic(kernel):
    cell = kernel.execute(
        "import torch\nn = 2**24\nx = torch.zeros(\n  (n, n, 3),\n  dtype=torch.half)"
    )
    assert "16,777,216 x 16,777,216 x 3 x 2 bytes = 1.50 PiB" in cell.words
    assert cell.diagnoses[0]["facts"]["requested_bytes"] == 2**48 * 6


def test_an_error_in_a_loader_worker(kernel):
    cell = kernel.execute("""
import torch
next(iter(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: torch.empty(2**55))))
""")
    assert [diagnosis["code"] for diagnosis in cell.diagnoses] == ["host-oom"]


def test_a_pool_is_told_from_what_is_in_use(with_cards):
    kernel = with_cards({})
    kernel.run("from tests.support.jax_gpu import start_backend; cards.hold(12 * GIB)")
    kernel.run(
        "stats = start_backend(bytes_in_use=GIB, peak_bytes_in_use=GIB, pool_bytes=11 * GIB)"
    )
    cell = kernel.run("stats.update(bytes_in_use=2 * GIB, peak_bytes_in_use=5 * GIB)")
    assert "jax peak 5.00 GiB allocated / ~11.0 GiB reserved" in cell.footers[0]
    assert kernel.history()[-1]["devices"]["gpu0"]["allocator"]["allocated_delta_bytes"] == GIB
