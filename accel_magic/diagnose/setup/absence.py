"""Why a framework sees no GPU here."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding, install
from accel_magic.diagnose.needs import own_machine
from accel_magic.diagnose.setup import remedies, rocm
from accel_magic.model.readings import counted
from accel_magic.model.setup import Setup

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
            fixes=(
                *remedies.fresh_start(setup),
                own_machine("reboot the machine, or ask its administrator to"),
            ),
        )
    if driver.cards and not setup.visible:
        return _hidden(setup)
    if driver.state == "refused":
        return Finding(
            "no-device",
            f"this kernel may not use the {driver.title} GPU",
            cause="no-driver",
            findings=(f"Found: {driver.problem}.",),
            fixes=rocm.ACCESS,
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
    elsewhere = f"use a machine with an {driver.title} GPU; on a cluster, ask for one with the job"
    if setup.cards_for("ROCm"):
        elsewhere = "use a machine whose GPU the frameworks support"
    if setup.cards_for("MPS") and "torch" in (askers or ["torch"]):
        elsewhere = (
            'use this Mac\'s own GPU: write `"mps"` for `"cuda"`, and `.to("mps")` for `.cuda()`'
        )
    return Finding(
        "no-device",
        "this session has no GPU attached"
        if hosted
        else f"no {'usable' if setup.cards_for('ROCm') else driver.title} GPU was found on this"
        " machine",
        cause="no-gpu",
        findings=(f"Found: {driver.problem}.",),
        fixes=(
            *(hosted or [elsewhere]),
            _ON_THE_CPU if askers and "torch" not in askers else _TORCH_ON_THE_CPU,
        ),
    )


def _hidden(setup: Setup) -> Finding:
    cards = " and ".join(counted(setup.driver.cards))
    # The variable may have been removed since the runtime read it.
    names = list(setup.selection) or setup.driver.selectors[-1:]
    values = " and ".join(f"`{name}` is `{setup.environment.get(name)!r}`" for name in names)
    settings = "; ".join(f'os.environ["{name}"] = "0"' for name in names)
    return Finding(
        "no-device",
        "every GPU is hidden by " + " and ".join(f"`{name}`" for name in names),
        cause="hidden",
        findings=(f"The driver shows {cards}, but {values}, which selects none of them.",),
        fixes=(
            f"restart the kernel, and run `import os; {settings}` before importing a framework",
            own_machine("if a scheduler such as Slurm set it, ask for a GPU with the job instead"),
        ),
    )
