"""Allocations of RAM that NumPy, PyTorch or Python refused."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from typing import NamedTuple

from accel_magic.diagnose.findings import Advice, Finding, Fix, FixKind, known, without
from accel_magic.diagnose.memory.machine import other_limit
from accel_magic.diagnose.parsers import HostRefusal
from accel_magic.diagnose.shapes import Array, tensor_on_line
from accel_magic.model.changes import FEWER_DIGITS, Keyword
from accel_magic.model.diagnosis import Evidence, Location
from accel_magic.model.holders import itemized
from accel_magic.model.readings import HOST, DeviceStatus
from accel_magic.model.units import GIB, format_bytes

_BEYOND_ANY_MACHINE = 4096 * GIB
_FACTORY_CALL = re.compile(r"\b(?:zeros|ones|empty|full|eye|identity|rand\w*|normal)\(")
_OUTER_PRODUCT = re.compile(r"@|\b(?:outer|kron|dot|matmul|einsum|\w?dist)\(")
_CHECK_SIZES = Fix(
    FixKind.SMALLER_REQUEST, "check the sizes: this much usually means a wrong shape or broadcast"
)
_IN_PIECES = Fix(
    FixKind.SMALLER_REQUEST,
    "load or compute the data a piece at a time, and keep only what you need of each",
)
_SMALLER = Fix(FixKind.SMALLER_BATCH, "use a smaller batch or input: freeing memory cannot help")
_AS_FLOAT32 = Keyword(("zeros", "ones", "empty", "full"), "dtype", '"float32"', FEWER_DIGITS)
_LIMIT_NAMES = {
    "machine": "this machine's RAM",
    "cgroup": "the limit of this container or job",
    "setting": "the limit in `Accel.host_limit`",
}


class Room(NamedTuple):
    """A limit on RAM, and what is left below it."""

    total: int
    free: int
    name: str
    is_address_space: bool = False


def refusal_finding(refusal: HostRefusal, evidence: Evidence, room: Room | None) -> Finding:
    """What the request and the room that is left say."""
    location = evidence.failure.location
    array = refusal.array or tensor_on_line(location, refusal.requested, slack=0)
    added = evidence.added_bytes.get(HOST) or 0
    added = added if room and added > max(room.total / 10, refusal.requested or 0) else 0
    fixes = _fixes(refusal.requested, array, room, evidence)
    if broadcast := _broadcast(evidence, refusal.requested):
        fixes = [broadcast, fixes[-1]]
    sizes = known(total_bytes=room.total, free_bytes=room.free) if room else {}
    return Finding(
        code="host-oom",
        title=_title(refusal, room),
        facts=known(requested_bytes=refusal.requested)
        | sizes
        | replace(refusal, array=array).facts,
        location=location,
        findings=(_request(refusal, array), *_findings(room, added)),
        fixes=tuple(fixes),
    )


def address_room(host: DeviceStatus | None) -> Room | None:
    """What is left below `ulimit -v`, where that is set."""
    if host is None or host.host is None:
        return None
    limit, used = host.host.address_limit_bytes, host.host.address_used_bytes
    if limit is None or used is None:
        return None
    name = "this process's address-space limit, `ulimit -v`"
    return Room(limit, max(0, limit - used), name, is_address_space=True)


def room_left(host: DeviceStatus | None, requested: int | None) -> Room | None:
    """The limit with the least room left."""
    if host is None or host.host is None or host.total_bytes is None or host.used_bytes is None:
        return None
    free = max(0, host.total_bytes - host.used_bytes)
    ram_suffices = requested is None or requested <= host.total_bytes
    if (address := address_room(host)) and address.free < free and ram_suffices:
        return address
    if (machine := host.host.machine) and machine.commit_limit_bytes and ram_suffices:
        left = max(0, machine.commit_limit_bytes - (machine.commit_bytes or 0))
        if left < free:
            return Room(machine.commit_limit_bytes, left, "RAM and page file")
    if machine and machine.set_by_wsl and host.host.limit_source == "machine":
        return Room(host.total_bytes, free, "WSL's share of the RAM")
    return Room(host.total_bytes, free, _LIMIT_NAMES[host.host.limit_source])


def with_other_limit(finding: Finding, host: DeviceStatus | None) -> Finding:
    """Names the page file or WSL's limit, unless no computer could grant the request."""
    requested = finding.size("requested") or 0
    if not (host and host.host and host.total_bytes) or requested > 2 * host.total_bytes:
        return finding
    found = other_limit(host.host.machine, host.total_bytes, requested)
    if not found:
        return finding
    fixes = without(finding.fixes, FixKind.MORE_RAM)[:2]
    return replace(finding, findings=(*finding.findings, *found), fixes=(*fixes, *found.values()))


def _title(refusal: HostRefusal, room: Room | None) -> str:
    if refusal.requested is None:
        return f"{refusal.library} could not get the RAM that it asked for"
    size = format_bytes(refusal.requested)
    if room and refusal.requested <= room.free < room.total / 20:
        return f"memory is nearly full, and {refusal.library} could not get {size} more"
    if room is None or refusal.requested <= room.free:
        return f"{refusal.library} could not get {size} of RAM"
    if refusal.requested > room.total and not room.is_address_space:
        return _more_than_all(refusal.requested, room.total)
    return f"a request for {size} does not fit in the {format_bytes(room.free)} left"


