"""Fixes that fit the platform, the driver and the versions at hand."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from accel_magic.diagnose.findings import Advice, Finding, FixKind, has, install, without
from accel_magic.diagnose.needs import on_linux
from accel_magic.diagnose.setup import installs, rocm
from accel_magic.diagnose.setup.compatibility import numbers
from accel_magic.model.setup import Setup

NAMES = {"torch": "PyTorch", "tensorflow": "TensorFlow", "jax": "JAX"}
_ACCELERATOR_MENUS = {
    "kaggle": "Settings > Accelerator",
    "colab": "Runtime > Change runtime type",
}
_FRESH_START = {
    "kaggle": "if you changed packages, Run > Factory reset brings back Kaggle's matching ones",
    "colab": "if you changed packages, Runtime > Disconnect and delete runtime brings back Colab's",
}
# The first and last release of PyTorch on each of its wheel indexes.
_TORCH_RELEASES = {
    "cu118": ((2, 0), (2, 7)),
    "cu126": ((2, 6), (2, 14)),
    "cu128": ((2, 7), (2, 11)),
    "cu130": ((2, 9), (2, 99)),
}
_INSTALLS = (FixKind.INSTALL, FixKind.REINSTALL, FixKind.NEWER_BUILD, FixKind.OLDER_BUILD)


def led_by(finding: Finding, fixes: Iterable[Advice], findings: Iterable[str] = ()) -> Finding:
    """The finding with these fixes first. An install among them replaces the general ones."""
    ours = tuple(fixes)
    general = without(finding.fixes, *_INSTALLS) if has(ours, *_INSTALLS) else finding.fixes
    return replace(finding, findings=(*finding.findings, *findings), fixes=(*ours, *general))


def pip_install(arguments: str) -> Advice:
    return install(f"run `%pip install {arguments}`, and restart the kernel")


def choose_accelerator(setup: Setup, what: str) -> list[Advice]:
    menu = _ACCELERATOR_MENUS.get(setup.platform)
    return [f"choose {what} under {menu}, then run the notebook from the top"] if menu else []


def fresh_start(setup: Setup) -> list[Advice]:
    return [_FRESH_START[setup.platform]] if setup.platform in _FRESH_START else []


def install_gpu_build(setup: Setup, framework: object) -> list[Advice]:
    """A `%pip` line for a build that this driver and card can run, where we know of one."""
    if rocm.in_use(setup):
        return [rocm.install_build(framework), *rocm.override(setup)] if setup.visible else []
    driver = numbers(setup.driver.cuda_version)
    if not driver or not setup.visible:
        return []
    oldest = min((card.capability for card in setup.visible if card.capability), default=(8, 0))
    installed = setup.installed.get(str(framework))
    version = installed.version.partition("+")[0] if installed else ""
    if framework == "torch":
        command = _torch_command(setup, version, driver[0], oldest)
        return [install(f"run `{command}`, and restart the kernel")] if command else []
    if framework == "tensorflow" and driver[0] >= 12:
        return _tensorflow_fix(setup, version)
    if framework == "jax" and driver[0] >= 12:
        return [installs.jax_cuda(version, _removal(setup, "jax-cuda13"))]
    return []


def _tensorflow_fix(setup: Setup, version: str) -> list[Advice]:
    # Before 2.15 it needs a CUDA of the system's. Windows has that way until 2.10, and none after.
    if numbers(version) < ((2, 11) if setup.system == "windows" else (2, 15)):
        return []
    return [installs.tensorflow_cuda(version, _removal(setup, "tensorflow-cpu"))]


def _removal(setup: Setup, prefix: str) -> str:
    names = [name for name in setup.packages if name.startswith(prefix)]
    return f"%pip uninstall -y {' '.join(names)}`, then `" if names else ""


def install_library(setup: Setup, library: str, version: object) -> list[Advice]:
    """A `%pip` line for NVIDIA's own wheel of cuDNN."""
    builds = [numbers(build.cuda_version) for build in setup.installed.values()]
    majors = {build[0] for build in builds if build}
    wanted = numbers(str(version))[:2]
    if library != "libcudnn" or len(majors) != 1 or wanted < (8,) or min(majors) < 11:
        return []
    versions = f">={'.'.join(map(str, wanted))},<{wanted[0] + 1}"
    return [on_linux(pip_install(f'"nvidia-cudnn-cu{min(majors)}{versions}"'))]


def _torch_command(setup: Setup, version: str, driver: int, oldest: tuple[int, int]) -> str | None:
    if driver < 11 or oldest < (5, 0):
        return None
    if oldest >= (10, 0):
        index = "cu130" if driver >= 13 else "cu128"
    else:
        index = (
            "cu118" if driver == 11 else "cu130" if driver >= 13 and oldest >= (7, 5) else "cu126"
        )
    first, last = _TORCH_RELEASES[index]
    torch = f"torch=={version}" if first <= numbers(version)[:2] <= last else "torch"
    names = [torch, *(name for name in ("torchvision", "torchaudio") if name in setup.packages)]
    address = f"https://download.pytorch.org/whl/{index}"
    return f"%pip install --force-reinstall {' '.join(names)} --index-url {address}"
