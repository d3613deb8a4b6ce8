import math
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from accel_magic.devices.tpu import chips, metrics, owners
from accel_magic.devices.tpu import runtime as tpu
from accel_magic.model.readings import Card, Sample
from accel_magic.model.units import GIB
from accel_magic.probes.machine import accelerators_on_bus
from accel_magic.watcher.track import Timed, Track
from tests.support.sysfs import Sysfs
from tests.support.tpu import MetricsServer, add_chips

pytest.importorskip("grpc")
pytest.importorskip("google.protobuf")

PORTS = "TPU_RUNTIME_METRICS_PORTS"
KERNEL, STRANGER = os.getpid(), os.getppid()


class Machine:
    """A stand-in /sys, /proc and clock."""

    def __init__(self, root):
        self.sysfs = Sysfs(root / "sys", library="")
        self.bus = root / "sys/bus/pci/devices"
        self.proc = root / "proc"
        self.now = 0.0

    def discover(self, count=1, generation="v5e"):
        add_chips(self.sysfs, count, generation)
        return tpu.discover(KERNEL, str(self.bus), str(self.proc))

    def hold(self, pid, node):
        folder = self.proc / f"{pid}/fd"
        folder.mkdir(parents=True, exist_ok=True)
        link = folder / str(len(os.listdir(folder)))
        link.symlink_to(node)
        return link


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """For every test, so that none can reach the default port."""
    monkeypatch.setattr(metrics, "_TIMEOUT_S", 20)  # a loaded machine must not look hung
    with MetricsServer() as server:
        monkeypatch.setenv(PORTS, server.environment[PORTS])
        server.set(used=[3 * GIB], total=[15 * GIB], duty=[42.5])
        yield server


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    for module in (tpu, owners):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: machine.now))
    return machine


