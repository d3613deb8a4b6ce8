"""RAM that is about to run out: the warning, and the guard's explanation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from accel_magic.diagnose.children.copies import crowd_at, instead_of_variables, share
from accel_magic.diagnose.findings import Advice, Finding, word
from accel_magic.diagnose.memory.growth import format_rate, growth_fix
from accel_magic.diagnose.memory.holders import largest, too_wide
from accel_magic.diagnose.memory.machine import other_limit
from accel_magic.diagnose.memory.widening import Widening
from accel_magic.model.children import BrokenPool
from accel_magic.model.copies import Copies, InChildren
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.holders import Holder, Holders, itemized
from accel_magic.model.machine import Machine
from accel_magic.model.readings import HOST
from accel_magic.model.snapshot import RamPressure
from accel_magic.model.units import format_bytes

_IN_PIECES = "load or compute the data a piece at a time, and `del` what you no longer need"
_GUARD_FROM_SWAP = (
    "`%accel guard on` interrupts a cell before RAM is full, and keeps your variables"
)
_SCRIPT_ENDED = "The shell or script around that work was ended too, so the rest of it did not run."
GUARD = "`%accel guard on` interrupts a cell before the kernel is killed, so your variables survive"


def on_host(holders: Sequence[Holder]) -> list[Holder]:
    return [holder for holder in holders if holder.device == HOST]


def savings(
    holders: Sequence[Holder], limit: int, widening: Widening | None = None
) -> list[Advice]:
    holders = on_host(holders)
    fixes: list[Advice] = []
    if widening and widening.bytes > limit / 10:
        fixes += widening.fixes(int(0.9 * limit) - sum(holder.bytes for holder in holders))
    top = next(iter(itemized(holders)), None)
    if top and (top.length or 0) >= 10 and top.bytes > limit / 4:
        fixes.append(growth_fix(top))
    elif stored := next((h for h in holders if h.graphs and (h.length or 0) >= 10), None):
        fixes.append(growth_fix(stored))
    # An array that is small beside the largest holder is a bystander.
    for wide in too_wide(holders, max(limit // 20, top.bytes // 4 if top else 0))[:1]:
        fixes += filter(None, [wide.layout and wide.layout.narrowing(wide.name, wide.bytes)])
    return [*fixes, _IN_PIECES]


def explain_pressure(
    pressure: RamPressure,
    counted: Holders | None,
    widening: Widening | None,
    held: InChildren | None = None,
) -> Diagnosis:
    """`held` is given where the cell's growth was in its children."""
    used, limit, own, guarded, after_failure, machine = pressure
    holders = counted.on(HOST) if counted else []
    fixes = savings(holders, limit, widening)
    findings = [f"{format_bytes(used)} of {format_bytes(limit)} is in use and cannot be reclaimed."]
    if machine and machine.swapped_bytes:
        findings.append(f"macOS has moved {format_bytes(machine.swapped_bytes)} to disk meanwhile.")
    other = other_limit(machine, limit)
    findings += other
    findings += [widening.finding] if widening and widening.bytes > limit / 10 else []
    unnamed = own - sum(holder.bytes for holder in holders)
    if own < used / 2:
        findings.append(f"Only {format_bytes(own)} of it is this kernel's.")
        fixes.insert(0, "shut down other notebooks and programs that you are not using")
    if held:
        crowded = crowd_at(held.copies, used, limit)
        findings.append(share(held, crowded))
        fixes = [*fixes[: own < used / 2], *instead_of_variables(crowded)]
    elif any(h.kind != "variable" and h.bytes > limit / 20 for h in holders):
        fixes.insert(0, "`%accel free` releases the last traceback and displayed results")
    elif counted and after_failure and unnamed > limit / 10:
        findings.append(f"No variable leads to {format_bytes(unnamed)} of it.")
        fixes.insert(0, "run `%accel free`: what an earlier error left may not have been collected")
    finding = Finding(
        "memory-pressure",
        _pressure_title(used, limit, machine),
        severity="warning",
        facts={"used_bytes": used, "total_bytes": limit},
        findings=tuple(findings),
        held=largest(holders),
        fixes=tuple(closing(fixes, other.values(), machine, guarded=guarded)),
    )
    return word(finding)


def closing(
    fixes: Sequence[Advice], more_room: Iterable[str], machine: Machine | None, *, guarded: bool
) -> list[Advice]:
    """The first fixes, then a higher limit and the guard, where those would help."""
    # The guard goes by RAM, which need not be what is short.
    offers_guard = not guarded and not (machine and machine.is_strained)
    crawls = machine and (machine.swaps_freely or machine.throttled_at_bytes)
    guard = _GUARD_FROM_SWAP if crawls else GUARD
    last = [*more_room, *[guard] * offers_guard]
    return [*fixes[: 3 - len(last)], *last]


