"""An error that a task raised, told of its worker rather than of the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from accel_magic.diagnose.children.advice import outside_the_kernel
from accel_magic.diagnose.findings import Advice, Finding, Fix, FixKind, as_fix, known, without
from accel_magic.diagnose.memory.causes import TOO_LARGE
from accel_magic.diagnose.tasks.deaths import label
from accel_magic.diagnose.tasks.room import (
    chunk_room,
    forget,
    one_at_a_time,
    smaller_pieces,
    then_again,
)
from accel_magic.model.readings import HOST, DeviceStatus
from accel_magic.model.tasks import Job, Worker
from accel_magic.model.units import format_bytes

# The rest of a shortage's fixes are about the kernel: its holders, its cards, its restart.
_TRUE_ANYWHERE = (
    FixKind.SMALLER_BATCH,
    FixKind.SMALLER_REQUEST,
    FixKind.SMALLER_MODEL,
    FixKind.NARROWER_DTYPE,
    FixKind.NO_GRAD,
)
_LESS = "give each task a smaller part of the data, in more tasks"
_LARGER = (
    "or start fewer workers with a larger `memory_limit`: a rechunk across axes needs room for much"
    " of the array"
)
_SHARED_CARD = (
    "stop what else uses the worker's card (`nvidia-smi` on its machine lists it), keep to"
    " one worker for each card"
)
_ON_THE_WORKER = "the worker is a process of its own: installs, settings and restarts belong there"


def in_task(
    finding: Finding, worker: Worker | None, devices: Sequence[DeviceStatus], job: Job
) -> Finding:
    """`finding` was made from the message and that worker's cards, with nothing of the kernel's."""
    if finding.size("input"):  # the scheduler's own refusal, which no task raised
        if not (job.collection and job.collection.whole_axis):
            return finding
        fix = smaller_pieces(
            job.collection, chunk_room(Worker("", limit_bytes=finding.size("limit")))
        )
        return replace(finding, findings=("The scheduler refused it.",), fixes=(fix, _LARGER))
    who = f"Dask's {label(worker)}" if worker else "a Dask worker"
    facts = known(worker=worker and worker.name, address=worker and worker.address)
    finding = replace(
        finding,
        facts=finding.facts | facts,
        findings=(f"A task raised this on {who}, not in this kernel.", *finding.findings),
    )
    if finding.code in ("device-oom", "host-oom"):
        finding = replace(
            finding,
            findings=(*finding.findings, *_figures(finding, worker, devices)),
            fixes=_needing_less(finding, worker, job),
        )
    elif finding.facts.get("restart_needed"):  # the engine has put the kernel's restart first
        restart = (
            f"restart the workers with `{forget(job)}`: every later CUDA call in that one fails"
        )
        facts = {name: value for name, value in finding.facts.items() if name != "restart_needed"}
        finding = replace(finding, facts=facts, fixes=(restart, *finding.fixes[1:]))
    else:
        finding = replace(finding, notes=(*finding.notes, _ON_THE_WORKER))
    return in_another_process(finding)


def in_another_process(finding: Finding) -> Finding:
    """The doctor, a retry and `%accel fit` would all work on the kernel."""
    return outside_the_kernel(replace(finding, fixes=without(finding.fixes, FixKind.DOCTOR)))


def _figures(finding: Finding, worker: Worker | None, devices: Sequence[DeviceStatus]) -> list[str]:
    if finding.code == "host-oom":
        own = next((d.kernel_bytes for d in devices if d.id == HOST), None)
        limit = worker and worker.limit_bytes
        held = [f"holds {format_bytes(own)} of RAM now"] if own is not None else []
        held += [f"has a memory limit of {format_bytes(limit)}"] if limit else []
        return [f"That worker {', and '.join(held)}."] if held else []
    index = finding.facts.get("device_index")
    cards = [d for d in devices if d.id != HOST and index in (None, d.id.index)]
    return [
        f"That worker's {card.id} ({card.name}) has {format_bytes(card.used_bytes)} of"
        f" {format_bytes(card.total_bytes)} in use now"
        + ("." if card.kernel_bytes is None else f", {format_bytes(card.kernel_bytes)} by itself.")
        for card in cards
        if len(cards) == 1 and card.total_bytes and card.used_bytes is not None
    ]


def _needing_less(finding: Finding, worker: Worker | None, job: Job) -> tuple[Advice, ...]:
    own: list[Fix] = [fix for fix in map(as_fix, finding.fixes) if fix.kind in _TRUE_ANYWHERE]
    fixes: list[Advice] = [*own] or [_LESS]
    if job.collection:
        fixes = [smaller_pieces(job.collection), *without(own, FixKind.SMALLER_BATCH)]
        if finding.code == "host-oom" and own and not _is_chunk_sized(finding, job):
            fixes = [own[0], fixes[0], *fixes[2:]]
    if finding.cause == "other-process":
        return _SHARED_CARD + then_again(job), *fixes
    threads = (worker and worker.threads) or 1
    if finding.code == "device-oom" and finding.cause != TOO_LARGE and worker and threads > 1:
        fixes.insert(1, one_at_a_time(worker, job, f"its {threads} threads share the card"))
    return tuple(fixes)


def _is_chunk_sized(finding: Finding, job: Job) -> bool:
    """Whether the request is within a few times a chunk, as far as either is known."""
    chunk = job.collection and job.collection.chunk_bytes
    return not chunk or (finding.size("requested") or 0) <= 16 * chunk
