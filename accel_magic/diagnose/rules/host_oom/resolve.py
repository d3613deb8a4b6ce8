"""What RAM had left, and whether a kill was for want of it."""

from __future__ import annotations

from dataclasses import replace

from accel_magic.diagnose.children.advice import with_workers
from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.memory.conclusion import conclude
from accel_magic.diagnose.memory.host import (
    address_room,
    beyond_all_ram,
    refusal_finding,
    room_left,
    with_other_limit,
)
from accel_magic.diagnose.memory.shortage import Shortage
from accel_magic.diagnose.parsers import HostRefusal
from accel_magic.diagnose.parsers.tensorflow import ONEDNN_POOL
from accel_magic.diagnose.phases import workload_of
from accel_magic.diagnose.rule import Match
from accel_magic.diagnose.rules.host_oom.advice import LARGER_PAGING_FILE
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.readings import HOST
from accel_magic.model.units import MIB, format_bytes

_SMALL_BYTES = 512 * MIB
_PAGING_FILE_FULL = (
    "When Windows refuses so little, RAM and the paging file are usually full together."
)
_RAISE_LIMIT = "raise `ulimit -v` (or the job's virtual memory limit): the RAM has more room"
_ROOM_FOR_THREADS = 128 * MIB  # each call of Keras's starts some, with a stack of 8 MiB for each
_POOL_TAKES_ALL = (
    "under `ulimit -v`, TensorFlow now leaves itself no room to start a thread, so a retry in this"
    " kernel can crash it: save what you need first"
)


def resolve(match: Match, evidence: Evidence) -> Finding:
    if not match.certain:
        finding = _after_a_kill(match.finding, evidence)
        return with_workers(finding, evidence, HOST) if finding.code == "host-oom" else finding
    host, requested = evidence.devices.get(HOST), match.finding.size("requested")
    room = room_left(host, requested)
    if isinstance(match.refusal, HostRefusal):
        finding = refusal_finding(match.refusal, evidence, room)
    else:
        finding = beyond_all_ram(match.finding, host)
    free, total = (room.free, room.total) if room else (None, None)
    shortage = Shortage(evidence, workload_of(evidence), HOST, requested, free, total)
    if _retry_would_abort(finding, shortage):
        shortage = replace(shortage, restart_reason=_POOL_TAKES_ALL)
    finding = conclude(finding, shortage)
    if room is None and evidence.system == "windows" and 0 < (requested or 0) < _SMALL_BYTES:
        findings = (*finding.findings, _PAGING_FILE_FULL)
        return replace(finding, findings=findings, fixes=(LARGER_PAGING_FILE, *finding.fixes))
    if room and room.is_address_space:
        return replace(finding, fixes=(*finding.fixes, _RAISE_LIMIT))
    return with_other_limit(with_workers(finding, evidence, HOST), host)


def _retry_would_abort(finding: Finding, shortage: Shortage) -> bool:
    """After a refusal, oneDNN's pool grows by nearly all that is left, and never shrinks."""
    evidence = shortage.evidence
    address = address_room(evidence.devices.get(HOST))  # even where another limit is nearer
    if not address or evidence.failure.origin != "exception" or evidence.failure.in_child:
        return False
    in_keras = shortage.workload.library == "keras" and "tensorflow" in evidence.imported
    if in_keras and address.free < _ROOM_FOR_THREADS:
        return True
    # The pool asks for more than the tensor needs, so it can be refused one that would just fit.
    was_in_the_way = address.free < 2 * (shortage.requested or 0)
    return was_in_the_way and finding.facts.get("allocator") == ONEDNN_POOL


def _after_a_kill(finding: Finding, evidence: Evidence) -> Finding:
    """A bare "Killed" is usually the RAM, but not where we saw plenty to spare."""
    host, peak = evidence.devices.get(HOST), evidence.host_peak_bytes
    if evidence.oom_killed:
        return replace(
            finding,
            title="a process that this cell started was killed because RAM ran out",
            findings=("Linux counted an OOM kill while the cell ran.",),
        )
    if not (host and host.total_bytes and peak):
        return finding
    if peak + (host.used_bytes or 0) > host.total_bytes / 2:
        return finding
    return Finding(
        "process-died",
        "a process was killed, and RAM does not look like the reason",
        location=finding.location,
        findings=(
            f"This cell peaked at about {format_bytes(peak)} of {format_bytes(host.total_bytes)}.",
        ),
        fixes=(
            "look for a time-out or a `kill` in the command, or a scheduler's time limit",
            "if the platform has a lower RAM limit than that, use less memory",
        ),
    )
