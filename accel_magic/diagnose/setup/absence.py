"""Why a framework sees no GPU here."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding, install
from accel_magic.diagnose.setup import remedies
from accel_magic.model.readings import counted
from accel_magic.model.setup import Setup

_VARIABLE = "CUDA_VISIBLE_DEVICES"
_ON_THE_CPU = "or run on the CPU, by leaving out what asks for a GPU"
_TORCH_ON_THE_CPU = (
    'or run on the CPU: in PyTorch, `"cuda" if torch.cuda.is_available() else "cpu"`'
)


def is_expected(finding: Finding, setup: Setup) -> bool:
    """On a machine with no accelerator, a framework's remark that it found none is not news."""
    remark = finding.code in ("no-device", "cpu-only-build", "library-missing")
    none_here = not (setup.driver.cards or setup.on_bus)
    return remark and finding.severity == "warning" and none_here


def why_no_gpu(setup: Setup, framework: object = None) -> Finding | None:
    """None where the driver shows a usable card, or has not answered. `framework` asked for one."""
    driver = setup.driver
    if driver.state == "mismatch":
        return Finding(
            "driver-library-mismatch",
            "the NVIDIA driver that is running is not the one that is installed",
            findings=("The driver's library refuses to start, so no program can use the GPU.",),
            fixes=(*remedies.fresh_start(setup), "reboot the machine, or ask its administrator to"),
        )
    if driver.cards and not setup.visible:
        cards = " and ".join(counted(driver.cards))
        return Finding(
            "no-device",
            f"every GPU is hidden by `{_VARIABLE}`",
            cause="hidden",
            findings=(
                f"The driver shows {cards}, but `{_VARIABLE}`"
                f" is `{setup.environment.get(_VARIABLE)!r}`, which selects none of them.",
            ),
            fixes=(
                f'restart the kernel, and run `import os; os.environ["{_VARIABLE}"] = "0"` before'
                " importing a framework",
                "if a scheduler such as Slurm set it, ask for a GPU with the job instead",
            ),
        )
    if driver.cards or driver.state == "unknown":
        return None
    hosted = remedies.choose_accelerator(setup, "a GPU")
    if not hosted and (driver.vendor in setup.on_bus or driver.state == "not-loaded"):
        return Finding(
            "no-device",
            "there is no working NVIDIA driver here",
            cause="no-driver",
            findings=(f"Found: {driver.problem}.",),
            fixes=(
                "in a container, start it with GPU access, such as `docker run --gpus all`",
                install(
                    "install NVIDIA's driver and reboot; `nvidia-smi` lists the card once it works"
                ),
            ),
        )
    askers = (framework,) if framework else setup.imported
    elsewhere = "use a machine with an NVIDIA GPU; on a cluster, ask for one with the job"
    return Finding(
        "no-device",
        "this session has no GPU attached" if hosted else "no NVIDIA GPU was found on this machine",
        cause="no-gpu",
        findings=(f"Found: {driver.problem}.",),
        fixes=(
            *(hosted or [elsewhere]),
            _ON_THE_CPU if askers and "torch" not in askers else _TORCH_ON_THE_CPU,
        ),
    )
