"""Reads what a program was doing from the frames of its error.

It runs none of the user's code, touches no device, and keeps only numbers and strings.
"""

from __future__ import annotations

from collections.abc import Sequence

from accel_magic.diagnose.phases import from_calls
from accel_magic.model.workload import Workload
from accel_magic.program.failures import chain_of, frames_behind, library_calls
from accel_magic.program.operands import arrays_named, beyond_float32
from accel_magic.program.pauses import if_readable
from accel_magic.program.workload import loading, loops, models, tables, trainers
from accel_magic.program.workload.failed_frames import FailedFrames


def read_workload(error: BaseException | None, cells: Sequence[str]) -> Workload | None:
    """`cells` is the source of every cell so far, by its number."""
    if error is None:
        return None
    failed = FailedFrames(frames_behind(error), cells)
    calls = [call for link in chain_of(error) for call in library_calls(link)]
    workload = from_calls(calls, failed.own[-1].line if failed.own else "")
    if failed.own:
        workload = workload._replace(
            arrays=arrays_named(failed.own[-1].line, failed.own[-1].variables),
            inputs=models.inputs_on(failed.own[-1]),
            precise=frozenset().union(*(beyond_float32(f.line, f.variables) for f in failed.own)),
            mentioned=failed.mentioned(),
            filled=failed.filled(),
            assigned=failed.assigned(),
        )
    with if_readable():  # a release that we do not know leaves the phase, without its details
        if workload.table:
            return workload._replace(table=tables.read(failed, workload.table, error))
        if workload.weights:
            return loading.read(failed, workload, workload.weights)
        if workload.phase == "generation":
            return trainers.read_generation(failed, workload)
        return trainers.READERS.get(workload.library, loops.read)(failed, workload)
    return workload
