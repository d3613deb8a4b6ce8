"""Explains an error from a cluster with the cluster's evidence, and none of the kernel's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from accel_magic.cluster import deaths
from accel_magic.diagnose.engine import resolve
from accel_magic.diagnose.findings import word
from accel_magic.diagnose.tasks.deaths import explain_death
from accel_magic.diagnose.tasks.errors import in_another_process, in_task
from accel_magic.model.cluster import WorkerLanes, WorkerPast
from accel_magic.model.diagnosis import Diagnosis, Evidence, Failure
from accel_magic.model.readings import HOST, DeviceStatus
from accel_magic.model.tasks import Fate, Worker
from accel_magic.monitor.history import Entry
from accel_magic.monitor.monitor import Monitor
from accel_magic.program import tasks


def is_from_cluster(error: BaseException) -> bool:
    in_dask = tasks.killed_worker(error) is not None or tasks.raised_in_task(error) is not None
    return in_dask or tasks.from_ray(error)


def explain_task(
    monitor: Monitor,
    failures: Sequence[Failure],
    error: BaseException,
    entry: Entry | None,
    sources: Sequence[str],
) -> list[Diagnosis]:
    if tasks.killed_worker(error) is not None:
        return [_death(monitor, failures, error, entry, sources)]
    # What the cell printed may be about any other worker.
    failures = [failure for failure in failures if failure.origin == "exception"]
    found = resolve(map(Evidence, failures))
    raised = tasks.raised_in_task(error)
    if raised is None or not found:
        return [word(in_another_process(finding)) for finding in found[:1]]
    client = tasks.client_of(error)
    worker = client and deaths.raiser_of(client, raised, tasks.awaited_keys(error))
    past = _past(monitor, worker) if worker else None
    devices = past.devices if past and not past.ended else ()
    cards: dict[str, DeviceStatus] = {device.id: device for device in devices if device.id != HOST}
    line = tasks.line_in_task(raised, failures[0].location, sources)
    finding = resolve(Evidence(replace(f, location=line), devices=cards) for f in failures)[0]
    return [word(in_task(finding, worker, devices, tasks.job_of(error, client, sources)))]


def _death(
    monitor: Monitor,
    failures: Sequence[Failure],
    error: BaseException,
    entry: Entry | None,
    sources: Sequence[str],
) -> Diagnosis:
    killed, client = tasks.killed_worker(error), tasks.client_of(error)
    worker = deaths.worker_of(killed.last_worker)
    fate = deaths.fate_of(client, killed) if client else Fate()
    past = _past(monitor, Worker(fate.instead) if fate.instead else worker)
    finding = explain_death(
        tasks.task_of(killed, sources),
        worker,
        fate,
        tasks.job_of(error, client, sources),
        oom_killed=bool(entry and entry.oom_killed),
    )
    diagnosis = word(replace(finding, location=failures[0].location))
    if past is None or not past.ended:
        return diagnosis
    lanes = WorkerLanes(past.name, past.host, past.timeline.lanes)
    return replace(diagnosis, chart=past.timeline._replace(lanes=(), workers=[lanes]))


def _past(monitor: Monitor, worker: Worker) -> WorkerPast | None:
    """Under `%accel attach`. Where the port is fixed, the address may be its successor's by now."""
    past = monitor.cluster.past(worker.address) if monitor.cluster else None
    return past if past and worker.pid in (None, past.pid) else None
