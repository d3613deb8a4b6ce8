"""AMD's and Apple's GPUs in a real kernel, beneath which lie a stand-in sysfs and `ioreg`."""

import os

import pytest

from tests.support.amd import GIB, SCREEN_ONLY, AmdCards
from tests.support.apple import Ioreg
from tests.support.widgets import Watch

pytestmark = pytest.mark.heavy


def test_an_amd_card_in_status_footer_history_and_live_view(start_kernel, sysfs):
    AmdCards(sysfs.root.parent).install({"name": "Hidden"}, {})
    kernel = start_kernel(**sysfs.environment, HIP_VISIBLE_DEVICES="1").load()
    kernel.run("import time\nfrom tests.support.amd import *\ncards = AmdCards()")
    assert [card["name"] for card in kernel.status()["hidden"]] == ["Hidden"]
    code = "cards.hold(6 * GIB, 1, 80); time.sleep(1); cards.hold(2 * GIB, 1, 80); time.sleep(0.5)"
    (footer,) = kernel.run(code).footers
    assert "gpu0 peak ~6.00 GiB, kept +2.00 GiB, util 80%" in footer
    usage = next(row for row in kernel.history() if row["source"] == code)["devices"]["gpu0"]
    assert (usage["peak_bytes"], usage["scope"]) == (6 * GIB, "kernel")
    shown = kernel.run("%accel").text
    for part in ("gpu0  Radeon RX 7900 XTX", "this kernel 2.00 GiB", "52 C", "31 W of 303 W"):
        assert part in shown
    assert "NVIDIA" not in shown and "Hidden from ROCm" in shown
    assert "Radeon RX 7900 XTX" in str(Watch(kernel).during("time.sleep(1.5)"))
    (found,) = kernel.execute(
        "raise AssertionError('Torch not compiled with CUDA enabled')"
    ).diagnoses
    assert "ROCm build" in found["fixes"][0]


def test_a_gpu_that_only_drives_the_screen_needs_no_build(start_kernel, sysfs):
    AmdCards(sysfs.root.parent).install(SCREEN_ONLY)
    kernel = start_kernel(**sysfs.environment).load()
    assert kernel.devices()["gpu0"]["unified_memory"]
    assert "cpu-only-build" not in kernel.run("%accel doctor").text


def test_an_apple_gpu_is_shown_and_the_desktops_memory_is_no_cells(start_kernel, tmp_path):
    ioreg = Ioreg(tmp_path / "bin").set(5 * GIB, 64)
    kernel = start_kernel(PATH=f"{ioreg.folder}:{os.environ['PATH']}").load()
    shown = kernel.run("%accel").text
    assert "mps0  Apple M3 Pro GPU, which shares host RAM" in shown
    assert "5.00 GiB used" in shown and "utilization 64%" in shown
    ioreg.set(7 * GIB, 12)
    (footer,) = kernel.run("import time; time.sleep(3)").footers
    assert "mps0" not in footer
