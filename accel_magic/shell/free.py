"""`%accel free`."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from typing import Any

from IPython.core.error import UsageError

from accel_magic.frameworks.native import close_figures, open_figures
from accel_magic.model.holders import TRACEBACK
from accel_magic.model.units import MIB, format_bytes
from accel_magic.monitor.monitor import Monitor
from accel_magic.monitor.release import clear_frames, release
from accel_magic.program.frames import local_variables, shares_its_locals
from accel_magic.program.holders import count
from accel_magic.program.holders.roots import Root, frames_of, linked, traceback_roots
from accel_magic.render.view import View
from accel_magic.render.who import returned_view
from accel_magic.shell import namespace

_LARGE_BYTES = MIB
_COUNT_S = 0.4


def free(shell: Any, monitor: Monitor, names: Sequence[str]) -> View:
    known = [root.name for root in namespace.named(shell)]
    always_released = {TRACEBACK, *(root.name for root in namespace.results(shell))} - set(known)
    names = [name for name in names if name not in always_released]
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            advice = f"Did you mean '{nearest[0]}'?" if nearest else "`%accel who` lists them."
            raise UsageError(f"{name!r} is not a variable here. {advice}")
    remarks: list[str] = []

    def drop_references() -> None:
        remarks.extend(_drop_variables(shell, names))
        remarks.extend(drop_traceback(shell))
        remarks.extend(_drop_results(shell))

    returned = release(monitor, drop_references)
    kept = "Every other variable is kept" if names else "Your variables are kept"
    return returned_view(returned, [*remarks, f"{kept}: `%accel who` lists them."])


def _drop_variables(shell: Any, names: Sequence[str]) -> list[str]:
    if not names:
        return []
    closing = namespace.PYPLOT in names and bool(open_figures())
    deleted = [name for name in dict.fromkeys(names) if not (closing and name == namespace.PYPLOT)]
    remarks = [f"Deleted {_listed(deleted)}."] if deleted else []
    roots = list(namespace.named(shell))
    going = {r.name for r in roots if r.name in names or r.name.rpartition(":")[2] in names}
    for holder in count(roots, _COUNT_S).holders:
        sharers = [holder.name, *holder.aliases]
        left = [name for name in sharers if name not in going]
        if left and len(left) < len(sharers) and holder.bytes >= _LARGE_BYTES:
            remarks.append(f"{format_bytes(holder.bytes)} is still held by {_listed(left)}.")
    namespace.forget_results(shell, {id(root.value) for root in roots if root.name in going})
    namespace.forget_variables(shell, deleted)
    if closing:
        close_figures()
        remarks.append("Closed pyplot's figures.")
    return remarks


def drop_traceback(shell: Any) -> list[str]:
    errors = namespace.stored_errors(shell)
    frames = frames_of(linked(errors))
    if not any(local_variables(frame) or shares_its_locals(frame) for frame in frames):
        return []
    clear_frames(errors)
    # A cleared frame still has its function's closure, and an error has its attributes.
    if any(h.name == TRACEBACK for h in count(traceback_roots(errors), _COUNT_S).holders):
        namespace.forget_errors(shell)
        return ["Released the last error, so `%debug` has lost its variables and its stack."]
    return ["Released the last error's frames, so `%debug` has lost its variables."]


def _drop_results(shell: Any) -> list[str]:
    """Also one that a variable shares: it would outlive that variable's `del`."""
    results = list(namespace.results(shell))
    holders = count(results, _COUNT_S).holders
    large = {name for h in holders if h.bytes >= _LARGE_BYTES for name in (h.name, *h.aliases)}
    dropped: list[Root] = [result for result in results if result.name in large]
    namespace.forget_results(shell, {id(result.value) for result in dropped})
    numbered = [result.name for result in dropped if result.name.startswith("Out")]
    remarks = [f"Released {_listed(numbered)} from the output cache."] if numbered else []
    if any(result.name == namespace.COLABS_TABLE for result in dropped):
        remarks.append(f"Released {namespace.COLABS_TABLE}: to make it interactive, show it again.")
    return remarks


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return ", ".join(f"`{name}`" for name in names[:6]) + more
