"""The watcher's records of children, completed with what only the kernel knows."""

from __future__ import annotations

import os
import signal
from collections.abc import Container, Iterable, Mapping, Sequence

from accel_magic.devices.numbering import hidden_id
from accel_magic.model.children import Child, Role, count, grouped, title
from accel_magic.model.holders import Holder
from accel_magic.model.ranks import RankEnd
from accel_magic.model.readings import HOST
from accel_magic.model.units import MIB, format_bytes

_MOST_HOLDERS = 6
_IDLE_BYTES = 8 * MIB
_SIGNAL_NAMES = {known.value: known.name for known in signal.Signals}


def numbered(children: Iterable[Child], ids: Mapping[str, str]) -> tuple[Child, ...]:
    """With each card under its id, in place of its UUID."""

    def by_id(sizes: Mapping[str, int]) -> dict[str, int]:
        return {
            HOST if key == HOST else ids.get(key) or hidden_id(key): size
            for key, size in sizes.items()
        }

    return tuple(
        child._replace(peak_bytes=by_id(child.peak_bytes), last_bytes=by_id(child.last_bytes))
        for child in children
    )


def with_command_code(children: Sequence[Child], code: int | None) -> Sequence[Child]:
    """Gives a `!command` its status, where the system did not keep that for the watcher."""
    if code is None:
        return children
    ended = [c for c in children if c.parent_pid == os.getpid() and c.ended_at is not None]
    if len(ended) != 1 or ended[0].signal or ended[0].exit_status is not None:
        return children
    # IPython negates a signal's number, and takes any status over 128 for one, as shells do.
    if name := _SIGNAL_NAMES.get(-code):
        command = ended[0]._replace(signal=name)
    else:
        command = ended[0]._replace(exit_status=code if code >= 0 else 128 - code)
    return [command if child is ended[0] else child for child in children]


def without_shells(children: Sequence[Child]) -> list[Child]:
    """Leaves out a shell that only waited for its commands, and passed on how one ended.

    Some shells become the command and others stay, so the rows would depend on `$SHELL`.
    """
    found = {child.pid: child for child in children}
    for shell in (c for c in children if c.shell and sum(c.peak_bytes.values()) < _IDLE_BYTES):
        if not (commands := [child for child in children if child.parent_pid == shell.pid]):
            continue
        first, ending = commands[0], _as_a_shell_tells(shell)
        is_unknown = first.ended_at is not None and _as_a_shell_tells(first) is None
        if is_unknown and not commands[1:] and isinstance(ending, str) and first.pid in found:
            commands[0] = found[first.pid] = first._replace(signal=ending)
        if not ending or ending in map(_as_a_shell_tells, commands):
            del found[shell.pid]
    return list(found.values())


def _as_a_shell_tells(child: Child) -> str | int | None:
    """A signal's name or an exit status. A shell exits with 128 plus its command's signal."""
    return child.signal or _SIGNAL_NAMES.get((child.exit_status or 0) - 128, child.exit_status)


def signals_under_shells(children: Sequence[Child]) -> list[int]:
    """Those that ended a shell's commands."""
    shells = {child.pid for child in children if child.shell}
    names = {child.signal for child in children if child.parent_pid in shells}
    return [number for number, name in _SIGNAL_NAMES.items() if name in names]


def with_ranks(children: Sequence[Child], ranks: Sequence[RankEnd]) -> list[Child]:
    """Adds what their launcher knew: a fork does not show its rank."""
    by_pid = {end.pid: end for end in ranks}
    found = []
    for child in children:
        if end := by_pid.get(child.pid):
            child = child._replace(role="rank", rank=end.rank)
            if child.ended_at is not None and child.exit_status is None and not child.signal:
                child = child._replace(exit_status=end.exit_status, signal=end.signal)
        found.append(child)
    return found


def with_roles(
    children: Sequence[Child], in_pools: Container[int], told: Mapping[int, Role] | None = None
) -> list[Child]:
    """Names the plain workers that the kernel knows as a pool's, or an explanation told of.

    A pool forgets a worker that it has replaced. Where one may be that, its like stay unnamed too,
    or they would no longer be counted together.
    """
    plain = [child for child in children if child.role is None]
    known = [child for child in plain if child.pid in in_pools]
    least = max((child.peak_bytes.get(HOST, 0) for child in known), default=0) / 4
    forgotten = (c for c in plain if c.pid not in in_pools and c.ended_at is not None)
    roles = dict(told or {})
    if all(child.peak_bytes.get(HOST, 0) < max(least, _IDLE_BYTES) for child in forgotten):
        roles |= {child.pid: "pool" for child in known}
    return [child._replace(role=child.role or roles.get(child.pid)) for child in children]


def as_holders(children: Sequence[Child]) -> list[Holder]:
    """A row for each kind of living child, on each device where it holds memory."""
    rows = []
    for device in {device for child in children for device in child.last_bytes}:
        there = [child for child in children if child.last_bytes.get(device)]
        for group in grouped(there, _MOST_HOLDERS):
            sizes = [child.last_bytes[device] for child in group]
            commands = {child.command for child in group}
            what = "child process" if count(group) == 1 else "child processes"
            what += f", `{commands.pop()}`" if len(commands) == 1 else ""
            what += f", up to {format_bytes(max(sizes))} each" if sizes[1:] else ""
            rows.append(Holder(title(group), device, sum(sizes), what, "process"))
    return [row for row in rows if row.bytes >= MIB]
