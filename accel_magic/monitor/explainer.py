"""Asks the rules about a cell, with the live kernel's evidence."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from accel_magic.diagnose.disks import checkpoint_limit
from accel_magic.diagnose.engine import resolve
from accel_magic.diagnose.findings import Finding, FixKind, has, word
from accel_magic.diagnose.setup.absence import is_expected
from accel_magic.diagnose.setup.copies import stem_of
from accel_magic.model.diagnosis import Diagnosis, Evidence, Failure
from accel_magic.model.holders import Growth
from accel_magic.model.readings import HOST
from accel_magic.monitor.history import Entry
from accel_magic.monitor.kept import largest_keepers
from accel_magic.monitor.monitor import Monitor
from accel_magic.monitor.setup import gather
from accel_magic.monitor.tasks import explain_task, is_from_cluster
from accel_magic.monitor.who import holders
from accel_magic.probes.places import places
from accel_magic.program.checked import read_checked
from accel_magic.program.handover import read_handover
from accel_magic.program.holders.roots import Root
from accel_magic.program.origins import names_used
from accel_magic.program.quoted_lines import quoted_lines
from accel_magic.program.source import FindCellLine, lines_of
from accel_magic.program.targets import read_targets
from accel_magic.program.workload import read_workload
from accel_magic.watcher.protocol import ReadDisks

_TIMEOUT_S = 0.3
_COUNT_S = 0.15
_SURVEY_S = 0.8


class FailedCell(NamedTuple):
    """What the shell knows of the cell that is to be explained."""

    entry: Entry | None  # the last one, or None for an earlier error
    roots: Callable[[], Iterable[Root]]
    sources: Sequence[str]  # of every cell so far
    growth: Growth | None
    error: BaseException | None
    find_cell_line: FindCellLine


def explain(monitor: Monitor, failures: Sequence[Failure], failed: FailedCell) -> list[Diagnosis]:
    """The root cause, or nothing. Evidence is gathered only for an error that the rules know."""
    from_text = resolve(Evidence(failure) for failure in failures)
    if not from_text:
        return []

    def with_live_evidence() -> list[Finding]:
        live = _evidence(monitor, failures, from_text, failed)
        found = resolve(replace(live, failure=failure) for failure in failures)
        return [d for d in found if not (live.setup and is_expected(d, live.setup))]

    if (error := failed.error) is not None and is_from_cluster(error):
        told = monitor.faults.run(
            "asking the cluster",
            lambda: explain_task(monitor, failures, error, failed.entry, failed.sources),
        )
        return list(map(word, from_text[:1])) if told is None else told
    found = monitor.faults.run("live evidence", with_live_evidence)
    return list(map(word, (from_text if found is None else found)[:1]))


def _evidence(
    monitor: Monitor,
    failures: Sequence[Failure],
    from_text: Sequence[Finding],
    failed: FailedCell,
) -> Evidence:
    out_of_memory = from_text[0].code in ("device-oom", "host-oom")
    raisers = [failure.framework for failure in failures if out_of_memory]
    status = monitor.status(_TIMEOUT_S, on_demand=monitor.allocators.note_in_use(raisers))
    raised = any(failure.origin == "exception" for failure in failures)
    stems = {stem for found in from_text if (stem := stem_of(found.facts))}
    if any(has(found.fixes, FixKind.DOCTOR) for found in from_text):
        stems.add("libcudnn")  # for its quick checks
    setup = gather(status, stems, in_child=not raised)
    records = monitor.history()
    usages = records[-1].devices if failed.entry else {}

    is_last = failed.entry and failed.entry.execution_count == len(failed.sources) - 1

    def still_keeps(cell: Entry) -> bool:
        freed_since = cell.failed and cell.started < monitor.freed_at
        return cell.kept_much and cell is not failed.entry and not freed_since

    lines = quoted_lines(failures, failed.find_cell_line, failed.sources)
    evidence = Evidence(
        failures[0],
        devices={device.id: device for device in status.devices},
        kept=largest_keepers(records.where(still_keeps)),
        imported=setup.imported,
        added_bytes={device: usage.in_use.delta_bytes for device, usage in usages.items()},
        setup=setup,
        host_peak_bytes=usages[HOST].memory.peak_bytes if usages else None,
        oom_killed=bool(failed.entry and failed.entry.oom_killed),
        growth=failed.growth,
        cells=failed.sources if is_last else (),
        lines=lines,
        files={path: "".join(lines_of(path)) for path, _ in lines},
        frees_first=bool(failed.entry and failed.entry.started < monitor.freed_at),
        children=records[-1].processes if failed.entry else (),
    )
    if out_of_memory and raised:
        named = monitor.faults.run("naming holders", lambda: _holders(monitor, evidence, failed))
        workload = monitor.faults.run(
            "reading the workload", lambda: read_workload(failed.error, failed.sources)
        )
        return replace(named or evidence, workload=workload)
    if from_text[0].code == "disk-full":
        targets = read_targets(failed.error, "\n".join(failure.text for failure in failures))
        survey = monitor.watcher.disks(ReadDisks(places(), _SURVEY_S, targets))
        return replace(evidence, disks=survey, checkpoint_limit=checkpoint_limit(failed.sources))
    if from_text[0].code in ("precision-mismatch", "not-finite") and raised:
        workload = monitor.faults.run(
            "reading the workload", lambda: read_workload(failed.error, failed.sources)
        )
        return replace(evidence, workload=workload)
    if from_text[0].code == "device-assert" and raised:
        checked = monitor.faults.run(
            "reading labels and ids", lambda: read_checked(failed.error, failed.sources)
        )
        return replace(evidence, checked=checked or ())
    if from_text[0].code in ("worker-start-failed", "process-died") and raised:
        source = failed.entry.source if failed.entry else ""
        handover = monitor.faults.run(
            "reading the workers", lambda: read_handover(failed.error, source, setup.start_method)
        )
        return replace(evidence, handover=handover)
    return evidence


def _holders(monitor: Monitor, evidence: Evidence, failed: FailedCell) -> Evidence:
    counted = holders(monitor, failed.roots(), _COUNT_S)
    if failed.entry is None:  # without the cell's source, any variable may have been in use
        used = frozenset(holder.name for holder in counted.holders)
    else:
        used = names_used(failed.entry.source, failed.sources)
    return replace(evidence, holders=counted, names_used=used)
