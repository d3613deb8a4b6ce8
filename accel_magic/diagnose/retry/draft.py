"""A retry while it is being written."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from accel_magic.diagnose import names
from accel_magic.diagnose.retry import rerun
from accel_magic.diagnose.retry.cells import Cell, Edit, NoRetry
from accel_magic.diagnose.retry.notebook import Notebook, Place, Statement
from accel_magic.diagnose.retry.redo import Redo
from accel_magic.model.changes import Retry
from accel_magic.model.timeline import Line

_HEADER = re.compile(r"(?:%%.*\n)*")  # a cell magic must stay on the first line
_FREE = re.compile(r"^%accel +free\b(.*)", re.M)


class Draft:
    def __init__(self, notebook: Notebook, trail: Sequence[Line]) -> None:
        """`trail` has the user's lines that were running, the outermost first."""
        self.notebook = notebook
        self.trail = [line for line in trail if not line.source.startswith("%%")] or trail
        self.opening: list[str] = []  # statements of our own, before any of the user's
        self.variable: ast.expr | None = None  # that one of those sets
        self.remade: set[str] = set()  # the names that those give a new object
        self.settled: set[str] = set()  # those whose objects they change in place
        self.was_under_way = False  # the failed loop had surely finished some steps
        self._edits: dict[Cell, list[Edit]] = {}
        self._imports: list[str] = []
        top = notebook.place(self.trail[0])
        if top.cell is not notebook.failed:
            raise NoRetry("the failed cell ran other code through a magic")
        self.failing = next(s for s in notebook.statements(top.cell) if s.node is top.around[0])

    def places(self) -> list[Place]:
        """Those of the trail that are in cells."""
        found = []
        for line in self.trail:
            try:
                found.append(self.notebook.place(line))
            except NoRetry:
                break
        return found

    def deepest(self) -> Place:
        return self.notebook.place(self.trail[-1])

    def edit(self, cell: Cell, edits: list[Edit]) -> None:
        self._edits.setdefault(cell, []).extend(edits)

    def need(self, name: str, statement: str = "") -> None:
        """A module, with the statement that imports it unless that is the plain one."""
        statement = statement or f"import {name}"
        if name not in self.notebook.defined and statement not in self._imports:
            self._imports.append(statement)

    def finish(self, summary: str, release: Sequence[str] | None) -> Retry:
        """`release` has the variables for `%accel free`, or is None where that is not needed."""
        notebook, failed = self.notebook, self.notebook.failed
        edited = [s for cell in self._edits for s in notebook.statements(cell) if self._has_edit(s)]
        earlier = [statement for statement in edited if statement.cell is not failed]
        redone = Redo(notebook, earlier, self.variable, self.remade, self.settled).statements()
        redone += rerun.fresh_starts(notebook, self.failing, was_under_way=self.was_under_way)
        redone = sorted(set(redone), key=lambda statement: statement.time)
        finished = [s for s in notebook.statements(failed) if s.time < self.failing.time]
        rerun.refuse_if_half_changed(finished, self.failing)
        training = [s for s in finished if not s.is_definition and notebook.trains(s.node, s)]
        done = rerun.done_already(finished, training)
        if training and not set(done).isdisjoint(edited):
            done = rerun.done_already(finished, ())
            summary += f" Line {training[0].node.lineno} trains again."
        for statement in done:
            if statement in edited:
                raise NoRetry(f"line {statement.node.lineno} would change its own input again")
            self.edit(failed, failed.comment_out(statement.node, "already done"))
        freeing = self._freeing(release, redone, done)
        body = failed.edited(self._edits.get(failed, ()))

        def joined(cell: str, statements: list[str]) -> str:
            end = _HEADER.match(cell).end()  # type: ignore[union-attr]
            return cell[:end] + "".join(f"{statement}\n" for statement in statements) + cell[end:]

        again = [s.cell.text(s.node, self._edits.get(s.cell, ())) for s in redone]
        return Retry(
            summary,
            joined(body, [*freeing, *self._imports, *self.opening, *again]),
            joined(failed.source, [s.cell.text(s.node) for s in redone]),
        )

    def _has_edit(self, statement: Statement) -> bool:
        start, end = statement.cell.span(statement.node)
        return any(start <= edit.start <= end for edit in self._edits[statement.cell])

    def _freeing(
        self, release: Sequence[str] | None, redone: list[Statement], done: list[Statement]
    ) -> list[str]:
        """Only a variable that the retry makes again before it reads it."""
        notebook, failed = self.notebook, self.notebook.failed
        running = [s for s in (*redone, *notebook.statements(failed)) if s not in done]
        code = [*(ast.parse(text) for text in self.opening), *(s.node for s in running)]
        remade = set().union(*(s.binds for s in running)) - names.reads_of(code)
        own = _FREE.search(failed.source)
        going = [n for n in dict.fromkeys(release or ()) if n in remade and n in notebook.defined]
        going = [name for name in going if not (own and name in own[1].split())]
        if release is None or (own and not going):
            return []
        return [" ".join(["%accel free", *going])]
