"""Which device a message is about, and what it had left."""

from __future__ import annotations

from dataclasses import replace

from accel_magic.diagnose.children.advice import with_workers
from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.memory.conclusion import conclude
from accel_magic.diagnose.memory.shortage import Shortage
from accel_magic.diagnose.memory.torch_device import torch_finding
from accel_magic.diagnose.parsers import DeviceRefusal
from accel_magic.diagnose.phases import workload_of
from accel_magic.diagnose.rule import Match
from accel_magic.diagnose.rules.device_oom.tensorflow_xla import IN_PIECES
from accel_magic.model.device_id import UNNAMED, DeviceId, Kind
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.readings import HOST
from accel_magic.model.units import format_bytes


def resolve(match: Match, evidence: Evidence) -> Finding:
    finding, device = match.finding, _device(match, evidence)
    if isinstance(match.refusal, DeviceRefusal):
        finding = torch_finding(match.refusal, evidence, device)
    elif _is_in_pieces(finding):
        finding = replace(finding, cause="fragmentation", title=IN_PIECES)
    card = evidence.devices.get(device)
    total, free = finding.size("total"), finding.size("free")
    if card and card.total_bytes and card.used_bytes is not None and total is None:
        pools = (a for a in card.allocators if a.framework == evidence.failure.framework)
        in_pool = sum(
            (a.reserved_bytes or card.kernel_bytes or 0) - a.allocated.current for a in pools
        )
        total, free = card.total_bytes, card.total_bytes - card.used_bytes + max(0, in_pool)
    requested = finding.size("requested")
    finding = conclude(
        finding, Shortage(evidence, workload_of(evidence), device, requested, free, total)
    )
    if total and (requested or 0) > total:
        finding = replace(finding, facts={**finding.facts, "total_bytes": total})
    # To a script that a cell started, the other process can be this very kernel.
    mostly_ours = card and (card.kernel_bytes or 0) > (card.used_bytes or 0) / 2
    if (
        card
        and mostly_ours
        and evidence.failure.origin == "output"
        and finding.cause == "other-process"
    ):
        held = f"This kernel holds {format_bytes(card.kernel_bytes)} of it."
        return replace(
            finding,
            findings=(*finding.findings, held),
            fixes=("restart the kernel, and run the script before anything here uses the GPU",),
        )
    return with_workers(finding, evidence, device)


def _device(match: Match, evidence: Evidence) -> DeviceId:
    """Most libraries name no card, which leaves no doubt only where there is one."""
    if match.vendor == "google":
        return (
            UNNAMED  # a TPU's message is about one core's program, and not about its live figures
        )
    names = [device.id for device in evidence.devices.values() if device.id != HOST]
    refusal = match.refusal if isinstance(match.refusal, DeviceRefusal) else None
    index = match.finding.facts.get("device_index")
    if not isinstance(index, int):
        return names[0] if len(names) == 1 else UNNAMED
    kind: Kind = "xpu" if refusal and refusal.backend == "XPU" else "gpu"
    return next((name for name in names if name.index == index), DeviceId(kind, index))


def _is_in_pieces(finding: Finding) -> bool:
    """A TPU's program needs one unbroken stretch, and the message gives the longest there is."""
    match [finding.size(name) for name in ("reservable", "requested", "free")]:
        case [int(reservable), int(requested), int(free)]:
            return reservable < requested <= free
    return False
