"""Says which names hold the kernel's memory. Shared memory is counted once, under one of them."""

from __future__ import annotations

import collections
import contextlib
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from accel_magic.frameworks.kinds import GRAPHS, Kind, name_of
from accel_magic.gc_pause import no_collections
from accel_magic.model.holders import TRACEBACK, Holder, Holders
from accel_magic.model.readings import HOST
from accel_magic.model.units import KIB, shorten
from accel_magic.program.holders.describe import describe, layout_of
from accel_magic.program.holders.mapped import resolve_borrowed
from accel_magic.program.holders.roots import Root
from accel_magic.program.holders.walk import PLAIN, Readers, Walk, builtin_base

_WALKING_SHARE = 0.5  # of the time; adding up takes most of the rest
_PAGES_SHARE = 0.2  # for telling which pages of mapped files were written
_GLANCE_S = 0.001
_LATE_GLANCES_S = 0.25  # where the time went to other threads or programs
_SMALLEST_BYTES = 64 * KIB
_MOST_ROWS = 500
_ALIAS_SHARE = 0.01
_LEAST_ALIAS_BYTES = 32 * KIB  # objects of one library share its functions and strings
_KIND_ORDER = {"variable": 0, "output": 1, "traceback": 2}
_FORM_ORDER: dict[str | None, int] = {"model": 0, "table": 0, "optimizer": 1, "figures": 4}
_MOST_REVISITED = 24


@dataclass
class _Claim:
    """One object, under each of its names."""

    roots: list[Root]
    kind: Kind | None
    walk: Walk | None = None
    owned: dict[str, collections.Counter[str]] = field(default_factory=dict)  # by device and role
    sharers: dict[str, collections.Counter[int]] = field(default_factory=dict)  # by their place


def count(roots: Iterable[Root], seconds: float, *, mid_cell: bool = False) -> Holders:
    """What the roots hold, as far as can be told in that time."""
    deadline = time.perf_counter() + seconds * _WALKING_SHARE
    cpu_deadline = time.thread_time() + seconds * _WALKING_SHARE
    readers = Readers(mid_cell=mid_cell)
    with no_collections():
        claims = _claims(roots, readers, deadline)
        complete = _walk(claims, readers, deadline, cpu_deadline)
        claims = [claim for claim in claims if claim.walk and claim.walk.found]
        walks = [claim.walk for claim in claims if claim.walk]
        resolve_borrowed(walks, time.perf_counter() + seconds * _PAGES_SHARE)
        _share_out(claims)
        unsized = list(_unsized(claims))
        holders = _merge_traceback(list(_rows(claims, readers)))
    holders.sort(key=lambda holder: -holder.bytes)
    estimated = not complete or any(walk.estimated for walk in walks)
    incomplete = not complete or any(walk.at_least for walk in walks)
    return Holders(
        holders, estimated, unsized, incomplete, readers.caveats(), readers.graphs_hidden
    )


def _claims(roots: Iterable[Root], readers: Readers, deadline: float) -> list[_Claim]:
    claims: dict[int, _Claim] = {}
    halfway = (time.perf_counter() + deadline) / 2
    for number, root in enumerate(roots):
        if number % 1024 == 1023 and time.perf_counter() > halfway:
            claims[0] = _Claim([], None)  # never walked, which marks the count as incomplete
            break
        read, kind = readers.of(root.value)
        is_number = type(root.value) is int or type(root.value) is float
        if not is_number and (read or issubclass(type(root.value), type)):
            claims.setdefault(id(root.value), _Claim([], kind)).roots.append(root)
    for claim in claims.values():
        claim.roots.sort(key=lambda root: (_KIND_ORDER[root.kind], root.function is not None))
    return list(claims.values())


def _walk(claims: Sequence[_Claim], readers: Readers, deadline: float, cpu_deadline: float) -> bool:
    """A glance at each, the newest first. Then the largest share the time that is left."""
    glance_s = min(_GLANCE_S, (deadline - time.perf_counter()) / 2 / (len(claims) or 1))
    give_up = time.perf_counter() + _LATE_GLANCES_S
    with contextlib.suppress(MemoryError):
        newest_first = claims[::-1]
        for claim in sorted(newest_first, key=_urgency):
            now = time.perf_counter()
            in_time = now < deadline or (claim.kind and now < deadline + 0.02)
            if claim.roots and (in_time or (now < give_up and time.thread_time() < cpu_deadline)):
                claim.walk = Walk(claim.roots[0].value, readers, now + glance_s)
        large = [claim for claim in claims if claim.walk and claim.walk.cut_short]
        large = sorted(large, key=_precedence_in_time)[:_MOST_REVISITED]
        for number, claim in enumerate(large):
            now = time.perf_counter()
            allowed = (deadline - now) / (len(large) - number)
            if allowed > 2 * _GLANCE_S:
                claim.walk = Walk(claim.roots[0].value, readers, now + allowed)
    return all(claim.walk for claim in claims)


def _urgency(claim: _Claim) -> bool:
    top_level = all(root.kind == "variable" and not root.function for root in claim.roots)
    return claim.kind is None and top_level


