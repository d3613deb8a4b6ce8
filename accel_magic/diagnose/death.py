"""Why a kernel died."""

from __future__ import annotations

import time
from dataclasses import replace

from accel_magic.diagnose.engine import resolve
from accel_magic.diagnose.findings import Finding, known, word
from accel_magic.diagnose.memory.holders import largest
from accel_magic.diagnose.memory.pressure import GUARD, on_host, savings
from accel_magic.diagnose.memory.widening import layouts, widening_on
from accel_magic.model.cells import cell_label, first_line
from accel_magic.model.death import Death
from accel_magic.model.diagnosis import Diagnosis, Evidence, Failure, Location
from accel_magic.model.readings import NEAR_LIMIT
from accel_magic.model.setup import Setup
from accel_magic.model.units import format_bytes, format_seconds, shorten

_MOST_LINES = 5000
_LAST_WORDS = 60  # lines, with room for a native stack trace
_LASTING = {
    "library-version-mismatch",
    "duplicate-openmp",
    "driver-library-mismatch",
    "illegal-access",
}
_DOCTOR = "run `%accel doctor`: libraries that do not match each other are a common cause"
_CRASHES = {
    "SIGSEGV": "crashed in native code (a segmentation fault)",
    "SIGABRT": "was aborted by a native library",
    "SIGBUS": "crashed on a bus error, as when `/dev/shm` is full or a mapped file shrinks",
    "SIGFPE": "crashed on an arithmetic fault in native code",
}


def explain_death(death: Death, setup: Setup | None = None) -> Diagnosis:
    killed = death.signal in ("SIGKILL", None) and death.exit_status is None
    used, total = death.used_bytes, death.total_bytes
    if killed and (death.oom_killed or (used and total and used >= NEAR_LIMIT * total)):
        diagnosis = _out_of_memory(death)
    else:
        diagnosis = (None if killed else _from_stderr(death, setup)) or _unexplained(death, killed)
    when = time.strftime("%Y-%m-%d at %H:%M:%S", time.localtime(min(death.unix_time, 2**33)))
    if death.source is None:
        story, location = f"The kernel died on {when}, while no cell was running.", None
    else:
        cell = cell_label(death.execution_count)
        ran = f", {format_seconds(death.seconds)} in" if death.seconds else ""
        story = f"The kernel died on {when}, while running {cell}{ran}."
        if not death.witnessed:
            story = f"The kernel's record ends on {when}, while it was running {cell}."
        location = (
            Location(*death.line, caller=death.caller)
            if death.line
            else Location(cell, 0, first_line(death.source, 160))
        )
        story += " The line is where it was last seen." * bool(death.line and death.line_is_sampled)
    facts = known(
        execution_count=death.execution_count,
        line=(location and location.line_number) or None,
        signal=death.signal,
        exit_status=death.exit_status,
    )
    finding = replace(
        diagnosis,
        location=location,
        findings=(story, *diagnosis.findings),
        facts={name: v for name, v in diagnosis.facts.items() if name != "restart_needed"} | facts,
        held=largest(on_host(death.holders))
        if killed and (death.source or diagnosis.code == "host-oom")
        else (),
    )
    return word(finding)


def _level(death: Death) -> str:
    return f"{format_bytes(death.used_bytes)} of {format_bytes(death.total_bytes)}"


def _out_of_memory(death: Death) -> Finding:
    if death.oom_killed:
        title, proof = "the kernel was killed because RAM ran out", "Linux counted an OOM kill."
    else:
        title = "the kernel was likely killed because RAM ran out"
        proof = "No OOM kill was counted, so it may have been restarted by force."
    findings = [f"RAM in use just before: {_level(death)}. {proof}" if death.used_bytes else proof]
    if death.used_bytes and death.used_bytes < NEAR_LIMIT * (death.total_bytes or 0):
        findings.append("So a lower limit applies than the one that shows: see `Accel.host_limit`.")
    arrays = {**death.arrays, **layouts(death.holders, death.line)}
    made = widening_on(death.line.source, arrays) if death.line else None
    limit = death.used_bytes or 0  # where it was killed
    findings += [made.finding] if made and made.bytes > limit / 10 else []
    return Finding(
        "host-oom",
        title,
        facts=known(used_bytes=death.used_bytes, total_bytes=death.total_bytes)
        | {"likely": not death.oom_killed},
        findings=tuple(findings),
        fixes=(*savings(death.holders, limit, made)[:2], GUARD),
    )


def _from_stderr(death: Death, setup: Setup | None) -> Finding | None:
    if death.signal == "SIGILL":
        return resolve([Evidence(Failure("Illegal instruction (core dumped)"), setup=setup)])[0]
    lines = death.stderr.splitlines() if death.source else []
    # A broken set-up explains a crash however much was printed since. An error that the cell
    # survived does not, unless a library gave it as its reason for stopping.
    deliberate = death.signal == "SIGABRT" or death.exit_status is not None
    causes = [found for found in _errors(lines[-_MOST_LINES:], setup) if found.code in _LASTING]
    if not causes and deliberate:
        causes = _errors(lines[-_LAST_WORDS:], setup)
    if not causes:
        return None
    ended = f"It ended with {death.signal or f'status {death.exit_status}'}."
    return replace(causes[0], findings=(ended, *causes[0].findings))


def _errors(lines: list[str], setup: Setup | None) -> list[Finding]:
    text = Failure("\n".join(lines), origin="output", may_be_data=True)
    found = resolve([Evidence(text, setup=setup)])
    return [d for d in found if d.severity == "error" and d.code != "process-died"]


def _unexplained(death: Death, killed: bool) -> Finding:
    findings, fixes = [], ["run the cell a piece at a time, to find the call that crashes", _DOCTOR]
    if killed:
        what = "was killed or force-restarted: the two look the same"
        fixes = [
            "if you restarted it yourself, nothing is wrong",
            "if the platform allows less RAM than shows here, set `Accel.host_limit`; on a cluster,"
            " check the job's time limit",
        ]
    elif death.exit_status is not None:
        what = f"exited with status {death.exit_status}"
    elif death.signal in _CRASHES:
        what = _CRASHES[death.signal]
        fixes = (
            ["check the arguments of the native calls that this line leads to", _DOCTOR]
            if death.line and not death.line_is_sampled
            else fixes
        )
    else:
        what = f"was stopped from outside, by {death.signal}"
        fixes = [
            "if you restarted it yourself, nothing is wrong",
            "check the job's time limit, and whether its server or terminal was closed",
        ]
    if death.used_bytes and death.total_bytes:
        spare = death.used_bytes < NEAR_LIMIT * death.total_bytes
        findings.append(f"RAM {'had room' if spare else 'was nearly full'}: {_level(death)}.")
    last_lines = [line.strip() for line in death.stderr[-2000:].splitlines() if line.strip()]
    if death.source and not killed:
        quoted = (shorten(line, 200).replace("`", "'") for line in last_lines[-3:])
        findings += [f"It printed: `{line}`" for line in quoted]
    return Finding(
        "process-died",
        f"the kernel {what}",
        facts=known(used_bytes=death.used_bytes, total_bytes=death.total_bytes),
        findings=tuple(findings),
        fixes=tuple(fixes),
    )
