import json
import subprocess
import sys

import pytest

from accel_magic.diagnose.setup.checks import check
from accel_magic.diagnose.setup.compatibility import driver_runs, has_code_for
from accel_magic.model.readings import Driver
from accel_magic.model.setup import Installed, Setup
from accel_magic.probes import torch_build
from accel_magic.probes.machine import accelerators_on_bus
from tests.support.amd import AmdCards
from tests.support.cards import MIB, MISMATCH
from tests.support.installs import Site
from tests.support.kernel import ROOT, environment

OURS = ("platformdirs", "psutil", "pynvml")


@pytest.fixture
def site(tmp_path):
    """An environment with our dependencies and no framework."""
    site = Site(tmp_path)
    site.folder.mkdir()
    for name in OURS:
        path = ROOT / __import__(name).__file__
        path = path.parent if path.name == "__init__.py" else path
        (site.folder / path.name).symlink_to(path)
    return site


@pytest.fixture
def doctor(site, cards, nvml_library, tmp_path):
    cards.install({})

    def run(*flags, **variables):
        env = environment(tmp_path, **cards.environment(nvml_library))
        env |= {"PYTHONPATH": f"{ROOT}:{site.folder}", **variables}
        command = [sys.executable, "-S", "-m", "accel_magic", "doctor", *flags]
        return subprocess.run(command, env=env, capture_output=True, text=True, cwd=tmp_path)

    return run


def findings(done):
    # This machine's own /dev/shm may be small.
    found = [d for d in json.loads(done.stdout) if d["code"] != "shared-memory-full"]
    assert done.returncode == any(d["severity"] == "error" for d in found)
    assert done.stderr == ""
    return found


def only(done):
    (diagnosis,) = findings(done)
    return diagnosis


def test_a_healthy_gpu_machine_with_a_newer_minor_version_of_cuda(doctor, site):
    site.torch("12.8")
    site.tensorflow()
    site.cudnn("9.5.1.17")
    assert findings(doctor("--json")) == []
    shown = doctor()
    assert "1 x Tesla T4, driver 550.54.15, torch 2.10.0+x, tensorflow 2.19.0." in shown.stdout
    assert "separate process" in shown.stderr


def test_a_healthy_machine_with_no_gpu(doctor, cards):
    cards.install(fail={"Init": 12})
    assert doctor().stdout == "All clear. Checked: no usable GPU or TPU here.\n"


@pytest.mark.parametrize(
    ("build", "code", "fix"),
    [
        ({"cuda": None}, "cpu-only-build", "torch==2.10.0 --index-url"),
        ({"cuda": "13.0"}, "driver-too-old", "whl/cu126"),
        ({"cuda": "12.8", "loaded": (9, 1, 0)}, "library-version-mismatch", "cudnn-cu12>=9.3,<10"),
        ({"cuda": "12.8", "code": "import os; os.kill(os.getpid(), 9)"}, "process-died", "import"),
        (
            {"cuda": "12.8", "code": "import ctypes; ctypes.CDLL('libcusparse.so.99')"},
            "library-missing",
            "",
        ),
    ],
)
def test_a_pytorch_that_will_not_work(doctor, site, build, code, fix):
    site.torch(**build)
    diagnosis = only(doctor("--json"))
    assert (diagnosis["code"], diagnosis["severity"]) == (code, "error")
    assert fix in diagnosis["fixes"][0]


def test_kaggles_p100(doctor, site, cards):
    cards.install({"name": "Tesla P100-PCIE-16GB"})
    site.torch("12.8", "sm_70 sm_75 sm_80 compute_120")
    diagnosis = only(doctor("--json", KAGGLE_KERNEL_RUN_TYPE="Interactive"))
    assert diagnosis["code"] == "unsupported-architecture"
    assert "T4" in diagnosis["fixes"][0] and "cu126" in diagnosis["fixes"][1]


def test_tensorflows_cudnn(doctor, site):
    site.tensorflow(cudnn="77")
    site.cudnn("9.5.1.17")
    facts = only(doctor("--json"))["facts"]
    assert (facts["loaded_version"], facts["expected_version"]) == ("9.5.1.17", "77")


def test_jax_beside_an_older_cudnn(doctor, site):
    site.jax()
    site.cudnn("9.1.0.70")
    assert (
        only(doctor("--json"))["title"]
        == "JAX 0.7.2 needs cuDNN 9.3, and the one that it would load is 9.1.0.70"
    )


