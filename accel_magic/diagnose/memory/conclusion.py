"""Joins an out-of-memory message, its cause and the program's own advice, on any device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from accel_magic.diagnose.findings import Advice, Finding, FixKind, as_fix, known, without
from accel_magic.diagnose.memory.causes import TOO_LARGE, WORKLOAD, cause_of
from accel_magic.diagnose.memory.holders import largest
from accel_magic.diagnose.memory.shortage import Shortage
from accel_magic.diagnose.memory.workloads import Plan, plan_for
from accel_magic.diagnose.memory.workloads.arrays import narrowing
from accel_magic.model.changes import UsersChoice
from accel_magic.model.units import MIB

_NEEDING_LESS = (
    FixKind.SMALLER_BATCH,
    FixKind.SMALLER_REQUEST,
    FixKind.SMALLER_MODEL,
    FixKind.NARROWER_DTYPE,
    FixKind.NO_GRAD,
    FixKind.RELEASE,
)
_NOTABLE_BYTES = 16 * MIB


def conclude(finding: Finding, shortage: Shortage) -> Finding:
    """`finding` is what the message says, with advice for any program."""
    evidence, failure = shortage.evidence, shortage.evidence.failure
    cause, plan = cause_of(shortage, finding), plan_for(shortage)
    wrapped = f"memory ran out first, and the `{failure.wrapped_in}` above followed from that"
    finding = replace(
        finding,
        cause=cause.name if cause else finding.cause,
        held=largest(shortage.holders),
        kept=evidence.kept.get(shortage.device, ()),
        notes=(*([wrapped] if failure.wrapped_in else []), *finding.notes),
        # Where the holders are known, a `del` that helps has been named.
        fixes=without(finding.fixes, FixKind.RELEASE) if shortage.is_live else finding.fixes,
    )
    is_program = finding.cause in (None, WORKLOAD, TOO_LARGE) and not (cause and cause.title)
    # Graphs that pile up in an evaluation are cured there, and not by storing less.
    cures_growth = finding.cause == "growing" and plan is not None and plan.cures_growth
    if plan:
        finding = _with_plan(finding, plan, shortage, headline=is_program)
    elif is_program and finding.cause != TOO_LARGE:
        finding = replace(finding, fixes=(*narrowing(shortage), *finding.fixes))
    if cause:
        keeps_plan = plan and (cures_growth or cause.name == TOO_LARGE)
        rest = () if cause.sufficient else finding.fixes
        finding = replace(
            finding,
            title=cause.title or finding.title,
            findings=(*finding.findings, *filter(None, [cause.finding])),
            processes=cause.processes or finding.processes,
            fixes=tuple(plan.fixes) if plan and keeps_plan else (*cause.fixes, *rest),
        )
    if shortage.restart_reason:
        return _after_a_restart(finding, shortage.restart_reason)
    finding = replace(finding, release=_release(shortage))
    if is_program or finding.cause == "growing":
        return replace(finding, fixes=_after_freeing(finding.fixes, shortage))
    return finding


def _with_plan(finding: Finding, plan: Plan, shortage: Shortage, *, headline: bool) -> Finding:
    """Its fixes take the place of the general ones. Behind another fix, its first is enough."""
    general = [as_fix(fix).kind in _NEEDING_LESS for fix in finding.fixes]
    place = general.index(True) if any(general) else 0 if plan.overrules else len(general)
    leads = place == 0 or plan.overrules
    own = plan.fixes if leads else plan.fixes[:1]
    before, after = finding.fixes[: 0 if leads else place], finding.fixes[0 if leads else place :]
    workload = shortage.workload
    facts = known(phase=workload.phase, batch_size=workload.batch and workload.batch.size)
    speaks = headline and leads
    return replace(
        finding,
        title=plan.title if speaks and plan.title else finding.title,
        facts=finding.facts | facts,
        findings=(*plan.findings, *finding.findings) if speaks else finding.findings,
        notes=(*finding.notes, *plan.notes),
        fixes=(*before, *own, *(() if speaks else without(after, *_NEEDING_LESS))),
    )


def _release(shortage: Shortage) -> tuple[str, ...]:
    """The large variables that the cell makes again, which would stay until the new ones exist."""
    large = (h for h in shortage.holders if h.kind == "variable" and h.bytes >= _NOTABLE_BYTES)
    names = (name for holder in large for name in (holder.name, *holder.aliases))
    return tuple(dict.fromkeys(name for name in names if name in shortage.workload.assigned))


def _after_a_restart(finding: Finding, reason: str) -> Finding:
    no_retry = UsersChoice("it could crash this kernel, which must be restarted first")
    fixes = [as_fix(fix)._replace(change=no_retry) for fix in finding.fixes]
    restart = "restart the kernel and run the earlier cells again, then"
    first = [fix._replace(text=f"{restart} {fix.text}") for fix in fixes[:1]]
    return replace(finding, fixes=(*first, *fixes[1:]), notes=(*finding.notes, reason))


def _after_freeing(fixes: Sequence[Advice], shortage: Shortage) -> tuple[Advice, ...]:
    """A retry starts with what the failed step has left, unless its cell frees that itself."""
    least = max(_NOTABLE_BYTES, (shortage.room or 0) // 20)
    variables = (h for h in shortage.left_by_step if h.kind == "variable" and h.bytes >= least)
    names = [h.name for h in variables if h.name in shortage.workload.assigned]
    if not fixes or shortage.step_bytes < least or (shortage.evidence.frees_first and not names):
        return tuple(fixes)
    first = as_fix(fixes[0])
    command = " ".join(["%accel free", *names])
    return (first._replace(text=f"run `{command}`, then {first.text}"), *fixes[1:])
