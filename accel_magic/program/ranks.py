"""Reads how every rank ended from the launcher's frames. Its exception tells of only one."""

from __future__ import annotations

import contextlib
import os
import pickle
import traceback
from typing import NoReturn

from accel_magic.diagnose.children.reports import ending
from accel_magic.frameworks.kinds import name_of, stored
from accel_magic.model.ranks import RankEnd
from accel_magic.program.frames import library_variables

_FAILURES = ("ChildFailedError", "ProcessRaisedException", "ProcessExitedException")
_LONGEST = 60_000  # characters


class _TextOnly(pickle.Unpickler):
    """It looks up no name, so a file can make it run nothing."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(name)


def read_ranks(error: BaseException) -> tuple[RankEnd, ...]:
    """Those that raised come first, in that order."""
    if name_of(type(error)) not in _FAILURES:
        return ()
    context = stored(_context(error))
    processes, files = context.get("processes"), context.get("error_files")
    if type(processes) is not list or type(files) is not list:
        return ()
    found = []
    for rank, (process, path) in enumerate(zip(processes, files, strict=False), _first_rank(error)):
        child = stored(stored(process).get("_popen"))
        pid, code = child.get("pid"), child.get("returncode")
        written_at, text = _error_file(path)
        fields = ending(code) if type(code) is int else {}
        found.append((written_at, RankEnd(rank, pid, **fields, traceback=text, shown=False)))
    return tuple(end for _, end in sorted(found, key=lambda entry: entry[0]))


def _context(error: BaseException) -> object:
    """What `start_processes` returned, which the elastic launcher's agent keeps too."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        variables = library_variables(frame)
        of_agent = stored(stored(variables.get("agent")).get("_pcontext")).get("_pc")
        for context in (variables.get("self"), of_agent):
            if name_of(type(context)) in ("ProcessContext", "SpawnContext"):
                return context
    return None


def _first_rank(error: BaseException) -> int:
    """Of this machine, in a job of several."""
    failures = stored(error).get("failures")
    for rank, failure in failures.items() if type(failures) is dict else ():
        if type(rank) is int and type(local := stored(failure).get("local_rank")) is int:
            return rank - local
    return 0


def _error_file(path: object) -> tuple[float, str]:
    """When it was written, and the traceback. A rank that was stopped may have left half."""
    if type(path) is str:
        with contextlib.suppress(Exception), open(path, "rb") as file:
            if type(text := _TextOnly(file).load()) is str:
                return os.fstat(file.fileno()).st_mtime, text[-_LONGEST:]
    return float("inf"), ""