def _precedence_in_time(claim: _Claim) -> tuple[bool, float]:
    return _urgency(claim), -sum(f.bytes for f in claim.walk.found.values()) if claim.walk else 0


def _share_out(claims: list[_Claim]) -> None:
    """An array owns its own data. The rest goes to models, then to whoever holds the most."""
    claims.sort(key=_precedence)
    owners: dict[int, _Claim] = {}
    for claim in claims:
        value = claim.roots[0].value
        is_array = claim.kind and claim.kind.form == "array" and name_of(type(value)) != "Parameter"
        if is_array and claim.walk and claim.roots[0].kind == "variable":
            for address, found in claim.walk.found.items():
                if found.role != GRAPHS:
                    owners.setdefault(address, claim)
    for place, claim in enumerate(claims):
        for address, found in claim.walk.found.items() if claim.walk else ():
            owner = owners.setdefault(address, claim)
            if found.device not in owner.owned:
                owner.owned[found.device] = collections.Counter()
                owner.sharers[found.device] = collections.Counter()
            if owner is claim or found.split:
                owner.owned[found.device][found.role] += int(found.bytes)
            if owner is not claim:
                owner.sharers[found.device][place] += int(found.bytes)


def _precedence(claim: _Claim) -> tuple[int, int, float]:
    root = claim.roots[0]
    if root.kind == "traceback" and root.function is None:
        return len(_KIND_ORDER), 0, 0  # it has what its named variables leave
    form = claim.kind.form if claim.kind else None
    if layout := layout_of(root.value, claim.kind) if form == "array" else None:
        return _KIND_ORDER[root.kind], 3, -math.prod(layout.shape)  # the whole before its views
    found = claim.walk.found.values() if claim.walk else ()
    size = sum(part.bytes for part in found if form is None or part.role != PLAIN)
    return _KIND_ORDER[root.kind], _FORM_ORDER.get(form, 2), -size


def _rows(claims: Sequence[_Claim], readers: Readers) -> Iterator[Holder]:
    graphs_hidden = readers.graphs_hidden
    shares = [(roles.total(), c, device) for c in claims for device, roles in c.owned.items()]
    for size, claim, device in sorted(shares, key=lambda share: -share[0])[:_MOST_ROWS]:
        graphs = any(GRAPHS in roles for roles in claim.owned.values())
        unweighed = graphs and graphs_hidden  # and so perhaps far larger than it seems
        if size < _SMALLEST_BYTES and not (unweighed and builtin_base(claim.roots[0].value)):
            continue
        root, *others = claim.roots
        sharers = claim.sharers[device].items()
        least = max(size * _ALIAS_SHARE, _LEAST_ALIAS_BYTES)
        others += [r for n, held in sharers if held >= least for r in claims[n].roots]
        what, form, layout, length, scalars, library, item_layout = describe(
            root.value, readers, claim.owned[device], graphs=graphs
        )
        if (
            claim.walk
            and not others
            and form != "figures"
            and sum(f.bytes for f in claim.walk.found.values() if f.split) > size / 4
        ):
            what += ", whose items repeat or are shared"
        what += " (not counted)" * (unweighed and form in ("array", "container"))
        script = next((root.script for root in claim.roots if root.script), None)
        what += f", kept by `%run {script}`" if script else ""
        names = (TRACEBACK if other.kind == "traceback" else other.name for other in others)
        yield Holder(
            root.name,
            device,
            size,
            what,
            root.kind,
            form,
            tuple(name for name in dict.fromkeys(names) if name != root.name),
            layout,
            length,
            graphs,
            scalars,
            root.function,
            estimated=bool(claim.walk and claim.walk.estimated),
            library=library,
            item_layout=item_layout,
            # Gradients and an optimizer's state make up to three times as much again.
            weights=claim.owned[device]["parameters"] >= size / 6,
            at_least=bool(claim.walk and claim.walk.at_least),
            script=script,
        )


def _unsized(claims: Sequence[_Claim]) -> Iterator[Holder]:
    for claim in claims:
        root, *others = claim.roots
        if claim.walk and claim.walk.unsized and root.kind == "variable" and not root.function:
            what = shorten(name_of(type(root.value)), 40)
            aliases = tuple(other.name for other in others if other.name != root.name)
            yield Holder(root.name, HOST, 0, what, aliases=aliases)


def _merge_traceback(holders: list[Holder]) -> list[Holder]:
    """One row for each device, which names the largest of the failed calls' variables."""
    merged = [holder for holder in holders if holder.kind != "traceback"]
    for device in {holder.device for holder in holders if holder.kind == "traceback"}:
        parts = [h for h in holders if h.kind == "traceback" and h.device == device]
        named = [part.label for part in parts if part.function]
        what = "the last error's variables" + (f": {', '.join(named[:2])}" if named else "")
        size = sum(part.bytes for part in parts)
        estimated = any(part.estimated for part in parts)
        row = Holder(TRACEBACK, device, size, what, "traceback", estimated=estimated)
        merged.append(row._replace(parts=tuple(parts), at_least=any(p.at_least for p in parts)))
    return merged
