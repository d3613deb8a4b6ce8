"""Code above the plug-ins asks for abilities, and knows no vendor's or framework's name."""

import ast
import pickle
import re
from pathlib import Path

import pytest

from accel_magic.devices import Vendor, numbering, vendors
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import HOST, Card, DeviceStatus, Driver
from accel_magic.monitor import status

PACKAGE = Path(__file__).parents[2] / "accel_magic"
VENDORS = ["nvidia", "nvml", "cuda", "amd", "rocm", "hip", "tpu", "apple", "mps"]
FRAMEWORKS = ["torch", "pytorch", "tensorflow", "keras", "jax", "xla", "cupy", "mlx"]


def words_in(path):
    """Those of its names and strings. Comments and docstrings may give examples."""
    tree = ast.parse(path.read_text())
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in (node for node in ast.walk(tree) if id(node) not in docstrings):
        for text in (value for _, value in ast.iter_fields(node) if isinstance(value, str)):
            yield from map(str.lower, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text))
            yield from re.findall(r"[a-z]+", text.lower())


@pytest.fixture(scope="module")
def words():
    paths = (
        path for part in ("monitor", "watcher", "shell") for path in (PACKAGE / part).rglob("*.py")
    )
    return {str(path.relative_to(PACKAGE)): set(words_in(path)) for path in paths}


@pytest.mark.parametrize("name", VENDORS + FRAMEWORKS)
def test_no_name_of_a_plug_in_is_known_above_it(words, name):
    assert [path for path, found in words.items() if found & {name, f"{name}s"}] == []


def test_a_new_vendor_is_one_entry_and_a_broken_one_harms_no_other(monkeypatch):
    class Working(Vendor):
        name, title, kind = "intel", "Intel", "xpu"

        def discover(self, pid):
            return Driver((Card("arc-1", "Arc", 0),), state="running"), []

    class Broken(Vendor):
        name, title, kind = "other", "Other", "gpu"

        def discover(self, pid):
            raise OSError("no library")

    for module in (vendors, numbering, status):
        monkeypatch.setattr(module, "VENDORS", (Broken(), Working()))
    drivers = {}
    vendors.discover(1, lambda vendor, driver, sources: drivers.update({vendor.name: driver}))
    found = status.assemble([DeviceStatus(HOST, "RAM")], drivers, [], numbering.Numbering(), [])
    assert [device.id for device in found.devices] == ["host", "xpu0"]
    assert "no library" in found.driver.problem


@pytest.mark.parametrize(
    ("device", "text"),
    [
        (HOST, "host"),
        (DeviceId("gpu", 0), "gpu0"),
        (DeviceId("tpu", 3, "node7"), "tpu3@node7"),
        (DeviceId("gpu", None, "node7", "GPU-0a1b"), "GPU-0a1b@node7"),
    ],
)
def test_an_id_keeps_its_parts_between_processes(device, text):
    copy = pickle.loads(pickle.dumps(device))
    assert (copy, vars(copy)) == (text, vars(device))
