"""The cells that have run, as one sequence of top-level statements."""

from __future__ import annotations

import ast
import functools
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from accel_magic.diagnose import names
from accel_magic.diagnose.retry.cells import Cell, NoRetry
from accel_magic.model.cells import cell_label
from accel_magic.model.timeline import Line

_MOST_CELLS = 400
_MOST_METHODS_DEEP = 3
_TRAINING = {"backward", "grad", "fit"}


@dataclass(frozen=True, eq=False)
class Statement:
    cell: Cell
    node: ast.stmt

    @property
    def time(self) -> tuple[int, int, int]:
        return self.cell.number, self.node.lineno, self.node.col_offset

    @functools.cached_property
    def binds(self) -> set[str]:
        return names.binds(self.node)

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, names.DEFINITIONS)


class Place(NamedTuple):
    """A line that was running, with the statements around it, the outermost first."""

    cell: Cell
    line: int
    around: list[ast.stmt]

    @property
    def statement(self) -> ast.stmt:
        return self.around[-1]

    @property
    def running(self) -> list[ast.stmt]:
        """Those of them that are inside the function, if it is in one."""
        depths = [n for n, node in enumerate(self.around) if isinstance(node, names.DEFINITIONS)]
        return self.around[depths[-1] + 1 :] if depths else self.around

    @property
    def scope(self) -> ast.AST:
        outer = self.around[: len(self.around) - len(self.running)]
        return outer[-1] if outer else self.cell.tree

    def calls(self, *functions: str) -> list[ast.Call]:
        """Those on the line: all of them, or those of these functions."""
        found = names.calls_in(self.statement)
        found = [call for call in found if call.lineno <= self.line <= (call.end_lineno or 0)]
        return [call for call in found if not functions or names.called(call) in functions]


class Notebook:
    def __init__(self, sources: Sequence[str], defined: Container[str]) -> None:
        """`sources` are by number, and end with the failed cell's. `defined` has today's names."""
        self.defined = defined
        recent = list(enumerate(sources))[-_MOST_CELLS:]
        self._cells = {number: Cell(number, source.strip()) for number, source in recent}
        self.failed = self._cells[len(sources) - 1]
        # A cell that was run again counts where it last ran.
        last_runs = {cell.source: cell for cell in self._cells.values()}
        self._ran = sorted(last_runs.values(), key=lambda cell: cell.number)
        self._statements: dict[int, list[Statement]] = {}

    def cell(self, number: int) -> Cell:
        if number not in self._cells:
            raise NoRetry(f"{cell_label(number)} is too far back")
        return self._cells[number]

    def statements(self, cell: Cell) -> list[Statement]:
        if cell.number not in self._statements:
            self._statements[cell.number] = [Statement(cell, node) for node in cell.tree.body]
        return self._statements[cell.number]

    def mentioning(self, word: str) -> Iterator[Statement]:
        """The statements of the cells that have it, the latest first."""
        for cell in reversed(self._ran):
            if word in cell.source:
                yield from reversed(self.statements(cell))

    def definition(self, name: str, before: Statement | None = None) -> Statement | None:
        """The statement that last bound a name before that one, or before the failed cell."""
        time = before.time if before else (self.failed.number, 0, 0)
        return next((s for s in self.mentioning(name) if s.time < time and name in s.binds), None)

    def reach(self, node: ast.AST, at: Statement | None) -> tuple[list[ast.AST], list[ast.AST]]:
        """The user's code that it runs, and the methods that the objects it makes may run later."""
        now: list[ast.AST] = [node]
        later: list[ast.AST] = []
        seen: set[str] = set()
        for part in now:  # it grows on the way
            for name in sorted(names.reads(part) - seen):
                seen.add(name)
                match (found := self.definition(name, at)) and found.node:
                    case ast.FunctionDef() as function:
                        now.append(function)
                    case ast.ClassDef(body=body, bases=bases):
                        methods = [m for m in body if isinstance(m, names.FUNCTIONS)]
                        now += [*bases, *(m for m in methods if m.name == "__init__")]
                        later += [m for m in methods if m.name != "__init__"]
        return now, later

    def trains(self, node: ast.stmt, at: Statement) -> bool:
        """Whether it may take gradients, also through a method of any of the user's classes."""
        calls = names.calls_in(*self.reach(node, at)[0])
        classes = (s.node for s in self.mentioning("class ") if isinstance(s.node, ast.ClassDef))
        methods = [m for c in classes for m in c.body if isinstance(m, names.FUNCTIONS)]
        # `model.train()` only sets a mode.
        owners = (names.root_of(call.func) for call in calls if names.called(call) == "train")
        makers = (self.definition(owner, at) for owner in owners if owner)
        made_by = map(names.called, names.calls_in(*(maker.node for maker in makers if maker)))
        reached = set(map(names.called, calls))
        for _ in range(_MOST_METHODS_DEEP):
            inner = names.calls_in(*(method for method in methods if method.name in reached))
            reached |= set(map(names.called, inner))
        return bool(reached & _TRAINING) or any(name.endswith("Trainer") for name in made_by)

    def place(self, line: Line) -> Place:
        cell = next((c for c in self._cells.values() if cell_label(c.number) == line.place), None)
        if cell is None:
            raise NoRetry(f"the line to change is in {line.place}, and not in a cell")
        spanning = (
            node
            for node in ast.walk(cell.tree)
            if isinstance(node, ast.stmt)
            and node.lineno <= line.line_number <= (node.end_lineno or 0)
        )
        around: list[ast.stmt] = []
        # Of the statements that share a line, any may have failed: it is taken to be the last.
        for node in spanning:
            while around and not any(node is part for part in ast.walk(around[-1])):
                around.pop()
            around.append(node)
        if not around:
            raise NoRetry(f"{line.place} cannot be read as Python")
        return Place(cell, line.line_number, around)
