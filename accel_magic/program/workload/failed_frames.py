"""An error's frames, with the syntax and the variables of those that are the user's own."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

from accel_magic.diagnose.names import reads
from accel_magic.diagnose.source import parse_quietly
from accel_magic.frameworks.kinds import stored
from accel_magic.program.failures import timed_body
from accel_magic.program.frames import library_variables, visible_variables
from accel_magic.program.source import line_at, lines_of
from accel_magic.program.stacks import is_library, module_of
from accel_magic.program.workload.values import value_of

_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_ADDING = ("append", "extend", "add", "update", "insert", "setdefault")
_MOST_OWN = 30  # frames
_parsed = functools.lru_cache(8)(parse_quietly)


class OwnFrame:
    """A frame of the user's, at the line that failed."""

    def __init__(self, frame: FrameType, number: int, timed: str) -> None:
        path = frame.f_code.co_filename
        source = timed if path.startswith("<timed ") else "".join(lines_of(path))
        self.is_top_level = frame.f_code.co_name == "<module>"
        self.variables = visible_variables(frame)
        self.line = (
            line_at(path, number) or "".join(source.splitlines()[number - 1 : number]).strip()
        )
        self._number = number
        tree = _parsed(source) or ast.Module([], [])
        around = [node for node in ast.walk(tree) if self._spans(node)]  # the outermost first
        functions = [node for node in around if isinstance(node, _FUNCTIONS)]
        self.scope: ast.AST = functions[-1] if functions else tree
        self.around = around[around.index(self.scope) + 1 :] if functions else around

    def _spans(self, node: Any) -> bool:
        return hasattr(node, "lineno") and node.lineno <= self._number <= node.end_lineno

    @property
    def loops(self) -> list[ast.AST]:
        """Those around the line, the innermost first."""
        return [node for node in reversed(self.around) if isinstance(node, _LOOPS)]

    @property
    def calls(self) -> list[ast.Call]:
        """Those on the line, the outermost first."""
        return [node for node in self.around if isinstance(node, ast.Call)]

    def value(self, node: ast.AST) -> object:
        return value_of(node, self.variables)


class FailedFrames:
    def __init__(self, entries: list[tuple[FrameType, int]], cells: Sequence[str]) -> None:
        """`entries` are frames with their lines, the outermost first."""
        self.cells = cells
        timed, own = timed_body(entries), {}
        for frame, number in entries:
            if number and not is_library(frame.f_code):
                own[id(frame)] = frame, number  # a cause has the line that really failed
        self._frames = [frame for frame, _ in entries]
        self.own = [OwnFrame(*entry, timed) for entry in list(own.values())[-_MOST_OWN:]]

    def library(self, package: str, *functions: str) -> Iterator[Mapping[str, Any]]:
        """The variables of each call of those functions, the outermost first."""
        for frame in self._frames:
            code = frame.f_code
            if package in module_of(code) and (not functions or code.co_name in functions):
                yield library_variables(frame)

    def name_of(self, value: object) -> str | None:
        """The user's name for it: the outermost, since that is the one they can type."""
        for frame in self.own:
            names = [n for n, v in frame.variables.items() if v is value and n[:1] not in "_."]
            on_line = [name for name in names if re.search(rf"\b{re.escape(name)}\b", frame.line)]
            if found := [name for name in on_line or names if name != "self"]:
                return found[0]
        return None

    def top_level_name(self, value: object) -> str | None:
        """An expression for it in the cell: a name, or else an attribute or an item of one."""
        top = self.own[0].variables
        if (name := self.name_of(value)) and top.get(name) is value:
            return name
        for name in sorted(self._words() & top.keys()):
            owner = top[name]
            for key, item in owner.items() if type(owner) is dict else stored(owner).items():
                if item is value and type(key) is str:
                    return f"{name}[{key!r}]" if type(owner) is dict else f"{name}.{key}"
        return None

    def values(self) -> Iterator[object]:
        """Of every variable that the user's frames can see, the innermost first."""
        for frame in reversed(self.own):
            yield from list(frame.variables.values())

    def mentioned(self) -> frozenset[str]:
        return frozenset(word for frame in self.own for word in re.findall(r"\w+", frame.line))

    def _words(self) -> set[str]:
        """Of the failing lines, and of what the loops around them run over."""
        sources = (getattr(loop, "iter", None) for frame in self.own for loop in frame.loops)
        return {*self.mentioned(), *(name for node in sources if node for name in reads(node))}

    def filled(self) -> frozenset[str]:
        """The names that a loop around a failing line adds to."""
        targets: list[ast.expr] = []
        for node in (n for frame in self.own for loop in frame.loops for n in ast.walk(loop)):
            match node:
                case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _ADDING:
                    targets.append(owner)
                case ast.Subscript(value=owner, ctx=ast.Store()) | ast.AugAssign(target=owner):
                    targets.append(owner)
        firsts = (next((n for n in ast.walk(t) if isinstance(n, ast.Name)), None) for t in targets)
        return frozenset(name.id for name in firsts if name)

    def assigned(self) -> frozenset[str]:
        """The top-level names that a retry gives a new value before it reads them."""
        first_use: dict[str, ast.Name] = {}
        for scope in (frame.scope for frame in self.own if frame.is_top_level):
            updated = {id(n.target) for n in ast.walk(scope) if isinstance(n, ast.AugAssign)}
            names = [n for n in ast.walk(scope) if isinstance(n, ast.Name) and id(n) not in updated]
            # On one line, the right side is read before the left is assigned.
            for name in sorted(names, key=lambda n: (n.lineno, isinstance(n.ctx, ast.Store))):
                first_use.setdefault(name.id, name)
        return frozenset(n for n, use in first_use.items() if isinstance(use.ctx, ast.Store))
