"""Advice suits the vendor of the machine's GPU."""

import re

import pytest

from accel_magic.devices.amd import Amd
from accel_magic.devices.apple import Apple
from accel_magic.diagnose.engine import RULES, diagnose
from accel_magic.diagnose.findings import word
from accel_magic.diagnose.setup.checks import check
from accel_magic.diagnose.speed import verdict
from accel_magic.model.device_id import DeviceId
from accel_magic.model.diagnosis import Evidence, Failure
from accel_magic.model.readings import HOST, Build, Card, DeviceStatus, Driver, Status
from accel_magic.model.setup import Installed, Setup
from accel_magic.model.speed import DevicePace, Pace, StackSample

RADEON = Card("GPU-1", "Radeon RX 7900 XTX", 0, architecture="gfx1100")
BUILT_IN = Card("renderD129", "AMD gfx1036", 1, architecture="gfx1036", supported=False)
T4 = Driver((Card("GPU-2", "Tesla T4", 0),), "550.54", "12.4", state="running")
ROCM = Installed("torch", "2.9.0", True, rocm=True)
CUDA = Installed("torch", "2.9.0", True, "12.8")
CPU = Installed("torch", "2.9.0", False)


def amd(*cards):
    return Amd().driver(Driver(cards, state="running" if cards else "absent"))


def machine(build, driver, *others):
    return Setup(
        driver=driver,
        drivers=(driver, *others),
        visible=driver.cards,
        installed={"torch": build},
        imported=("torch",),
    )


def explain(text, setup):
    return diagnose([Evidence(Failure(text, origin="exception"), setup=setup)])[0]


@pytest.mark.parametrize(
    ("setup", "says", "fix"),
    [
        (machine(CUDA, amd(RADEON)), "a CUDA build, so it cannot use the Radeon", "ROCm build"),
        (machine(CPU, amd(RADEON)), "a CPU-only build, so it cannot use the Radeon", "ROCm build"),
        (machine(ROCM, T4, amd(BUILT_IN)), "a ROCm build, so it cannot use the Tesla", "whl/cu"),
        (machine(ROCM, amd()._replace(state="refused")), "may not use the AMD GPU", "/dev/kfd"),
    ],
)
def test_the_doctor_tells_what_keeps_a_build_from_the_card(setup, says, fix):
    (found,) = map(word, check(setup))
    assert says in found.title and fix in found.fixes[0]


@pytest.mark.parametrize("setup", [machine(ROCM, amd(RADEON)), machine(ROCM, T4, amd(RADEON))])
def test_a_build_that_has_its_card_is_healthy(setup):
    assert check(setup) == []


def test_the_variable_that_hides_the_cards_is_named():
    setup = machine(ROCM, amd(RADEON))._replace(visible=(), environment={"HIP_VISIBLE_DEVICES": ""})
    found = explain("RuntimeError: No HIP GPUs are available", setup)
    assert 'os.environ["HIP_VISIBLE_DEVICES"] = "0"' in found.fixes[0]


def test_a_cuda_build_that_finds_no_driver_is_told_of_rocm():
    message = "RuntimeError: Found no NVIDIA driver on your system."
    found = explain(message, machine(CUDA, amd(RADEON)))
    assert "torch 2.9.0 is a CUDA build." in found.findings and "ROCm build" in found.fixes[0]


def test_a_processors_own_gpu_is_to_be_hidden():
    setup = machine(ROCM, amd(BUILT_IN, RADEON))
    found = explain("RuntimeError: HIP error: invalid device function", setup)
    assert 'os.environ["HIP_VISIBLE_DEVICES"] = "1"' in found.fixes[0]


@pytest.mark.parametrize("setup", [machine(ROCM, amd(RADEON)), machine(ROCM, amd())])
def test_no_fix_on_a_rocm_machine_is_nvidias(setup):
    # These two come only from NVIDIA's own container tools and MPS server.
    theirs = re.compile(r"nvidia-container-cli|MPS (server|client)")
    wrong = re.compile(r"(?i:nvidia)|CUDA (\d|build|toolkit|version)|CUDA_HOME|\[cuda|whl/cu")
    # These judge an exception by more than its message.
    rules = (r for r in RULES.values() if r.code not in ("worker-start-failed", "not-finite"))
    examples = (s.example for r in rules for s in r.signs if not theirs.search(s.anchor))
    fixes = {fix for example in examples for fix in explain(example, setup).fixes}
    assert set(filter(wrong.search, fixes)) == set()


MAC = machine(CPU, Driver(state="absent"), Apple().driver(Driver((Card("mps0", "M3 GPU", 0),))))


def test_a_mac_that_asks_for_cuda_is_told_of_its_own_gpu():
    found = explain("AssertionError: Torch not compiled with CUDA enabled", MAC)
    assert '"mps"' in found.fixes[0]


def unused(kind, build, setup, **pace):
    device = DeviceStatus(DeviceId(kind, 0), "card", uuid=RADEON.uuid)
    status = Status((DeviceStatus(HOST, "RAM"), device), (), setup.driver, (build,), ())
    idle = DevicePace(device.id, "card", 0, False, False)._replace(**pace)
    samples = [StackSample("compute", build.name)] * 9
    return verdict(Pace(60, "", samples, 1, [idle]), (), lambda: (status, setup))


def test_an_unused_gpu_gets_its_own_vendors_fix():
    found = unused("gpu", Build("torch", "2.9", True, "CUDA 12.8"), machine(CUDA, amd(RADEON)))
    assert "ROCm build" in found.fixes[0]
    assert '.to("mps")' in unused("mps", Build("torch", "2.9", True, "MPS"), MAC).fixes[0]
    assert unused("mps", Build("jax", "0.7", False), MAC) is None


def test_a_tpu_without_figures_is_not_idle():
    build = Build("torch", "2.9", False)
    assert unused("tpu", build, Setup(), utilization_pct=None).code == "device-unused"
    assert unused("tpu", build, Setup(), utilization_pct=None, memory_known=False) is None


def test_a_card_that_runs_a_relatives_code_is_told_how_once():
    small = Card("GPU-3", "Radeon RX 6600", 0, supported=False, runs_as="10.3.0")
    setup = machine(CPU, amd(small))
    (found,) = map(word, check(setup))
    assert "ROCm build" in found.fixes[0] and '"10.3.0"' in found.fixes[1]
    told = machine(ROCM, amd(small))._replace(environment={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"})
    found = explain("RuntimeError: HIP error: invalid device function", told)
    assert found.code == "unsupported-architecture" and "HSA_" not in " ".join(found.fixes)
