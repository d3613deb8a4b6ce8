"""What a cell did to a cluster's workers: for its footer, the history and the live view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accel_magic.model.cells import NOT_SAMPLED, SHORTEST_JUDGED_S, CellRecord, Level, Usage
from accel_magic.model.cluster import WorkerUse
from accel_magic.model.readings import HOST, device_name
from accel_magic.model.units import MIB, format_percent
from accel_magic.render import workers as words
from accel_magic.render.footer import format_kept, format_peak, is_used

_DRIFT_BYTES = 10 * MIB  # an idle worker's memory moves by less


class Peak(NamedTuple):
    """One device of one worker."""

    worker: WorkerUse
    device: str
    usage: Usage


class Part(NamedTuple):
    """A worker, or the rest summed."""

    name: str
    figures: list[str]  # of RAM, and of cards
    share: float | None = None  # of its limit, at its fullest device's peak


class Summary(NamedTuple):
    deaths: str
    parts: list[Part]
    problems: list[str]
    peak: Peak | None

    @property
    def lines(self) -> list[str]:
        parts = (f"{part.name}: {'; '.join(part.figures)}" for part in self.parts)
        return list(filter(None, [self.deaths, *parts, *self.problems]))


def summary(workers: Sequence[WorkerUse], most_named: int) -> Summary:
    peaks = sorted(filter(None, (fullest([w]) for w in workers)), key=_fullness, reverse=True)
    ranked = [peak.worker for peak in peaks]
    named = len(ranked) if len(ranked) <= most_named + 1 else most_named
    hosts = words.by_host(ranked[:named]).values()
    parts = [_part(worker) for group in hosts for worker in group]
    parts += [_summed(ranked[named:])] if ranked[named:] else []
    troubled = [(worker, problem) for worker in workers if (problem := _problem(worker))]
    return Summary(deaths(workers), parts, words.problem_lines(troubled), next(iter(peaks), None))


def history_summary(record: CellRecord) -> Summary | None:
    """None for a quick cell that left the workers alone."""
    notable = record.seconds >= SHORTEST_JUDGED_S or any(
        worker.deaths or any(u.moved_bytes >= _DRIFT_BYTES for u in worker.devices.values())
        for worker in record.workers
    )
    return summary(record.workers, 1) if record.workers and notable else None


def fullest(workers: Sequence[WorkerUse]) -> Peak | None:
    """The live view asks this of every worker in each frame, so it does little for each."""
    best, highest = None, (-1.0, 0)
    for worker in workers:
        for device, usage in worker.devices.items():
            level = words.fullness(usage.memory.peak_bytes, usage.limit_bytes)
            if level > highest and _counts(device, usage):
                best, highest = Peak(worker, device, usage), level
    return best


def deaths(workers: Sequence[WorkerUse]) -> str:
    dead = [worker for worker in workers if worker.deaths]
    times = sum(worker.deaths for worker in dead)
    often = f" {times:,} times{' in all' * (len(dead) > 1)}" if times > len(dead) else ""
    return f"{words.names(dead)} died{often}" if dead else ""


def _problem(worker: WorkerUse) -> str | None:
    for device, usage in worker.devices.items():
        if usage.problem and device == HOST:
            return usage.problem
        if usage.problem not in (None, NOT_SAMPLED):
            return f"{device}: {usage.problem}"
    measured = any(_counts(*item) for item in worker.devices.items())
    return None if measured or worker.deaths else "it did not report"


def _counts(device: str, usage: Usage) -> bool:
    return usage.memory.peak_bytes is not None and (device == HOST or is_used(usage))


def _shown(worker: WorkerUse) -> list[Peak]:
    """Its RAM, and the fullest of the cards that it used. The fuller comes first."""
    measured = [Peak(worker, *item) for item in worker.devices.items() if _counts(*item)]
    cards = [peak for peak in measured if peak.device != HOST]
    ram = [peak for peak in measured if peak.device == HOST]
    return sorted([*ram, max(cards, key=_fullness)], key=_fullness, reverse=True) if cards else ram


def _fullness(peak: Peak) -> tuple[float, int]:
    return words.fullness(peak.usage.memory.peak_bytes, peak.usage.limit_bytes)


def _part(worker: WorkerUse) -> Part:
    shown, texts = _shown(worker), []
    for _, device, usage in shown:
        name = device_name(device) + " (whole card)" * (usage.scope == "device" and device != HOST)
        figures = [f"{name} peak {words.of_limit(format_peak(usage.memory), usage.limit_bytes)}"]
        # After a death, the end less the start is of two processes, or of none.
        if not (worker.deaths or worker.unreported_s):
            figures.append(f"kept {format_kept(usage.memory)}")
        if usage.utilization_pct is not None:
            activity = "CPU" if device == HOST else "util"
            figures.append(f"{activity} {format_percent(usage.utilization_pct)}")
        texts.append(", ".join(figures))
    share, _ = _fullness(shown[0])
    return Part(words.label(worker), texts, min(share, 1) or None)


def _summed(workers: Sequence[WorkerUse]) -> Part:
    """Peaks come at different moments, so only what is kept is added up."""
    rams = [(w, w.devices[HOST]) for w in workers if HOST in w.devices]
    cards = [(w, u) for w in workers for d, u in w.devices.items() if d != HOST and is_used(u)]
    texts = []
    for name, uses in (("RAM", rams), ("card", cards)):
        if levels := [u.memory for _, u in uses if u.memory.peak_bytes is not None]:
            highest = max(levels, key=lambda level: level.peak_bytes or 0)
            text = f"{name} peaks up to {format_peak(highest)}"
            # A whole card would count once for each worker that shares it.
            kept = words.total(
                u.memory.delta_bytes if u.scope == "kernel" and not worker.unreported_s else None
                for worker, u in uses
                if not worker.deaths
            )
            texts.append(
                text if kept is None else f"{text}, kept {format_kept(Level(0, kept))} in all"
            )
    return Part(f"{len(workers):,} more on {words.hosts_of(workers)}", texts)
