"""Finds which worker of a pool or a loader died, and says how."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from accel_magic.diagnose.children.evidence import as_childs
from accel_magic.diagnose.children.ranks import CHECK_THE_LINE, last_seen
from accel_magic.diagnose.findings import Advice, Finding, FixKind, as_fix, known
from accel_magic.model.children import Child
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.ranks import RankEnd
from accel_magic.model.readings import HOST
from accel_magic.model.units import MIB

_FROM_JOBLIB = re.compile(r"exit codes of the workers are\s\{(?:(SIG\w+)\(|EXIT\((\d{1,3})\))")
_CLEAN_UP_S = 2.0  # a failure longer before the last belongs to an earlier call
_FIND_THE_EXIT = (
    "read what the worker printed, and look for a call of `exit` in the code that it runs"
)
_READ_THE_STACK = (
    'the workers\' `faulthandler` printed the line that crashed: look for "Fatal Python error" in'
    " the terminal that runs Jupyter, or in Colab's runtime logs"
)


class WorkerDeath(NamedTuple):
    signal: str | None
    exit_status: int | None
    child: Child | None = None
    stack: str = ""  # that `faulthandler` printed

    @property
    def report(self) -> str:
        """In words that the catalogue knows."""
        return f"process 0 terminated with signal {self.signal}" if self.signal else ""


def first_death(evidence: Evidence, crash: RankEnd | None) -> WorkerDeath | None:
    """`crash` is one that the output shows. None where nothing tells how the worker ended."""
    failed = _failed_workers(evidence.children)
    if said := _FROM_JOBLIB.search(evidence.failure.text):
        ending = said[1], int(said[2]) if said[2] else None
    elif failed:
        ending = failed[0].signal, failed[0].exit_status
    elif crash:
        ending = crash.signal, None
    else:
        return None
    child = next((c for c in failed if (c.signal, c.exit_status) == ending), None)
    return WorkerDeath(*ending, child, crash.printed if crash and crash.signal == ending[0] else "")


def _failed_workers(children: Sequence[Child]) -> list[Child]:
    """The likeliest cause first. A pool ends the rest with SIGTERM, and joblib's with SIGKILL."""
    failed = [c for c in children if c.failed and c.role not in ("program", "rank")]
    since = max((child.ended_at or 0 for child in failed), default=0) - _CLEAN_UP_S
    causes = [c for c in failed if (c.ended_at or 0) >= since and c.signal != "SIGTERM"]
    return sorted(causes, key=lambda child: (child.signal == "SIGKILL", child.ended_at or 0))


def naming(finding: Finding, death: WorkerDeath, evidence: Evidence) -> Finding:
    """Adds how the worker ended, and its memory. A crash or an exit gets its own fixes."""
    child = death.child
    who = f"worker {child.pid}" if child else "a worker"
    how = death.signal or f"exit status {death.exit_status}"
    # A fork counts only what it adds to the kernel's, which may be next to nothing.
    held = last_seen(child, "it") if child and sum(child.last_bytes.values()) >= MIB else []
    finding = replace(
        finding,
        facts=finding.facts
        | known(
            signal=death.signal,
            exit_status=death.exit_status,
            dead_worker_bytes=child and child.last_bytes.get(HOST),
        ),
        findings=(
            *finding.findings,
            f"{who.capitalize()} ended with {how}.",
            *held,
        ),
    )
    fixes = {as_fix(fix).kind: fix for fix in finding.fixes}
    if FixKind.WORKERS_STACK not in fixes or death.signal in ("SIGTERM", "SIGHUP", "SIGINT"):
        return finding
    if not death.signal:
        # A Python error gives 1. Any other exit might end the kernel too.
        alone = fixes.get(FixKind.ONE_PROCESS)
        others = [alone] if alone and death.exit_status == 1 else []
        return replace(finding, title="a worker process exited", fixes=(_FIND_THE_EXIT, *others))
    first: Advice = fixes[FixKind.WORKERS_STACK]
    if death.stack:
        first = CHECK_THE_LINE
    elif any("faulthandler.enable" in cell for cell in evidence.cells[-1:]):
        first = _READ_THE_STACK
    return replace(
        finding,
        title="a worker process crashed in native code",
        location=as_childs(evidence, "", death.stack).failure.location,
        notes=(*finding.notes, "keep the workers: in the kernel itself, this crash would end it"),
        fixes=(first,),
    )
