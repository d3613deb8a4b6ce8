"""What works where worker processes start afresh, and so have nothing that a cell defined."""

from __future__ import annotations

import re
from collections.abc import Sequence

from accel_magic.diagnose.findings import Advice, Finding
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.setup import Setup

CODE = "worker-start-failed"
_BY_DEFAULT = "Workers start afresh on Windows and macOS, and on Linux from Python 3.14."
_ON_REQUEST = "These workers were started afresh, not as copies of this kernel."
_ONLY_FILES = "They can import from a file, but have nothing that a cell defined."
_FORKED = re.compile(r"Process Fork(?:PoolWorker|Process)-")
# The pool that datasets uses. It sends a function's code, but not its globals.
BY_VALUE = re.compile(r"multiprocess[/\\]pool\.py")
NO_WORKERS = "pass `num_workers=0` to the `DataLoader`, which then loads in this process"
FORK = 'multiprocessing_context="fork"'


def can_fork(setup: Setup | None) -> bool:
    """On Linux, where Python 3.14 chose forkserver. Whoever chose spawn there had a reason."""
    return bool(setup and setup.system in ("linux", "wsl") and setup.start_method == "forkserver")


def listed(names: Sequence[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def move_to_file(names: Sequence[str]) -> str:
    """Objects that were made from the cell's classes stay theirs, so they have to be made again."""
    module = f"{names[0].lower()}_code"
    return (
        f"move {listed(names)}, with the imports and helpers needed, into a cell that starts with"
        f" `%%writefile {module}.py`; then run `from {module} import {', '.join(names)}`, and make"
        f" again whatever was made from {'them' if names[1:] else 'it'}"
    )


def not_found(names: Sequence[str], evidence: Evidence) -> Finding:
    """A worker was handed these, of the user's, and could not look them up."""
    handover = evidence.handover
    forked = not handover.afresh if handover else bool(_FORKED.search(evidence.failure.text))
    early = ["define it before you make the pool: forked workers have only what existed by then"]
    forks_by_default = evidence.setup and evidence.setup.start_method == "fork"
    why = _ON_REQUEST if forks_by_default or (handover and handover.to_ranks) else _BY_DEFAULT
    return Finding(
        CODE,
        f"a worker process cannot find {listed(names)}",
        cause="not-found",
        facts={"name": names[0]},
        location=evidence.failure.location,
        findings=() if forked else (f"{why} {_ONLY_FILES}",),
        fixes=(*early * forked, move_to_file(names), *other_ways(evidence)),
    )


def other_ways(evidence: Evidence) -> list[Advice]:
    """Those that leave the user's code where it is."""
    handover = evidence.handover
    if handover is None:
        shows_all = evidence.cells and all(child.role != "program" for child in evidence.children)
        if shows_all and not any("num_workers" in cell for cell in evidence.cells):
            return []
        return [f"or, if they are a loader's workers, {NO_WORKERS}"]
    if handover.to_ranks:
        return []
    if not handover.to_loader:
        return ["or use `joblib.Parallel`, which sends a cell's functions along with the work"]
    fork = f"or pass `{FORK}` to the `DataLoader`, whose workers are then copies of this kernel"
    return [*[fork] * can_fork(evidence.setup), f"or {NO_WORKERS}"]
