"""Why a kernel died."""

from __future__ import annotations

import time
from dataclasses import replace

from accel_magic.diagnose import exit_codes
from accel_magic.diagnose.children.copies import crowd_at, in_children, instead_of_variables
from accel_magic.diagnose.engine import resolve
from accel_magic.diagnose.findings import Finding, known, word
from accel_magic.diagnose.memory.holders import largest
from accel_magic.diagnose.memory.machine import other_limit
from accel_magic.diagnose.memory.pressure import closing, on_host, savings
from accel_magic.diagnose.memory.widening import layouts, widening_on
from accel_magic.model.cells import cell_label, first_line
from accel_magic.model.death import Death
from accel_magic.model.diagnosis import Diagnosis, Evidence, Failure, Location
from accel_magic.model.machine import System
from accel_magic.model.readings import HOST, NEAR_LIMIT
from accel_magic.model.setup import Setup
from accel_magic.model.units import format_bytes, format_seconds, shorten

_MOST_LINES = 5000
_MOST_CELLS = 10**6
_LAST_WORDS = 60  # lines, with room for a native stack trace
_LASTING = {
    "library-version-mismatch",
    "duplicate-openmp",
    "driver-library-mismatch",
    "illegal-access",
}
_DOCTOR = "run `%accel doctor`: libraries that do not match each other are a common cause"
_AROUND_JOB_END_S = -60, 180  # Slurm looks twice a minute, and waits before its SIGKILL
_TIME_LIMIT = Finding(
    "out-of-time",
    "the kernel was stopped when its Slurm job reached the time limit",
    fixes=(
        "save checkpoints as the run goes, and start the next job from the last one",
        "ask for more time with the job's `--time`",
    ),
)


def explain_death(death: Death, setup: Setup | None = None) -> Diagnosis:
    killed = death.signal in ("SIGKILL", None) and death.exit_status is None
    killed |= _system(death) == "windows" and death.exit_status in exit_codes.FORCED
    if _met_time_limit(death, killed):
        diagnosis = _TIME_LIMIT
    elif _ran_out(death, killed):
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
        if diagnosis is not _TIME_LIMIT and ((killed and death.source) or _ran_out(death, killed))
        else (),
    )
    return word(finding)


def _system(death: Death) -> System | None:
    return death.machine.system if death.machine else None


def _met_time_limit(death: Death, killed: bool) -> bool:
    if not death.job_end_time or death.oom_killed or not (killed or death.signal == "SIGTERM"):
        return False
    earliest, latest = _AROUND_JOB_END_S
    return earliest <= death.unix_time - death.job_end_time <= latest


def _ran_out(death: Death, killed: bool) -> bool:
    if death.machine and death.machine.system == "windows":
        # It kills nothing for memory. It refuses more, and native code then crashes.
        crashed = not killed and (death.signal or death.exit_status in exit_codes.CRASHES)
        return death.exit_status in exit_codes.NO_MEMORY or bool(
            crashed and death.machine.commit_is_full
        )
    used, total = death.used_bytes, death.total_bytes
    return killed and bool(death.oom_killed or (used and total and used >= NEAR_LIMIT * total))


def _proof(death: Death) -> tuple[str, str, bool]:
    """The title, what shows it, and whether that is certain."""
    if _system(death) == "windows":
        certain = death.exit_status in exit_codes.NO_MEMORY
        title = f"the kernel {'' if certain else 'likely '}crashed because memory ran out"
        return title, _ended(death), certain
    on_mac = _system(death) == "macos"
    if death.oom_killed:
        proof = "macOS gave memory as its reason." if on_mac else "Linux counted an OOM kill."
        return "the kernel was killed because RAM ran out", proof, True
    unproven = "macOS did not give memory as its reason" if on_mac else "No OOM kill was counted"
    title = "the kernel was likely killed because RAM ran out"
    return title, f"{unproven}, so it may have been restarted by force.", False