@pytest.mark.parametrize(
    ("generation", "hbm_gib", "nodes"),
    [
        ("v2", 8, ("/dev/accel1", "/dev/accel1")),
        ("v3", 16, ("/dev/accel1", "/dev/accel1")),
        ("v4", 32, ("/dev/accel1",)),
        ("v5e", 16, ("/dev/vfio/1",)),
        ("v5p", 95, ("/dev/vfio/1",)),
        ("v6e", 32, ("/dev/vfio/1",)),
        ("7x", 96, ("/dev/vfio/2", "/dev/vfio/3")),
    ],
)
def test_each_generation(machine, generation, hbm_gib, nodes):
    devices = machine.discover(2, generation)
    name = f"TPU {generation}"
    assert chips.find_chips(str(machine.bus))[1] == chips.Chip(name, hbm_gib * GIB, nodes)
    assert [device.card for device in devices] == [
        Card(f"tpu{index}", name, index // len(nodes)) for index in range(2 * len(nodes))
    ]
    assert accelerators_on_bus(str(machine.bus)) == {"google": 2}


@pytest.mark.parametrize("generation", ["8i", "8t", "unnamed"])
def test_a_chip_whose_size_only_the_runtime_knows(machine, generation):
    (device,) = machine.discover(1, generation)
    assert device.card.name.startswith("TPU") and device.describe().total_bytes == 15 * GIB


def test_other_devices_are_no_chips(machine):
    for slot, (vendor, device) in enumerate([("0x1ae0", "0x0042"), ("0x8086", "0x0063")]):
        machine.sysfs.write(f"bus/pci/devices/{slot}/vendor", vendor)
        machine.sysfs.write(f"bus/pci/devices/{slot}/device", device)
    assert machine.discover(0) == []


def test_nodes_are_named_and_ordered_by_iommu_group(machine):
    add_chips(machine.sysfs, 2)
    for folder, group in zip(sorted(machine.bus.iterdir()), (10, 9), strict=True):
        (folder / "iommu_group").symlink_to(f"../../kernel/iommu_groups/{group}")
    nodes = [chip.nodes for chip in chips.find_chips(str(machine.bus))]
    assert nodes == [("/dev/vfio/9",), ("/dev/vfio/10",)]


def test_finding_chips_imports_nothing_heavy(machine):
    add_chips(machine.sysfs, 1)
    code = f"""
import sys
from accel_magic.devices.tpu import chips, runtime as tpu
assert tpu.discover(1, {str(machine.proc)!r}) == [] and chips.find_chips({str(machine.bus)!r})
assert not {{"grpc", "google.protobuf"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_runtime_that_starts_and_ends(machine, server):
    server.stop()
    (device,) = machine.discover()
    for _ in range(5):  # enough for gRPC to back off
        machine.now += 1
        assert device.sample(True) == Sample(kernel_bytes=0, total_bytes=16 * GIB)
    status = device.describe()
    assert status.state == "attached"
    assert status.unknown.keys() == {"used_bytes", "utilization_pct"}

    link = machine.hold(KERNEL, "/dev/vfio/0")
    machine.now += 1
    assert device.sample(True) == Sample(total_bytes=16 * GIB)
    assert "still starting" in device.describe().unknown["kernel_bytes"]

    server.start()
    machine.now += 1
    assert device.sample(True) == Sample(3 * GIB, 3 * GIB, 42.5, total_bytes=15 * GIB)
    status = device.describe()
    assert (status.id, status.name, status.state) == ("tpu0", "TPU v5e", "started")
    assert not status.unknown and not status.processes

    server.stop()
    link.unlink()
    machine.now += 1
    assert device.describe().state == "attached"


def test_a_child_of_the_kernel_is_found_as_its_runtime_starts(machine, server):
    server.stop()
    (device,) = machine.discover()
    device.sample(True)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        machine.hold(child.pid, "/dev/vfio/0")
        server.start()
        machine.now += 1
        assert device.sample(True).kernel_bytes == 3 * GIB


def test_each_chip_has_its_own_owner(machine, server):
    server.set(used=[GIB, 2 * GIB])
    machine.hold(KERNEL, "/dev/vfio/vfio")
    machine.hold(KERNEL, "/dev/vfio/0")
    machine.hold(STRANGER, "/dev/vfio/1")
    machine.hold(STRANGER, "/dev/vfio/22")
    ours, theirs, free = (device.describe() for device in machine.discover(3))
    assert (ours.state, ours.kernel_bytes) == ("started", GIB)
    assert (theirs.state, theirs.used_bytes, theirs.kernel_bytes) == ("owned", 2 * GIB, 0)
    assert [process[:2] for process in theirs.processes] == [(STRANGER, 2 * GIB)]
    assert theirs.processes[0].command
    assert (free.state, free.used_bytes, free.kernel_bytes) == ("attached", None, 0)


def test_an_owner_that_may_not_be_seen(machine, monkeypatch):
    def listdir(folder, real=os.listdir):
        if str(folder).endswith(f"/{STRANGER}/fd"):
            raise PermissionError
        return real(folder)

    machine.hold(STRANGER, "/dev/vfio/0")
    monkeypatch.setattr(os, "listdir", listdir)
    status = machine.discover()[0].describe()
    assert (status.state, status.used_bytes, status.kernel_bytes) == ("started", 3 * GIB, None)
    assert "cannot be seen" in status.unknown["kernel_bytes"]


def test_all_processes_are_searched_seldom_or_on_request(machine):
    first, second = machine.discover(2)
    first.sample(True)
    machine.hold(STRANGER, "/dev/vfio/0")
    machine.now += 5
    assert first.sample(True).kernel_bytes is None
    machine.now += 11
    assert first.sample(True).kernel_bytes == 0
    machine.hold(STRANGER, "/dev/vfio/1")
    assert second.describe().state == "owned"


@pytest.mark.parametrize(("busy", "fetches"), [(True, 12), (False, 4)])
def test_devices_share_their_fetches(machine, server, busy, fetches):
    devices = machine.discover(8)
    with ThreadPoolExecutor(8) as threads:
        for _ in range(24):
            machine.now += 0.5
            list(threads.map(lambda device: device.sample(busy), devices))
    assert server.requests.count("used") == fetches


@pytest.mark.parametrize(
    ("generation", "duty", "expected"),
    [("v3", [0, 20], [0, 0, 20, 20]), ("7x", [0, 20, 30, 40], [0, 20, 30, 40])],
)
def test_duty_cycles_of_chips_with_two_devices(machine, server, generation, duty, expected):
    server.set(used=[0, 1, 2, 3], duty=duty)
    samples = [device.sample(True) for device in machine.discover(2, generation)]
    assert [sample.used_bytes for sample in samples] == [0, 1, 2, 3]
    assert [sample.utilization_pct for sample in samples] == expected


def test_ids_that_do_not_start_at_zero(machine, server):
    server.set(used={12: 2, 8: 1})
    assert [device.sample(True).used_bytes for device in machine.discover(2)] == [1, 2]


def test_several_ports(machine, server, monkeypatch):
    with MetricsServer() as second, MetricsServer(started=False) as closed:
        second.set(used={1: GIB})
        monkeypatch.setenv(PORTS, f"{closed.port}, {server.port},{second.port},")
        assert [device.sample(True).used_bytes for device in machine.discover(2)] == [3 * GIB, GIB]


@pytest.mark.parametrize("ports", ["many", "0,70000,-1", "9" * 5000])
def test_a_variable_that_names_no_port(machine, monkeypatch, server, ports):
    monkeypatch.setattr(metrics, "_DEFAULT_PORT", str(server.port))
    monkeypatch.setenv(PORTS, ports)
    assert PORTS in machine.discover()[0].describe().unknown["used_bytes"]
    assert not server.requests


def test_proxies_are_not_used(machine, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.delenv("no_proxy", raising=False)
        assert machine.discover()[0].sample(True).used_bytes == 3 * GIB


@pytest.mark.parametrize(
    ("figures", "field", "reason"),
    [
        ({"used": [-1]}, "used_bytes", "impossible"),
        ({"used": [16 * GIB]}, "used_bytes", "impossible"),
        ({"used": b"\x0a\x7f"}, "used_bytes", "could not be read"),
        ({"used": []}, "used_bytes", "does not report"),
        ({"duty": [100.5]}, "utilization_pct", "impossible"),
        ({"duty": [math.nan]}, "utilization_pct", "impossible"),
        ({"duty": None}, "utilization_pct", "does not report"),
    ],
)
def test_a_bad_figure_costs_only_itself(machine, server, figures, field, reason):
    server.set(**figures)
    status = machine.discover()[0].describe()
    assert getattr(status, field) is None and reason in status.unknown[field]
    assert status.unknown.keys() == {field, "kernel_bytes"}
    assert (status.state, status.total_bytes) == ("started", 15 * GIB)


@pytest.mark.parametrize("total", [0, -1, 2**62])
def test_an_impossible_total_gives_way_to_the_table(machine, server, total):
    server.set(total=[total])
    assert machine.discover()[0].sample(True).total_bytes == 16 * GIB


def test_a_runtime_that_hangs(machine, server, monkeypatch):
    (device,) = machine.discover()
    server.hang()
    with monkeypatch.context() as patch:
        patch.setattr(metrics, "_TIMEOUT_S", 0.1)
        problem = "the TPU runtime stopped answering"
        assert device.sample(True) == Sample(problem=problem, total_bytes=16 * GIB)
    server.resume()
    machine.now += 1
    assert device.sample(True).used_bytes == 3 * GIB


@pytest.mark.parametrize("module", ["grpc", "google.protobuf"])
def test_without_the_extra(machine, monkeypatch, module):
    metrics._message_classes.cache_clear()
    monkeypatch.setitem(sys.modules, module, None)
    (device,) = machine.discover()
    assert device.sample(True) == Sample(total_bytes=16 * GIB)
    assert "accel-magic[tpu]" in device.describe().unknown["used_bytes"]
    machine.hold(KERNEL, "/dev/vfio/0")
    machine.now += 1
    assert "accel-magic[tpu]" in device.sample(True).problem
    assert device.describe().state == "started"


def test_a_cell_shorter_than_the_metrics_lag_has_no_duty_cycle():
    spans = []
    track = Track(tpu.TpuDevice.utilization_lag_s, lambda ended: spans.extend(ended.values()))
    now = time.monotonic()
    track.begin(0, now)
    track.end(0, now + 2)
    track.add(Timed(now + 2.1, now + 2.1, Sample(utilization_pct=90)))
    assert [span.utilization_pct for span in spans] == [None]
