"""PyTorch's out-of-memory errors on a GPU."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.memory import device_fixes
from accel_magic.diagnose.memory.device_budget import Budget, Reason
from accel_magic.diagnose.parsers import DeviceRefusal
from accel_magic.diagnose.shapes import tensor_on_line
from accel_magic.model.diagnosis import Evidence, Share
from accel_magic.model.units import MIB, format_bytes

_CAUSES = {
    Reason.TOO_LARGE: "request-exceeds-device",
    Reason.OTHER_PROCESS: "other-process",
    Reason.FRAGMENTED: "fragmentation",
    Reason.FULL: "workload-fills-device",
    Reason.SPILLED: "workload-fills-device",
}
_ROUNDING_BYTES = 8 * MIB  # requests are rounded up to 2 MiB, then printed to 0.01 GiB


def _size(size: int | None) -> str:
    return format_bytes(size, decimals=2)


def torch_finding(refusal: DeviceRefusal, evidence: Evidence, device: str) -> Finding:
    """What PyTorch's own figures say."""
    budget, location = Budget(refusal), evidence.failure.location
    reason = budget.reason
    rivals = device_fixes.other_frameworks(evidence)
    if reason is Reason.OTHER_PROCESS and budget.own_overhead is None and rivals:
        reason = Reason.UNSETTLED  # an older message cannot tell another process from these
    slack = min(_ROUNDING_BYTES, (refusal.requested or 0) // 10)
    tensor = tensor_on_line(location, refusal.requested, slack)
    listed = [entry for entry in refusal.processes if entry != budget.own_entry]
    others = device_fixes.process_shares(evidence.devices.get(device), listed)
    return Finding(
        code="device-oom",
        cause=_CAUSES.get(reason),
        title=_title(budget, reason),
        facts=refusal.facts,
        location=location,
        findings=(_request(refusal), *([f"That is {tensor.arithmetic()}."] if tensor else [])),
        breakdown=() if reason is Reason.TOO_LARGE else _breakdown(budget),
        processes=others if reason is Reason.OTHER_PROCESS else (),
        notes=tuple(device_fixes.notes(budget, reason)),
        fixes=tuple(device_fixes.fixes(budget, reason, evidence, device, tensor)),
    )


def _title(budget: Budget, reason: Reason) -> str:
    refusal = budget.refusal
    gpu = "the GPU" if refusal.index is None else f"GPU {refusal.index}"

    def part(size: int | None) -> str:
        return f"{min(1, (size or 0) / (refusal.total or 1)):.0%}"

    match reason:
        case Reason.TOO_LARGE:
            size = "over an exabyte" if refusal.absurd else _size(refusal.requested)
            return f"one request for {size} is more than {gpu} can ever hold"
        case Reason.CAPPED:
            return f"PyTorch reached the cap that was set on its share of {gpu}"
        case Reason.ROOM_REPORTED:
            return f"{gpu} refused an allocation although it reports room for it"
        case Reason.OTHER_PROCESS if budget.own_overhead is None:
            held = part(budget.outside)
            return f"{held} of {gpu} is held outside PyTorch, likely by another process"
        case Reason.OTHER_PROCESS:
            return f"other processes hold {part(budget.elsewhere)} of {gpu}"
        case Reason.OTHER_LIBRARY:
            return f"another library in this process holds {part(budget.own_overhead)} of {gpu}"
        case Reason.SPILLED:
            over = _size((refusal.allocated or 0) - (refusal.total or 0))
            return f"{gpu} is full, and at least {over} of live tensors had spilled into RAM"
        case Reason.FRAGMENTED:
            return f"{gpu} has enough unused memory, but in pieces too small for this request"
        case Reason.FULL if (refusal.allocated or 0) >= 0.75 * (refusal.total or 0):
            return f"{gpu} is full, and live tensors hold {part(refusal.allocated)} of it"
        case Reason.FULL if (refusal.allocated or 0) + (refusal.requested or 0) < 0.9 * (
            refusal.total or 0
        ):
            return (
                f"{gpu} has {_size(refusal.free)} free, too little for {_size(refusal.requested)}"
            )
        case Reason.FULL:
            return (
                f"{gpu} cannot fit {_size(refusal.requested)} on top of"
                f" {_size(refusal.allocated)} of live tensors"
            )
    return f"{gpu} ran out of memory"


def _request(refusal: DeviceRefusal) -> str:
    if refusal.requested is None:
        return "PyTorch's message does not say how much was asked for or in use."
    asked = f"PyTorch asked for {_size(refusal.requested)}"
    if refusal.total is None:
        return f"{asked}."
    if refusal.free is None or refusal.requested > refusal.total:
        return f"{asked}, and the whole device has {_size(refusal.total)}."
    joint = "but only" if refusal.free < refusal.requested else "and"
    return f"{asked}, {joint} {_size(refusal.free)} of {_size(refusal.total)} was free."


def _breakdown(budget: Budget) -> tuple[Share, ...]:
    refusal = budget.refusal
    shares = [
        Share(refusal.allocated or 0, "live tensors in this process"),
        Share(refusal.cached or 0, "cached by PyTorch, in pieces it could not use"),
    ]
    if budget.own_overhead is None:
        shares.append(Share(budget.outside or 0, "outside PyTorch (GPU context, other processes)"))
    else:
        shares.append(Share(budget.own_overhead, "in this process, outside PyTorch's allocator"))
        if budget.elsewhere > 4 * _ROUNDING_BYTES:
            shares.append(Share(budget.elsewhere, "other processes"))
    return tuple(share for share in shares if share.bytes)
