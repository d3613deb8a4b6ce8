"""Finds the memory that one object keeps alive, running none of its code and within a deadline.

A large container is sampled, and what only one sampled item holds is scaled up to the whole.
"""

from __future__ import annotations

import collections
import gc
import itertools
import math
import sys
import threading
import time
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from accel_magic.frameworks import objects
from accel_magic.frameworks.kinds import (
    UNSIZED,
    Contents,
    Kind,
    lineage,
    namespace_of,
    stored,
    stride,
)
from accel_magic.frameworks.stack_signs import in_model
from accel_magic.model.readings import HOST
from accel_magic.program.pauses import from_signal_handler
from accel_magic.program.stacks import is_library, module_of, other_threads, stack_of

PLAIN = "Python objects"
_SMALL = 32  # items; up to here a container is followed like any object
_MOST_ATTRIBUTES = 128
_FEWEST_SAMPLED = 3
_MOST_ITERATED = 200_000  # of a container that cannot be indexed
_NESTED_SHARE = 8
_MOST_UNFINISHED = 0.2  # of a sample's items, for it to stand for the whole
_ATOMS = (int, float, complex, str, bytes, bytearray)
_COLLECTIONS = (list, tuple, dict, set, frozenset, collections.deque)
_DEAD_ENDS = {
    *(f"builtins.{name}" for name in ("NoneType", "bool", "module", "code", "type")),
    "asyncio.AbstractEventLoop",
    "IPython.InteractiveShell",
    "ipykernel.Kernel",
    "ipykernel.OutStream",  # every thread refers to it
    "logging.Logger",
    "traitlets.Configurable",
    "accel_magic.Extension",
    "accel_magic.Monitor",
}


@dataclass(slots=True)
class Found:
    device: str
    bytes: float
    role: str
    parent: Found | None
    borrowed: int = 0  # the length of a block that may lie inside another, or in a mapped file
    shared: bool = False  # reached more than once
    references: int = 1  # to the sampled item that it belongs to
    split: bool = False  # `bytes` is only this holder's part of it


# An object's own size, and what it holds.
_Reader = Callable[[Any], tuple[int, Contents]]
_Pending = tuple[object, Found | None]
_NOTHING = Contents()


def builtin_base(value: object) -> Any:
    return next((base for base in _COLLECTIONS if issubclass(type(value), base)), None)


def _users_code_runs_elsewhere() -> bool:
    codes = (code for thread in other_threads() for code, _ in stack_of(thread))
    return any(not is_library(code) or in_model(module_of(code), code.co_name) for code in codes)


class Readers:
    """How to read each class, for one count. They go by id: a metaclass may define `__hash__`."""

    def __init__(self, *, mid_cell: bool = False) -> None:
        self._threaded = _users_code_runs_elsewhere()
        self.careful = mid_cell or self._threaded  # a backward pass may be under way
        self._known: dict[int, tuple[_Reader | None, Kind | None]] = {}
        self.kept_alive: list[object] = []  # so that no id is used twice
        self.unread: set[str] = set()  # the nouns of arrays whose reader failed

    def of(self, value: object) -> tuple[_Reader | None, Kind | None]:
        kind = type(value)
        known = self._known.get(id(kind))
        if known is None:
            framework_kind = objects.kind_of(kind)
            if self.careful and framework_kind and framework_kind.safe_contents:
                framework_kind = framework_kind._replace(contents=framework_kind.safe_contents)
            if framework_kind and framework_kind.locks and self._at_work(framework_kind.library):
                framework_kind = framework_kind._replace(contents=UNSIZED.contents, layout=None)
            known = self._known[id(kind)] = _reader(kind, framework_kind), framework_kind
            self.kept_alive.append(kind)
        return known

    @property
    def graphs_hidden(self) -> bool:
        return self.careful or any(kind.hides_graphs for kind in self._kinds_met())

    def _kinds_met(self) -> list[Kind]:
        return [kind for _, kind in self._known.values() if kind]

    def caveats(self) -> list[str]:
        return [
            *(f"Not every {noun} could be read and counted." for noun in sorted(self.unread)),
            *dict.fromkeys(kind.caveat for kind in self._kinds_met() if kind.caveat),
        ]

    def _at_work(self, library: str | None) -> bool:
        threads = (threading.get_ident(), *other_threads())
        modules = (module_of(code) for thread in threads for code, _ in stack_of(thread))
        return self._threaded or any((name or "").partition(".")[0] == library for name in modules)


