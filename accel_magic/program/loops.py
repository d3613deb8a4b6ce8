"""Tells from a loop's bytecode whether one of its lines prepares a model's input.

Safe on any thread. Parsing the source would not be, since that can print warnings.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator, Set
from types import CodeType

_ADDING = frozenset((".append", ".extend", ".add", ".update"))


class _Statement:
    def __init__(self, offset: int) -> None:
        self.offset = offset
        self.lines: set[int] = set()
        self.reads: list[str] = []  # in order; an attribute has its dot
        self.writes: set[str] = set()
        self.fills: set[str] = set()  # containers, which keep what they had

    def spread(self, names: set[str], *, source: bool = False) -> None:
        """Keeps `names` to those whose values come from them, or from a `source`."""
        if source or not names.isdisjoint(self.reads):
            names |= self.writes | self.fills
        else:
            names -= self.writes


def names_in(code: CodeType) -> list[str]:
    """The variables and attributes that it reads, its comprehensions' too."""
    return [name for statement in _read(code)[0] for name in statement.reads]


def in_loop(code: CodeType, number: int) -> bool:
    return any(_loops_around(code, number))


@functools.lru_cache(256)
def feeds_step(
    code: CodeType, number: int, callee: str | None, steps: Set[str], *, repeated: bool = False
) -> bool:
    """Whether what a line makes goes into one of `steps`, and none of it came out of one.

    Metrics and checkpoints fail the first test, and a simulator that the model steers fails the
    second. `callee` is the user's function that the line is now in. Code that is `repeated`
    by its caller is a loop's body as a whole.
    """
    if {callee, f".{callee}"} & steps:
        return False
    for loop in [*_loops_around(code, number), *[_read(code)[0]] * repeated]:
        results: set[str] = set()
        for statement in loop:  # what one round leaves for the next
            statement.spread(results, source=not steps.isdisjoint(statement.reads))
        made: set[str] = set()
        for statement in loop:
            reads, here = statement.reads, number in statement.lines
            step = next((n for n, name in enumerate(reads) if name in steps), None)
            if step is None:
                if here and not results.isdisjoint(reads):
                    return False
                statement.spread(made, source=here)
            elif not made.isdisjoint(reads) or (here and {callee, f".{callee}"} & {*reads[step:]}):
                return True
            statement.spread(results, source=step is not None)
    return False


def _loops_around(code: CodeType, number: int) -> Iterator[list[_Statement]]:
    """The innermost first."""
    statements, spans = _read(code)
    for start, end in spans:
        loop = [statement for statement in statements if start <= statement.offset <= end]
        if any(number in statement.lines for statement in loop):
            yield loop


@functools.lru_cache(64)
def _read(code: CodeType) -> tuple[list[_Statement], list[tuple[int, int]]]:
    """Its statements, and the offsets between which each of its loops lies."""
    starts = dict(dis.findlinestarts(code))
    statements, ends, number, ended = [_Statement(0)], {}, 0, False
    for each in dis.get_instructions(code):
        name, value = each.opname, each.argval
        number = starts.get(each.offset) or number
        if "JUMP" in name and value < each.offset and "NO_INTERRUPT" not in name:
            ends[value] = each.offset
        # Amid an expression, a jump's target continues its statement.
        begins = ended or name == "FOR_ITER" or number not in statements[-1].lines
        if begins if each.is_jump_target else ended and not name.startswith(("STORE_", "UNPACK_")):
            statements.append(_Statement(each.offset))
        last = statements[-1]
        ended = name.startswith("STORE_") or name == "POP_TOP"
        names = list(value) if type(value) is tuple else [value]  # Python 3.13 pairs them
        if name == "STORE_FAST_LOAD_FAST":
            last.writes.add(names.pop(0))
            statements.append(last := _Statement(each.offset))
            name, ended = "LOAD_FAST", False
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            last.reads.append(f".{value}")
        elif name.startswith(("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")):
            last.reads += names
        elif isinstance(value, CodeType):
            last.reads += [*value.co_freevars, *names_in(value)]
        elif name == "STORE_SUBSCR":
            last.fills.update(last.reads[-2:])
        elif name.startswith("STORE_"):
            last.writes.update([f".{value}"] if name == "STORE_ATTR" else names)
        elif name == "POP_TOP" and not _ADDING.isdisjoint(last.reads[1:2]):
            last.fills.add(last.reads[0])
        if name.startswith(("LOAD_", "CALL", "STORE_", "BINARY_")):
            last.lines.add(number)
    return statements, sorted(ends.items(), key=lambda span: span[1] - span[0])