def _pressure_title(used: int, limit: int, machine: Machine | None) -> str:
    if machine and machine.swapped_bytes:
        return "this Mac is short of memory and is swapping, which slows everything down"
    if machine and machine.commit_is_full:
        return "RAM and the page file are nearly all promised, and Windows will refuse more"
    full = f"RAM is {used / limit:.0%} full"
    if machine and machine.swaps_freely and limit == machine.ram_bytes:
        return f"{full}, and what does not fit goes to disk, which is far slower"
    if machine and limit == machine.throttled_at_bytes:
        return f"{full}, and past this job's limit Linux slows the kernel to a crawl"
    return f"{full}, and the kernel can be killed when it runs out"


def explain_guard(
    used: int,
    limit: int,
    rate: float,
    holders: Sequence[Holder],
    *,
    children: int,
    workers: int = 0,
    servers: int = 0,
    scripts: bool = False,
    broken: Sequence[BrokenPool] = (),
    mapped_bytes: int = 0,
    copies: Copies | None = None,
    threads: int = 0,
    caught: bool = False,
    ran_on: bool = False,
) -> Diagnosis:
    """`caught`: the cell's own code swallowed the interruption. `ran_on`: to the cell's end."""
    level = f"{format_bytes(used)} of {format_bytes(limit)}"
    if used > limit:
        level = f"{format_bytes(used)}, past the limit of {format_bytes(limit)}"
    findings = [f"It had reached {level}, and was growing by {format_rate(rate)}."]
    if mapped_bytes > limit / 30:  # or the footer would seem to contradict it
        findings.append(
            f"The cell's peak also has {format_bytes(mapped_bytes)} of mapped files, which the"
            " limit does not count."
        )
    holders = on_host(holders)
    fixes = savings(holders, limit)
    if children or workers or servers:
        findings += _in_children(children, workers, servers)
        findings += [_SCRIPT_ENDED] * scripts
        crowded = crowd_at(copies, used, limit)
        findings += [crowded.finding] if crowded else []
        fixes = instead_of_variables(crowded)
        holders = [holder for holder in holders if holder.bytes > limit / 20]
    if threads:
        findings.append(
            f"{'A thread' if threads == 1 else f'{threads} threads'} that the cell started had not"
            " ended by then, and may go on filling RAM: watch `%accel status`."
        )
    if caught or ran_on:
        findings.append(
            "An `except:` caught the interruption, so the work that was under way is missing from"
            " the results. `except Exception:` lets it through."
        )
    notes = ["the kernel and its variables are intact; `%accel guard off` lets the cell run on"]
    notes += [f"`{pool.name}` has lost its workers, so make that again" for pool in broken[:2]]
    if any(holder.kind == "traceback" and holder.bytes > limit / 50 for holder in holders):
        notes.append("the traceback still holds the cell's work: `%accel free` releases it")
    finding = Finding(
        "host-oom",
        "the guard interrupted this cell, which caught that and ran on"
        if ran_on
        else "the guard stopped this cell before RAM ran out",
        facts={"used_bytes": used, "total_bytes": limit, "stopped_by_guard": True},
        findings=tuple(findings),
        held=largest(holders),
        notes=tuple(notes),
        fixes=tuple(fixes),
    )
    return word(finding)


def explain_broken(pool: BrokenPool) -> Diagnosis:
    """For a later use of a pool whose workers the guard has ended."""
    which = f"`{pool.name}`" if pool.name else f"this `{pool.kind}`"
    finding = Finding(
        "process-died",
        f"the guard ended the workers of {which}, when it stopped an earlier cell",
        facts={"stopped_by_guard": True},
        findings=(f"A `{pool.kind}` does not replace workers that it has lost.",),
        fixes=(f"make {which} again, then run this cell again",),
    )
    return word(finding)


def _in_children(started: int, workers: int, servers: int) -> list[str]:
    kinds = [
        (started, "that worked for the cell, which the guard stopped too"),
        (workers, "from an earlier cell. The guard stops such workers if they go on growing"),
        (servers, "of a program that is left running, and may go on filling RAM"),
    ]
    found = [("a process" if n == 1 else f"{n} processes", rest) for n, rest in kinds if n]
    return [
        f"{'It was also' if index else 'The growth was'} in {who} {rest}."
        for index, (who, rest) in enumerate(found)
    ]