def _reader(kind: type, known: Kind | None) -> _Reader | None:
    if known and (contents := known.contents):
        return lambda value: (object.__sizeof__(value), contents(value))
    if not _DEAD_ENDS.isdisjoint(objects.ancestry(kind)):
        return None
    for atom in _ATOMS:
        if issubclass(kind, atom):
            size: Any = atom.__sizeof__
            return lambda value: (-(-size(value) // 16) * 16, _NOTHING)
    for base in _COLLECTIONS:
        if issubclass(kind, base):
            return lambda value: _collection(base, value)
    if kind is types.FrameType:
        return lambda value: (0, Contents((), _without_caller(value)))
    sizers = (namespace_of(base).get("__sizeof__") for base in lineage(kind))
    in_c: Any = next(sizer for sizer in sizers if type(sizer) is types.MethodDescriptorType)
    unsized = objects.hides_memory(kind)
    return lambda value: (in_c(value) + 16, Contents((), gc.get_referents(value), 0, unsized))


def _without_caller(frame: types.FrameType) -> list[object]:
    return [value for value in gc.get_referents(frame) if type(value) is not types.FrameType]


def _collection(base: Any, value: Any) -> tuple[int, Contents]:
    length = base.__len__(value)
    step = stride(length)
    if base is list or base is tuple:
        items = list(base.__getitem__(value, slice(None, None, step)))
    elif base is dict:
        if dict.__contains__(value, "__spec__") or dict.__contains__(value, "__builtins__"):
            return 0, _NOTHING  # a module's globals
        size = base.__sizeof__(value) + 16
        if length <= _MOST_ATTRIBUTES:  # such values are too unlike for a sample
            attributes = [] if type(value) is dict else [stored(value)]
            return size, Contents((), [*dict.values(value), *dict.keys(value), *attributes])
        views = (dict.values(value), dict.keys(value))
        return size, Contents((), [Contents((), _spread(view, length), length) for view in views])
    else:
        items = _spread(base.__iter__(value), length)
    if type(value) is not base and length <= _SMALL:
        items.append(stored(value))
    return base.__sizeof__(value) + 16, Contents((), items, length if length > _SMALL else 0)


def _spread(items: Iterable[Any], length: int) -> list[Any]:
    reach = min(length, _MOST_ITERATED)
    return list(itertools.islice(items, 0, reach, stride(reach * 4 if length > reach else reach)))


class Walk:
    def __init__(self, root: object, readers: Readers, deadline: float) -> None:
        self.found: dict[int, Found] = {}
        self.estimated = False
        self.cut_short = False  # more time would find more
        self.at_least = False  # some of it is neither counted nor stood for by a sample
        self.unsized = False
        self._readers = readers
        self._order: list[Found] = []
        is_users_class = issubclass(type(root), type) and objects.is_users(root)  # type: ignore[arg-type]
        starts = gc.get_referents(root) if is_users_class else [root]
        self._follow([(start, None) for start in starts], deadline, deadline)

    def _follow(self, starts: list[_Pending], deadline: float, sampling_deadline: float) -> None:
        pending = collections.deque(starts)
        large: list[tuple[Contents, Found]] = []
        steps = 0
        while pending:
            steps += 1
            if steps % 64 == 0 and time.perf_counter() > deadline:
                self.estimated = self.cut_short = self.at_least = True
                break
            contents, found = self._visit(*pending.popleft())
            if found and (contents.population or len(contents.children) > 3 * _MOST_ATTRIBUTES):
                large.append((contents, found))
            elif contents.children:
                pending += [(child, found) for child in contents.children]
        for number, (contents, found) in enumerate(large):
            now = time.perf_counter()
            if number and now > deadline:
                self.estimated = self.cut_short = self.at_least = True
                break
            self._sample(contents, found, now + (sampling_deadline - now) / (len(large) - number))

    def _visit(self, value: object, parent: Found | None) -> tuple[Contents, Found | None]:
        if type(value) is Contents:  # a dict's keys, or its values
            return value, parent
        if earlier := self.found.get(id(value)):
            earlier.shared = True
            return _NOTHING, None
        read, kind = self._readers.of(value)
        if read is None:
            return _NOTHING, None
        try:
            size, contents = read(value)
        except Exception as error:  # half made, changed by another thread, or of an unknown release
            if isinstance(error, MemoryError) or from_signal_handler(error):
                raise
            if kind and kind.form == "array":
                self._readers.unread.add(kind.noun)
            return _NOTHING, None
        if kind and kind.form != "array":  # graph nodes and Arrow's chunks are made on demand
            self._readers.kept_alive.append(value)
        self.unsized |= contents.unsized
        found = self._note(id(value), Found(HOST, size, PLAIN, parent))
        for block in contents.blocks:
            if earlier := self.found.get(block.address):
                earlier.shared = True
                earlier.bytes = max(earlier.bytes, block.bytes)
                earlier.borrowed = block.borrowed and earlier.borrowed and int(earlier.bytes)
            elif block.bytes:
                part = Found(
                    block.device, block.bytes, block.role, found, block.borrowed * block.bytes
                )
                self._note(block.address, part)
        return contents, found

    def _note(self, address: int, found: Found) -> Found:
        self.found[address] = found
        self._order.append(found)
        return found

    def _sample(self, contents: Contents, container: Found, deadline: float) -> None:
        items, first = contents.children, len(self._order)
        visited, unfinished, repeats, at_least = 0, 0, False, self.at_least
        drawn: set[int] = set()
        for index in _shuffled(len(items)):
            now = time.perf_counter()
            if now > deadline and visited >= (_FEWEST_SAMPLED if container.parent is None else 1):
                self.cut_short = True
                break
            visited += 1
            if id(items[index]) in drawn:
                repeats = True
                continue
            # An item is followed to its end if at all possible: a part of one would bias the rest.
            grace = max(deadline, now) + 0.002
            # Less the sample's reference and the call's. One that C holds may have no other.
            references = max(1, sys.getrefcount(items[index]) - 2)
            known, self.at_least = len(self._order), False
            self._follow([(items[index], container)], grace, now + (deadline - now) / _NESTED_SHARE)
            unfinished += self.at_least
            if added := self._order[known:]:
                drawn.add(id(items[index]))
                # References from its own parts, as to a figure, do not make an item a shared one.
                references = 1 if added[0].shared else references
                for found in added:
                    found.shared, found.references = False, references
        self.at_least = at_least or unfinished > visited * _MOST_UNFINISHED
        population = contents.population or len(items)
        if 0 < visited < population:
            self.estimated = True
            sample, factor = self._order[first:], population / visited
            self.at_least |= _scale(sample, container, factor, visited, repeats)


def _shuffled(count: int) -> Iterable[int]:
    """Every index once, in an order whose every beginning is spread over the whole."""
    step = next(n for n in itertools.count(int(count * 0.618) or 1) if math.gcd(n, count) == 1)
    return (n * step % count for n in range(count))


def _scale(
    sample: list[Found], container: Found, factor: float, visited: int, repeats: bool
) -> bool:
    """Returns whether most of the sample stands only for itself, with more like it unseen."""
    for found in sample:  # parents come first
        parent = found.parent
        found.shared |= parent is not None and parent is not container and parent.shared
    own = [found for found in sample if not found.shared]
    largest = max(own, key=lambda found: found.bytes, default=None)
    # One giant among many small items stands for itself alone.
    before = sum(found.bytes for found in own)
    if largest and visited > 2 and largest.bytes > 0.8 * before:
        largest.shared = True
    for found in own:
        if not found.shared:
            # An item with many references has as many chances to be drawn, here or elsewhere.
            found.split |= factor > found.references > 1
            if repeats:  # those chances are here, and overlap: this is the chance of any draw
                found.bytes /= 1 - (1 - 1 / factor) ** found.references
            else:
                found.bytes *= max(1, factor / found.references)
        found.references = 1
    return factor > 2 and not repeats and sum(found.bytes for found in own) < 1.2 * before