def _ended(death: Death) -> str:
    status = exit_codes.format_status(death.exit_status or 0)
    return f"It ended with {death.signal or f'status {status}'}."


def _level(death: Death) -> str:
    return f"{format_bytes(death.used_bytes)} of {format_bytes(death.total_bytes)}"


def _out_of_memory(death: Death) -> Finding:
    title, proof, certain = _proof(death)
    findings = [f"RAM in use just before: {_level(death)}. {proof}" if death.used_bytes else proof]
    other = other_limit(death.machine, death.total_bytes)
    findings += other
    had_room = death.used_bytes and death.used_bytes < NEAR_LIMIT * (death.total_bytes or 0)
    if had_room and _system(death) not in ("windows", "macos"):
        findings.append("So a lower limit applies than the one that shows: see `Accel.host_limit`.")
    arrays = {**death.arrays, **layouts(death.holders, death.line)}
    made = widening_on(death.line.source, arrays) if death.line else None
    limit = death.used_bytes or 0  # where it was killed
    findings += [made.finding] if made and made.bytes > limit / 10 else []
    fixes = savings(death.holders, limit, made)
    held = in_children(death.children, HOST, _cells(death))
    if held.bytes > limit / 2 > 0:
        crowded = crowd_at(held.copies, limit, min(limit, death.total_bytes or limit))
        findings.append(f"Processes that it had started held {format_bytes(held.bytes)}.")
        findings += [crowded.finding] if crowded else []
        fixes = instead_of_variables(crowded)
    return Finding(
        "host-oom",
        title,
        facts=known(used_bytes=death.used_bytes, total_bytes=death.total_bytes)
        | {"likely": not certain},
        findings=tuple(findings),
        fixes=tuple(closing(fixes, other.values(), death.machine, guarded=False)),
    )


def _cells(death: Death) -> list[str]:
    """By number. The record has only the one that was running."""
    count = death.execution_count
    return [*[""] * count, death.source] if death.source and count and count < _MOST_CELLS else []


def _from_stderr(death: Death, setup: Setup | None) -> Finding | None:
    if death.signal == "SIGILL" or death.exit_status == exit_codes.ILLEGAL_INSTRUCTION:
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
    return replace(causes[0], findings=(_ended(death), *causes[0].findings))


def _errors(lines: list[str], setup: Setup | None) -> list[Finding]:
    text = Failure("\n".join(lines), origin="output", may_be_data=True)
    found = resolve([Evidence(text, setup=setup)])
    return [d for d in found if d.severity == "error" and d.code != "process-died"]


def _unexplained(death: Death, killed: bool) -> Finding:
    findings, fixes = [], ["run the cell a piece at a time, to find the call that crashes", _DOCTOR]
    status, on_desktop = death.exit_status, _system(death) in ("windows", "macos")
    crash = exit_codes.CRASH_SIGNALS.get(death.signal or "") or exit_codes.CRASHES.get(status or 0)
    if crash and on_desktop and death.signal == "SIGBUS":
        crash = "crashed on a bus error in native code"
    if killed:
        what = "was killed or force-restarted: the two look the same"
        fixes = ["if you restarted it yourself, nothing is wrong"]
        if status:
            findings.append(f"{_ended(death)} A library that exits can leave the same.")
            fixes.append("otherwise run the cell a piece at a time, to find the call that ends it")
        elif on_desktop:
            fixes.append("check whether its server was closed, or the computer shut down")
        else:
            fixes.append(
                "if the platform allows less RAM than shows here, set `Accel.host_limit`; on a"
                " cluster, check the job's time limit"
            )
    elif status == exit_codes.CONSOLE_CLOSED:
        what, fixes = "was stopped when its console closed", ["keep Jupyter's own window open"]
    elif status is not None and not crash:
        what = f"exited with status {exit_codes.format_status(status)}"
    elif crash:
        what = crash
        findings += [f"Its exit status was {exit_codes.format_status(status)}."] if status else []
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
