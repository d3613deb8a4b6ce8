"""device-busy: another process has the device, and it cannot be shared."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from accel_magic.diagnose.findings import Finding, Fix, FixKind, has, without
from accel_magic.diagnose.needs import own_machine
from accel_magic.diagnose.rule import Match, Rank, Rule, Sign
from accel_magic.model.diagnosis import Evidence

_CUDA = "CUDA, driver_types.h, cuda.h and the runtime's error texts"
_REPORTS = "JAX and torch_xla, public bug reports"
_STOP = "shut down the other notebook or script that uses the TPU, then restart this kernel"
_ONE_LIBRARY = (
    "use one TPU library in a kernel, and do not run a TPU script from a kernel that has the TPU"
)

_gpu = partial(
    Sign,
    title="the GPU is not accepting this process",
    finding=(
        "Usually it is in exclusive mode and another process has it. A card that has faulted,"
        " or a virtual one with no licence, gives the same error."
    ),
)
# The library goes on to say that it found no TPU, which is not the cause.
_tpu = partial(
    Sign,
    rank=Rank.ROOT,
    title="another process has the TPU",
    finding="A TPU serves one process at a time, until that process ends.",
    fixes=(_STOP, _ONE_LIBRARY),
)
_mps = partial(
    Sign,
    source=_CUDA,
    title="the service that shares this GPU is not accepting this process",
    fixes=(
        "wait for other jobs to end, or ask whoever runs the machine to check NVIDIA's MPS server",
    ),
)


def _resolve(match: Match, evidence: Evidence) -> Finding:
    """Names a card that no other process is on, and offers none where the machine has only one."""
    finding, setup = match.finding, evidence.setup
    if not (setup and setup.visible and has(finding.fixes, FixKind.OTHER_CARD)):
        return finding
    others = without(finding.fixes, FixKind.OTHER_CARD)
    if len(setup.driver.cards) == 1:
        return replace(finding, fixes=others)
    cards = [card for card in evidence.devices.values() if card.id.kind == "gpu"]
    free = [card for card in cards if card.used_bytes is not None and not card.processes]
    if not free or not any(card.processes for card in cards):
        return finding
    name = f"cuda:{free[0].id.index}"
    choose = Fix(FixKind.OTHER_CARD, f'choose a free card: no other process is on `"{name}"`')
    return replace(finding, fixes=(choose, *others))


RULE = Rule(
    page=Finding(
        code="device-busy",
        title="another process has the device",
        findings=(
            "A TPU serves one process at a time, and so does a GPU in exclusive mode, which is"
            " common on clusters. A notebook keeps the device until its kernel is shut down:"
            " closing the tab is not enough.",
            "The other process may be this very kernel, if a cell runs a script after the notebook"
            " has used the device. `nvidia-smi -q -d COMPUTE` shows a GPU's mode.",
        ),
        fixes=(
            "run `%accel status` to see what is using the device, and stop it if it is yours",
            Fix(
                FixKind.OTHER_CARD,
                "choose a free card with `CUDA_VISIBLE_DEVICES`, then restart the kernel",
            ),
            own_machine("if nothing is using it, restart the machine or move to another"),
        ),
    ),
    signs=(
        _gpu(
            "busy or unavailable",
            "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable",
            _CUDA,
            before=r"capable device\S* (?:is/)?are ",
        ),
        _gpu("cudaErrorDevicesUnavailable", "CUDARuntimeError: cudaErrorDevicesUnavailable", _CUDA),
        _gpu(
            "CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDADriverError: CUDA_ERROR_DEVICE_UNAVAILABLE", _CUDA
        ),
        _mps(
            "MPS server is not ready to accept",
            "CUDA error: MPS server is not ready to accept new MPS client requests",
        ),
        _mps(
            "required to create MPS client have been exhausted",
            "CUDA error: the hardware resources required to create MPS client have been exhausted",
        ),
        _tpu(
            "TPU is already in use",
            "ABORTED: The TPU is already in use by process with pid 4312.",
            _REPORTS,
            then=r"(?: by process with pid (?P<pid>\d+))?",
            title="process {pid} has the TPU",
        ),
        _tpu(
            "libtpu.so ",
            "ABORTED: libtpu.so already in use by another process.",
            "TensorFlow, its TPU initializer",
            before=r"(?:ABORTED|Error): ",
            then="(?:is )?already in use",
        ),
        _tpu(
            "libtpu.so ",
            "I tpu_initializer_helper.cc:90] libtpu.so already in use by another process.",
            "TensorFlow, its TPU initializer",
            then="(?:is )?already in use",
            rank=Rank.WARNING,
        ),
        _tpu(
            "accessing libtpu multi-process lockfile",
            "ABORTED: Internal error when accessing libtpu multi-process lockfile.",
            _REPORTS,
            fixes=(_STOP, "if nothing is using it, remove `/tmp/libtpu_lockfile`"),
        ),
        _tpu(
            "open(/dev/",
            "TPU initialization failed: open(/dev/vfio/2): Device or resource busy",
            _REPORTS,
            then=(r"vfio/\d+\): Device or resource busy|accel[\d*]+\): Operation not permitted"),
        ),
        _tpu(
            "open device: /dev/accel",
            "Couldn't open device: /dev/accel2 (Operation not permitted)",
            _REPORTS,
            then=r"\d+ \(Operation not permitted",
        ),
        _tpu(
            "Couldn't open iommu group",
            "Device or resource busy; Couldn't open iommu group /dev/vfio/3",
            _REPORTS,
            near="Device (?:or resource )?busy",
        ),
        _gpu(
            "cuDevicePrimaryCtxRetain: CUDA_ERROR_INVALID_DEVICE",
            "failed call to cuDevicePrimaryCtxRetain: CUDA_ERROR_INVALID_DEVICE",
            "TensorFlow, public bug reports",
            finding=(
                "CUDA had found the card, so its number is right. Likely another process has it"
                " in exclusive mode."
            ),
        ),
        Sign(
            "ailed to lock GPU",
            "Failed to lock GPU 0 for exclusive use.",
            "CNTK, public bug reports",
            then=r"(?: \d+)? for exclusive use",
            rank=Rank.WARNING,
            title="another process has locked the GPU, so CNTK may run on the CPU",
        ),
        Sign(
            "Error: device already requested",
            "CatBoostError: devices_provider.h:190: Error: device already requested 1",
            "CatBoost, public bug reports",
            before=r"devices_provider\.h:\d+: ",
            title="another CatBoost fit in this process has the GPU",
            fixes=(
                "fit one model at a time, with `n_jobs=1`",
                "if none is running, restart the kernel",
            ),
        ),
    ),
    near_misses=(
        "OSError: [Errno 16] Device or resource busy: '.nfs0001'",
        "The server is busy or unavailable",
        "OSError: [Errno 98] Address already in use",
    ),
    resolve=_resolve,
)
