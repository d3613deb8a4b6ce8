"""What to tell someone whose GPU ran out of memory: only fixes that their figures allow."""

from __future__ import annotations

from collections.abc import Sequence

from accel_magic.diagnose.findings import Advice, Fix, FixKind
from accel_magic.diagnose.memory.device_budget import Budget, Reason
from accel_magic.diagnose.memory.general import NO_GRAD, SMALLER_BATCH, smaller_request
from accel_magic.diagnose.memory.pools import GREEDY
from accel_magic.diagnose.shapes import Array
from accel_magic.model.diagnosis import Evidence, Share
from accel_magic.model.readings import DeviceStatus
from accel_magic.model.units import format_bytes, shorten

_LOOK_AT_STATUS = "run `%accel status` to see what holds the GPU's memory now"
_NO_SPLITTING = "max_split_size_mb:128"
_ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_SPILLING = (
    "on Windows and in WSL, NVIDIA's driver moves what does not fit into RAM, which is many times"
    " slower; to get this error at once instead, set CUDA - Sysmem Fallback Policy to Prefer No"
    " Sysmem Fallback in its Control Panel"
)
_WAIT_FOR_OTHER = "shut down the other notebook or job if it is yours, or wait for it to finish"


def other_frameworks(evidence: Evidence) -> list[str]:
    return [name for name in evidence.imported if name in (*GREEDY, "cupy")]


def notes(budget: Budget, reason: Reason) -> list[str]:
    match reason:
        case Reason.TOO_LARGE:
            return ["freeing memory cannot help: the request would not fit on an empty GPU"]
        case Reason.CAPPED if budget.refusal.allowed:
            return [f"this process is allowed {format_bytes(budget.refusal.allowed, decimals=2)}"]
        case Reason.ROOM_REPORTED:
            return ["these figures do not show the cause"]
        case Reason.SPILLED if budget.refusal.backend == "CUDA":
            return [_SPILLING]
    return []


def fixes(
    budget: Budget, reason: Reason, evidence: Evidence, device: str, tensor: Array | None
) -> list[Advice]:
    """`tensor` is the one that the user's line spells out."""
    refusal = budget.refusal
    less = _need_less(budget, evidence, tensor)
    match reason:
        case Reason.TOO_LARGE:
            return [*smaller_request(refusal.requested, refusal.total)]
        case Reason.CAPPED:
            return [
                "raise or remove the cap: look for `set_per_process_memory_fraction` in the code,"
                " and `per_process_memory_fraction` in the allocator's settings",
                *less,
            ]
        case Reason.ROOM_REPORTED:
            return [
                "run `%accel status`: full host RAM, or another process that grew for a moment,"
                " can cause this",
                "restart the kernel, then run the cell again",
            ]
        case Reason.OTHER_PROCESS:
            needed = budget.reserved + (refusal.requested or 0)
            away = away_from_others(evidence, device, needed)
            return [*away, *(less[:1] if budget.could_make_room else []), _LOOK_AT_STATUS]
        case Reason.OTHER_LIBRARY:
            return [*_tame_frameworks(evidence)] or [
                "restart the kernel, and keep other GPU libraries (TensorFlow, JAX, CuPy) out of"
                " this notebook or limit their memory"
            ]
        case Reason.FRAGMENTED:
            return [_defragment(budget, evidence), SMALLER_BATCH]
        case Reason.FULL | Reason.SPILLED:
            return [*less]
    return [_LOOK_AT_STATUS, *_tame_frameworks(evidence), *less[:1]]


def _need_less(budget: Budget, evidence: Evidence, tensor: Array | None) -> list[Fix]:
    if tensor:
        text = "make that tensor smaller, or keep fewer like it on the GPU at once"
        found = [Fix(FixKind.SMALLER_REQUEST, text)]
    else:
        found = [SMALLER_BATCH] if evidence.failure.gradients_off else [SMALLER_BATCH, NO_GRAD]
    if budget.refusal.allocated:
        found.append(Fix(FixKind.RELEASE, "`del` models and tensors that you no longer need"))
    return found


def _defragment(budget: Budget, evidence: Evidence) -> str:
    refusal = budget.refusal
    option = refusal.allocator_option
    if option is None or refusal.backend == "XPU":
        return "restart the kernel, which starts PyTorch's cache afresh"
    # Messages name expandable segments even on Windows and before ROCm 7, which have none.
    if evidence.system == "windows" or refusal.backend == "HIP":
        option = _NO_SPLITTING
    name = option.partition(":")[0]
    environment = evidence.setup.environment if evidence.setup else {}
    for variable in (v for v in _ALLOCATOR_VARIABLES if v in environment):
        if f"{name}:" in environment[variable] and f"{name}:False" not in environment[variable]:
            if evidence.setup and variable in evidence.setup.inherited:
                return "restart the kernel, which starts PyTorch's cache afresh"
            return f"restart the kernel: `{name}` counts only if it is set before PyTorch starts"
    variable = f"PYTORCH_{refusal.backend}_ALLOC_CONF"
    unsure = evidence.system is None and option != _NO_SPLITTING
    return (
        f'restart the kernel, and run `import os; os.environ["{variable}"] = "{option}"`'
        " before importing torch" + f'; on Windows, use `"{_NO_SPLITTING}"`' * unsure
    )


def _tame_frameworks(evidence: Evidence) -> list[Advice]:
    found: list[Advice] = [
        GREEDY[name].fix(
            f"{GREEDY[name].name} is imported too, and by default takes most of the GPU: restart"
            f" the kernel, and set `{GREEDY[name].setting}` before importing it"
        )
        for name in evidence.imported
        if name in GREEDY
    ]
    if "cupy" in evidence.imported:
        found.append(
            "CuPy is imported too: `del` its arrays, then run"
            " `cupy.get_default_memory_pool().free_all_blocks()`"
        )
    return found


def process_shares(
    device: DeviceStatus | None, listed: Sequence[tuple[int, int]] = ()
) -> tuple[Share, ...]:
    """The largest of the PIDs that a message listed with their bytes, or else of the driver's."""
    named = {p.pid: p for p in device.processes if p.command} if device else {}
    listed = listed or [(p.pid, p.used_bytes) for p in named.values() if p.used_bytes]
    who = {pid: shorten(f"{p.user}: {p.command}", 60) for pid, p in named.items()}
    largest = sorted(listed, key=lambda entry: -entry[1])[:2]
    return tuple(Share(size, f"pid {pid}", who.get(pid)) for pid, size in largest)


def away_from_others(evidence: Evidence, device: str, needed: int) -> list[str]:
    """For a card that other processes have filled. A free one comes first, where there is one."""
    room = {
        card.id: card.total_bytes - card.used_bytes
        for card in evidence.devices.values()
        if card.id.kind == "gpu" and card.id != device
        if card.total_bytes is not None and card.used_bytes is not None
    }
    if not evidence.devices:
        choose = "if `nvidia-smi` shows a free card, choose it with `CUDA_VISIBLE_DEVICES`"
        return [_WAIT_FOR_OTHER, choose]
    best = max(room, key=room.__getitem__, default=None)
    if best is None or room[best] < needed:
        return [_WAIT_FOR_OTHER]
    number, free = best.index, format_bytes(room[best])
    return [f'choose a free card: `"cuda:{number}"` has {free} free', _WAIT_FOR_OTHER]
