import pytest

from accel_magic.devices.apple import Apple, registry
from accel_magic.devices.numbering import Numbering
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import HOST, Allocator, Counter, DeviceStatus
from accel_magic.model.units import GIB
from accel_magic.monitor import status
from tests.support.apple import Ioreg


@pytest.fixture
def ioreg(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    return Ioreg(tmp_path).set(5 * GIB, 64)


def test_the_gpu_and_the_frameworks_counters_are_one_device(ioreg):
    driver, (source,) = registry.discover()
    allocators = [
        Allocator(name, DeviceId("mps", 0), "", None, Counter(GIB), Counter(size), 12 * GIB)
        for name, size in (("torch", 2 * GIB), ("mlx", GIB))
    ]
    readings = [DeviceStatus(HOST, "RAM"), source.describe()]
    drivers = {"apple": Apple().driver(driver)}
    _, gpu = status.assemble(readings, drivers, allocators, Numbering(), []).devices
    assert gpu[:7] == ("mps0", "Apple M3 Pro GPU", 12 * GIB, 5 * GIB, 3 * GIB, 64, None)
    assert gpu.unified and set(gpu.unknown) == {"temperature_c", "power_w"}


def test_an_intel_macs_gpu_is_left_out(ioreg):
    ioreg.set(GIB, 5, kind="IntelAccelerator")
    assert registry.discover()[1] == []


@pytest.mark.parametrize("answer", [b"", b"<plist><array><dict>", b"<plist><true/></plist>"])
def test_an_answer_that_cannot_be_read_is_unknown(ioreg, answer):
    (source,) = registry.discover()[1]
    ioreg.answer.write_bytes(answer)
    sample = source.sample(True)
    assert (sample.used_bytes, sample.utilization_pct) == (None, None) and sample.problem


def test_a_flood_of_cells_starts_no_flood_of_processes(ioreg, monkeypatch):
    monkeypatch.setattr(registry, "_CPU_SHARE", 1e-9)
    (source,) = registry.discover()[1]
    samples = [source.sample(False) for _ in range(50)]
    assert ioreg.calls() == 2
    assert (samples[-1].used_bytes, samples[-1].utilization_pct) == (5 * GIB, None)