def _more_than_all(requested: int, total: int) -> str:
    size = format_bytes(requested)
    return f"one request for {size} is more than all {format_bytes(total)} of RAM"


def beyond_all_ram(finding: Finding, host: DeviceStatus | None) -> Finding:
    """Another library's refusal, where the machine's size rules out its usual advice."""
    requested, total = finding.size("requested"), host.total_bytes if host else None
    if "total_bytes" in finding.facts or not (requested and total and requested > total):
        return finding
    return replace(
        finding,
        title=_more_than_all(requested, total),
        facts={**finding.facts, "total_bytes": total},
        fixes=(_CHECK_SIZES if requested > 10 * total else _SMALLER, _IN_PIECES),
    )


def _request(refusal: HostRefusal, array: Array | None) -> str:
    if array:
        return f"{refusal.library} asked for {array.arithmetic()}."
    if refusal.requested is None:
        return "The error does not say how much was asked for."
    asked = f"{refusal.library} asked for {format_bytes(refusal.requested)}"
    if refusal.library == "PyTorch" and refusal.requested % 4 == 0:
        return f"{asked}: if float32, {refusal.requested // 4:,} values x 4 bytes."
    return f"{asked}."


def _findings(room: Room | None, added: int) -> list[str]:
    if room is None:
        return []
    found = [f"This cell had already added {format_bytes(added)}."] if added else []
    used, total = format_bytes(room.total - room.free), format_bytes(room.total)
    return [*found, f"In use now: {used} of {total} ({room.name})."]


def _fixes(
    requested: int | None, array: Array | None, room: Room | None, evidence: Evidence
) -> list[Advice]:
    fixes: list[Advice] = []
    location = evidence.failure.location
    if requested is None and room and room.free > room.total / 2:
        fixes.append(_less("check the sizes: with this much free, it likely asked for a lot"))
    if requested and requested > (10 * room.total if room else _BEYOND_ANY_MACHINE):
        fixes.append(_check_shape(array, location))
    last_straw = array and room and array.bytes < room.total / 20
    narrower = array.narrower() if array and not last_straw else None
    if narrower and narrower.bytes <= (room.free if room else _BEYOND_ANY_MACHINE / 16):
        size = format_bytes(narrower.bytes)
        text = f"use {narrower.dtype} if your values allow: that takes {size}"
        can_write = (
            narrower.dtype == "float32" and location and _FACTORY_CALL.search(location.source)
        )
        fixes.append(Fix(FixKind.NARROWER_DTYPE, text, change=_AS_FLOAT32 if can_write else None))
    fixes.append(_in_pieces(array, room, evidence))
    return fixes


def _less(text: str) -> Fix:
    return Fix(FixKind.SMALLER_REQUEST, text)


def _broadcast(evidence: Evidence, requested: int | None) -> str | None:
    """A column and a row that the failing line names, whose product is what was asked for."""
    location, counted = evidence.failure.location, evidence.holders
    if not (location and counted and requested) or _OUTER_PRODUCT.search(location.source):
        return None
    names = set(re.findall(r"\w+", location.source))
    shapes = {h.name: h.layout.shape for h in itemized(counted.on(HOST)) if h.layout}
    named = [(name, shape) for name, shape in shapes.items() if name in names and shape]
    for (column, tall), (row, flat) in itertools.permutations(named, 2):
        n = tall[0]
        if tall == (n, 1) and flat == (n,) and requested / (n * n or 1) in (1, 2, 4, 8):
            return (
                f"`{column}` is {tall} and `{row}` is {flat}, which broadcast to {(n, n)}: to pair"
                f" them one to one, use `{column}.ravel()`"
            )
    return None


def _check_shape(array: Array | None, location: Location | None) -> Fix:
    spelt_out = location and _FACTORY_CALL.search(location.source)
    if array and not spelt_out and len(array.shape) == 2 and array.shape[0] == array.shape[1]:
        return _less(
            "check that a square is meant: it can come from pairing every row with every other,"
            " one-hot encoding an ID, or combining a column with a row"
        )
    return _CHECK_SIZES


def _in_pieces(array: Array | None, room: Room | None, evidence: Evidence) -> Fix:
    if array and room and array.bytes > room.free:
        rows = room.free // 2 // (array.bytes // array.shape[0])
        if rows:
            round_rows = int(str(rows)[0]) * 10 ** (len(str(rows)) - 1)
            size = format_bytes(array.bytes // array.shape[0] * round_rows)
            operands = evidence.workload.arrays if evidence.workload else {}
            long = (f" of `{n}`" for n, a in operands.items() if a.shape[:1] == array.shape[:1])
            return _less(
                f"work on a slice{next(long, '')} at a time, and keep only what you need of each"
                f" result: {round_rows:,} along the first axis would take {size}"
            )
    return _IN_PIECES