def test_hidden_cards_and_a_driver_that_needs_a_reboot(doctor, cards):
    assert only(doctor("--json", CUDA_VISIBLE_DEVICES=""))["cause"] == "hidden"
    cards.install(fail={"Init": MISMATCH})
    assert only(doctor("--json"))["code"] == "driver-library-mismatch"


def test_two_frameworks_that_both_preallocate(doctor, site):
    site.tensorflow()
    site.jax()
    site.cudnn("9.5.1.17")
    diagnosis = only(doctor("--json"))
    assert (diagnosis["cause"], diagnosis["severity"]) == ("preallocated", "warning")
    assert findings(doctor("--json", XLA_PYTHON_CLIENT_PREALLOCATE="false")) == []
    assert findings(doctor("--json", COLAB_RELEASE_TAG="x")) == []


def test_a_probe_that_hangs_is_given_up(site, monkeypatch):
    site.torch("12.8", code="import time; time.sleep(600)")
    monkeypatch.syspath_prepend(site.folder)
    assert torch_build.probe(timeout_s=0.5).inconclusive


def test_a_tpu_without_its_library(tmp_path):
    for slot, (vendor, device) in enumerate([("0x1ae0", "0x0063"), ("0x1ae0", "0x0042")]):
        (tmp_path / str(slot)).mkdir()
        (tmp_path / f"{slot}/vendor").write_text(f"{vendor}\n")
        (tmp_path / f"{slot}/device").write_text(f"{device}\n")
    assert accelerators_on_bus(str(tmp_path)) == {"google": 1}
    setup = Setup(driver=Driver(state="absent"), on_bus={"google": 1}, packages={"jax": "0.7.2"})
    assert '"jax[tpu]==0.7.2"' in check(setup)[0].fixes[0].text
    assert check(setup._replace(packages={"libtpu": "0.0.17"})) == []


def test_a_small_dev_shm():
    setup = Setup(installed={"torch": Installed("torch", "2", False)}, shm_total_bytes=64 * MIB)
    assert [(d.code, d.severity) for d in check(setup)] == [("shared-memory-full", "warning")]
    assert check(setup._replace(shm_total_bytes=8192 * MIB)) == []


@pytest.mark.parametrize(
    ("architecture", "capability", "runs"),
    [
        ("sm_86", (8, 9), True),
        ("sm_86", (8, 0), False),
        ("sm_100", (10, 3), True),
        ("sm_100", (12, 0), False),
        ("compute_90", (12, 0), True),
        ("compute_90a", (10, 0), False),
        ("sm_120", (12, 1), True),
    ],
)
def test_which_code_runs_on_which_card(architecture, capability, runs):
    assert has_code_for([architecture], capability) == runs


def test_minor_version_compatibility_began_with_cuda_11():
    assert driver_runs("12.2", "12.8") and driver_runs("13.0", "11.8")
    assert not driver_runs("12.9", "13.0") and not driver_runs("10.1", "10.2")


def test_in_a_kernel_it_imports_no_framework(with_cards, site, kernel_environment):
    site.torch("13.0")
    for name in OURS:
        next(site.folder.glob(f"{name}*")).unlink()
    kernel = with_cards({}, PYTHONPATH=f"{site.folder}:{kernel_environment['PYTHONPATH']}")
    cell = kernel.run("%accel doctor")
    assert cell.text.startswith("Checking PyTorch in a separate process")
    assert cell.diagnoses[0]["code"] == "driver-too-old"
    assert json.loads(kernel.run("%accel doctor --json").stdout) == cell.diagnoses
    assert not {"torch", "tensorflow", "jax"} & set(
        kernel.evaluate("list(__import__('sys').modules)")
    )


def test_a_rocm_build_beside_an_nvidia_card(doctor, site):
    site.write("torch/version.py", "__version__ = '2.9.0+rocm6.4'\ncuda = None\nhip = '6.4.43'\n")
    found = only(doctor("--json"))
    assert "is a ROCm build, so it cannot use the Tesla T4" in found["title"]


def test_a_cuda_build_beside_an_amd_card(doctor, site, cards, sysfs):
    cards.install()
    AmdCards(sysfs.root.parent).install({})
    site.torch("12.8")
    found = only(doctor("--json", **sysfs.environment))
    assert "is a CUDA build, so it cannot use the Radeon" in found["title"]
