"""Stand-in cards beneath the real pynvml."""

import getpass
import os

import pytest

from tests.support import cards as c
from tests.support.cards import GIB, MIB
from tests.support.kernel import wait_until

pytestmark = pytest.mark.heavy


def figures(usage):
    return usage["peak_bytes"], usage["delta_bytes"], usage["scope"]


def test_status_shows_this_kernel_beside_others(with_cards):
    kernel = with_cards({"processes": {os.getpid(): 3 * GIB}, "utilization": 73})
    kernel.run("cards.hold(2 * GIB)")
    gpu = kernel.devices()["gpu0"]
    assert (gpu["total_bytes"], gpu["used_bytes"]) == (15 * GIB, 5 * GIB)
    assert (gpu["kernel_bytes"], gpu["utilization_pct"]) == (2 * GIB, 73)
    (other,) = gpu["processes"]
    assert (other["pid"], other["user"]) == (os.getpid(), getpass.getuser())
    shown = kernel.run("%accel")
    assert "[####======....................] 5.00 GiB of 15.0 GiB used" in shown.text
    for part in ("Tesla T4", "73%", "41 C", "27 W of 70 W", "550.54.15", "/dev/shm", "python"):
        assert part in shown.text and part in shown.html


def test_a_cells_peak_kept_and_utilization_are_this_kernels(with_cards):
    kernel = with_cards({"processes": {c.HOST_PID: GIB}})
    code = """
cards.hold(6 * GIB, utilization=80); time.sleep(0.7)
cards.set(processes={HOST_PID: 9 * GIB, os.getpid(): 2 * GIB}); time.sleep(0.8)
"""
    (footer,) = kernel.run(code).footers
    assert "gpu0 peak ~6.00 GiB, kept +2.00 GiB, util 80%" in footer
    short = kernel.measure("cards.hold(GIB); time.sleep(0.05)")["gpu0"]
    assert (*figures(short), short["utilization_pct"]) == (2 * GIB, -GIB, "kernel", None)


def test_a_quick_cell_that_moves_gpu_memory_gets_a_footer(with_cards):
    kernel = with_cards({})
    assert "kept +1.00 GiB" in kernel.run("cards.hold(GIB); time.sleep(0.01)").footers[0]


def test_a_child_process_is_this_kernel(with_cards, tmp_path):
    kernel = with_cards({})
    (tmp_path / "train.py").write_text(
        "import time\nfrom tests.support.cards import *\n"
        "Cards().hold(4 * GIB); time.sleep(0.6); Cards().set(processes={})"
    )
    gpu = kernel.measure("import sys\n!{sys.executable} train.py")["gpu0"]
    assert figures(gpu) == (4 * GIB, 0, "kernel")


@pytest.mark.parametrize(
    "listing",
    [
        "processes={HOST_PID: 3 * GIB}",
        "processes={}",
        "processes={os.getpid(): 0}",
        "processes={os.getpid(): NOT_AVAILABLE}",
        "processes={os.getpid(): GIB, 2**32 - 1: 2**50}",
        "fail={'Processes': NOT_SUPPORTED}",
    ],
)
def test_where_the_kernels_share_is_unknown_the_whole_card_is_shown(with_cards, listing):
    kernel = with_cards({})
    (footer,) = kernel.run(f"cards.set(used=3 * GIB, {listing}); time.sleep(0.05)").footers
    assert "gpu0 (whole card) peak ~3.00 GiB, kept +3.00 GiB" in footer
    gpu = kernel.devices()["gpu0"]
    assert gpu["kernel_bytes"] is None
    assert gpu["unknown"]["kernel_bytes"]
    assert all(process["command"] is None for process in gpu["processes"])


def test_numbers_follow_the_variable_though_it_is_set_after_loading(with_cards):
    kernel = with_cards({"name": "A"}, {"name": "B"}, {"name": "C"})
    kernel.run("cards.hold(GIB, index=2); time.sleep(0.05)")
    assert "provisional" in kernel.run("%accel status").text
    for value in ("2,0", f"{c.uuid(2)[:10]},{c.uuid(0)}"):
        kernel.run(f"os.environ['CUDA_VISIBLE_DEVICES'] = '{value}'")
        status = kernel.status()
        assert [(d["id"], d["name"]) for d in status["devices"][1:]] == [
            ("gpu0", "C"),
            ("gpu1", "A"),
        ]
        assert [device["name"] for device in status["hidden"]] == ["B"]
        (cell,) = [cell for cell in kernel.history() if "cards.hold" in cell["source"]]
        assert {
            name: usage["delta_bytes"] for name, usage in cell["devices"].items() if name != "host"
        } == {"gpu0": GIB, "gpu1": 0}


def test_a_mig_instance(with_cards):
    instance = {"board": 0, "total": 5 * GIB, "fail": {"Utilization": c.NOT_SUPPORTED}}
    kernel = with_cards(
        {"name": "A100", "fail": {"Memory": c.NO_PERMISSION}},
        {**instance, "uuid": "MIG-1111", "name": "A100 MIG first"},
        {**instance, "uuid": "MIG-2222", "name": "A100 MIG second"},
        CUDA_VISIBLE_DEVICES="MIG-2222",
    )
    usage = kernel.measure("cards.hold(GIB, index=2); time.sleep(1.1)")["gpu0"]
    assert (*figures(usage), usage["utilization_pct"]) == (GIB, GIB, "kernel", None)
    gpu = kernel.devices()["gpu0"]
    assert (gpu["name"], gpu["total_bytes"], gpu["temperature_c"]) == (
        "A100 MIG second",
        5 * GIB,
        41,
    )


