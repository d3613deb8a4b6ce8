"""Finds a dead kernel's black box, and asks the rules about it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

from accel_magic.blackbox import archive, layout
from accel_magic.blackbox.notebook import Notebook, state_folder
from accel_magic.blackbox.record import UnreadableRecordError
from accel_magic.diagnose.death import explain_death
from accel_magic.diagnose.setup.copies import stem_of
from accel_magic.model.death import Death
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.monitor.monitor import Monitor
from accel_magic.monitor.setup import gather

_Note = Callable[[str], None]


def last_death(folder: str | None, note: _Note) -> tuple[Death, Diagnosis] | None:
    """Of any notebook, or the one in `folder`."""
    folders = [Path(folder)] if folder else _folders()
    death = next((death for _, death in _read(folders, note) if death), None)
    return (death, explain_death(death)) if death else None


def unshown_death(
    notebook: Notebook, unshown: Iterable[Path], monitor: Monitor, note: _Note
) -> tuple[Death, Diagnosis] | None:
    deaths = []
    for folder, death in _read(unshown, note):
        with contextlib.suppress(OSError):
            notebook.mark_shown(folder)
        deaths += [death] if death else []
    if not deaths:
        return None
    diagnosis = explain_death(deaths[0])
    if stem := stem_of(diagnosis.facts):  # the copies on disk are the same for this kernel
        diagnosis = explain_death(deaths[0], gather(monitor.status(on_demand=False), [stem]))
    return deaths[0], diagnosis


def _folders() -> list[Path]:
    with contextlib.suppress(OSError):
        return layout.folders(state_folder())
    return []


def _read(folders: Iterable[Path], note: _Note) -> Iterable[tuple[Path, Death | None]]:
    """Leaves out those of living kernels. An unreadable one comes with None."""
    for folder in folders:
        try:
            if death := archive.read(folder):
                yield folder, death
        except UnreadableRecordError as error:
            note(f"accel_magic skipped the record of an earlier kernel, since {error}.")
            yield folder, None