@pytest.mark.parametrize(
    ("fail", "variables", "reason"),
    [
        ({"Init": c.NOT_LOADED}, {}, "installed but not loaded"),
        ({"Init": c.MISMATCH}, {}, "driver/library version mismatch"),
        ({"Init": 12}, {}, "no NVIDIA driver"),
        ({}, {"CUDA_VISIBLE_DEVICES": ""}, "hidden by CUDA_VISIBLE_DEVICES=''"),
    ],
)
def test_with_no_gpu_status_says_why_and_shows_the_host(with_cards, fail, variables, reason):
    kernel = with_cards({}, fail=fail, **variables)
    shown = kernel.run("%accel status")
    assert reason in shown.text.splitlines()[0]
    assert "Host RAM" in shown.text
    assert list(kernel.devices()) == list(kernel.measure("pass")) == ["host"]


def test_old_drivers_and_unsupported_readings(with_cards):
    fail = {
        "MemoryInfo_v2": c.UNKNOWN_ERROR,
        "Processes_v3": c.NO_FUNCTION,
        "Power": c.NOT_SUPPORTED,
        "Temperature": c.NOT_SUPPORTED,
    }
    kernel = with_cards({"fail": {"*": c.NO_PERMISSION}}, {"fail": fail, "utilization": 4000})
    kernel.run("cards.hold(GIB, index=1)")
    gpu = kernel.devices()["gpu0"]
    assert (gpu["used_bytes"], gpu["kernel_bytes"]) == (GIB + 256 * MIB, GIB)
    assert gpu["power_w"] is gpu["temperature_c"] is gpu["utilization_pct"] is None
    text = kernel.run("%accel status").text
    assert "temperature, power n/a: the driver does not report it" in text
    assert "card 0 cannot be opened: no permission" in text


@pytest.mark.parametrize("card", [{"fail": {"Memory": c.NOT_SUPPORTED}}, {"total": 0}])
def test_unified_memory_is_not_counted_as_a_second_pool(with_cards, card):
    kernel = with_cards(card)
    assert figures(kernel.measure("cards.hold(GIB); time.sleep(0.05)")["gpu0"]) == (
        GIB,
        GIB,
        "kernel",
    )
    gpu = kernel.devices()["gpu0"]
    assert (gpu["unified_memory"], gpu["total_bytes"], gpu["kernel_bytes"]) == (True, None, GIB)
    assert "shares host RAM" in kernel.run("%accel status").text


@pytest.mark.parametrize(("code", "reason"), [(c.LOST, "was lost"), (c.HANG, "stopped answering")])
def test_a_card_that_fails_mid_cell_costs_only_its_own_readings(with_cards, cards, code, reason):
    kernel = with_cards({}, {})
    cell = kernel.run(f"""
cards.hold(GIB); time.sleep(0.4)
cards.set(fail={{'*': {code}}}); cards.hold(2 * GIB, index=1); time.sleep(1.6)
""")
    assert reason in cell.footers[0]
    devices = kernel.history()[-1]["devices"]
    assert figures(devices["gpu0"]) == (GIB, None, "kernel")
    assert figures(devices["gpu1"]) == (2 * GIB, 2 * GIB, "kernel")
    assert reason in kernel.run("%accel status").text
    assert kernel.devices()["gpu0"]["used_bytes"] is None
    assert kernel.measure("time.sleep(0.3)")["gpu0"]["peak_bytes"] is None
    cards.set(fail={})
    assert wait_until(lambda: kernel.devices()["gpu0"]["used_bytes"]) == GIB


def test_eight_busy_cards_still_give_a_short_footer(with_cards):
    kernel = with_cards(*[{}] * 8)
    code = "for i in range(7): cards.hold((i + 1) * GIB, index=i)\ntime.sleep(0.1)"
    (footer,) = kernel.run(code).footers
    assert [part.split()[0] for part in footer.split(" | ")[2:]] == ["gpu5", "gpu6", "5"]
    assert "Not used by these cells: gpu7." in kernel.run("%accel history").text


def test_a_cell_that_is_run_again_says_what_changed(with_cards):
    kernel = with_cards({})

    def footers(code, cell_id=None):
        return "".join(kernel.execute(code, cell_id and {"cellId": cell_id}).footers)

    train = "cards.hold({} * GIB); time.sleep(0.4); cards.hold(GIB); time.sleep(0.2)"
    assert "Since" not in footers(train.format(12))
    assert "gpu0 peak ~6.00 GiB, was ~12.0 GiB" in footers(train.format(6))
    assert "Since" not in footers(train.format(3), "a")
    assert footers("1 / 0", "a") == ""
    assert "gpu0 peak ~1.00 GiB, was ~3.00 GiB" in footers("time.sleep(0.2)", "a")
    assert footers("pass", "a") == ""
