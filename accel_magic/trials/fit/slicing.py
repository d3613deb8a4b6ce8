"""Cuts a block of code down to the statements that feed its loss."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

BACKWARD = "__accel_backward__"
LOOPS = (ast.For, ast.While)

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MUTATORS = ("append", "extend", "insert", "add", "update", "setdefault", "pop")


def path_of(node: ast.AST) -> str | None:
    """Such as "self.cache" for `self.cache[key].data`: a name and its attributes, up to an item."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=owner, attr=name):
            path = path_of(owner)
            return f"{path}.{name}" if path and "[" not in ast.unparse(owner) else path
        case ast.Subscript(value=owner):
            return path_of(owner)
    return None


def root_of(path: str) -> str:
    return path.partition(".")[0]


def reads(node: ast.AST) -> set[str]:
    """The paths that it reads, less a comprehension's own variables."""
    found, own = set(), set()
    for part in ast.walk(node):
        if isinstance(part, ast.comprehension):
            own |= bound_in([part.target])
        elif isinstance(part, ast.AugAssign):
            found.add(path_of(part.target))
        elif isinstance(getattr(part, "ctx", None), ast.Load):
            found.add(path_of(part))
    return {path for path in found if path and root_of(path) not in own}


def bound_in(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that they give a value, in their own scope."""
    found: set[str] = set()
    for node in nodes:
        if isinstance(node, _DEFINITIONS):
            found.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif not isinstance(node, ast.comprehension):
            found |= bound_in(ast.iter_child_nodes(node))
    return found


def changed_by(statement: ast.AST) -> set[str]:
    """The paths that it stores into, or changes by a method such as `append` or `mul_`."""
    found = set()
    for node in ast.walk(statement):
        match node:
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                found.add(path_of(node))
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method))):
                if method in _MUTATORS or method.endswith("_"):
                    found.add(path_of(owner))
    return {path for path in found if path}


def statements_in(body: Sequence[ast.stmt], *, in_loops: bool = False) -> Iterator[ast.stmt]:
    """In order, and out of their `with`, `if` and `try`. A loop is one, unless `in_loops`."""
    for statement in body:
        if isinstance(statement, (ast.With, ast.Try)):
            yield from statements_in(statement.body, in_loops=in_loops)
        elif isinstance(statement, ast.If) or (in_loops and isinstance(statement, LOOPS)):
            yield from statements_in([*statement.body, *statement.orelse], in_loops=in_loops)
        else:
            yield statement


class Slice:
    """What `sinks` depend on in a block. Each of those is replaced by the statement it maps to.

    `own` are the names that belong to one step, so that any change to them counts.
    """

    def __init__(
        self,
        block: Sequence[ast.stmt],
        sinks: Mapping[ast.stmt, ast.stmt],
        own: Collection[str],
        keeps_context: Callable[[ast.expr], bool],
        skipped: Collection[ast.stmt] = (),
    ) -> None:
        self._sinks, self._own, self._skipped = sinks, own, skipped
        self._keeps_context = keeps_context
        self.kept: set[ast.stmt] = set()  # as they are in the block
        self.body, needed = self._block(block, set(), in_loop=False)
        self.inputs = set(map(root_of, needed))

    def _block(
        self, block: Sequence[ast.stmt], needed: set[str], in_loop: bool
    ) -> tuple[list[ast.stmt], set[str]]:
        body: list[ast.stmt] = []
        for statement in reversed(block):
            if statement not in self._skipped:
                sliced, needed = self._statement(statement, needed, in_loop)
                body = sliced + body
                self.kept.update([statement] if sliced else [])
        return body, needed

    def _statement(
        self, node: ast.stmt, needed: set[str], in_loop: bool
    ) -> tuple[list[ast.stmt], set[str]]:
        if isinstance(node, ast.Try):
            return self._block(node.body, needed, in_loop)
        if isinstance(node, ast.With):
            return self._with(node, needed, in_loop)
        if isinstance(node, LOOPS):
            return self._loop(node, needed)
        if isinstance(node, ast.If):
            body, one = self._block(node.body, needed, in_loop)
            orelse, other = self._block(node.orelse, needed, in_loop)
            if not (body or orelse):
                return [], needed
            sliced = _with_fields(node, body=body or [ast.Pass()], orelse=orelse)
            return [sliced], one | other | reads(node.test)
        if isinstance(node, (ast.Break, ast.Continue)):
            return [node] * in_loop, needed
        if node not in self._sinks and not self._feeds(node, needed):
            return [], needed
        node = self._sinks.get(node, node)
        bound = bound_in([node])
        return [node], {path for path in needed if root_of(path) not in bound} | reads(node)

    def _feeds(self, node: ast.stmt, needed: set[str]) -> bool:
        roots = set(map(root_of, needed))
        changed = () if isinstance(node, _DEFINITIONS) else changed_by(node)
        return not roots.isdisjoint(bound_in([node])) or any(
            path in needed or (root_of(path) in roots and root_of(path) in self._own)
            for path in changed
        )

    def _with(
        self, node: ast.With, needed: set[str], in_loop: bool
    ) -> tuple[list[ast.stmt], set[str]]:
        body, needed = self._block(node.body, needed, in_loop)
        items = [item for item in node.items if self._keeps_context(item.context_expr)]
        if not (body and items):
            return body, needed
        return [_with_fields(node, items=items, body=body)], needed.union(*map(reads, items))

    def _loop(self, node: ast.For | ast.While, needed: set[str]) -> tuple[list[ast.stmt], set[str]]:
        if not self._block(node.body, needed, in_loop=False)[0]:
            return [], needed
        header = reads(node.iter if isinstance(node, ast.For) else node.test)
        carried = needed | header
        while True:  # a turn can feed the next
            body, before = self._block(node.body, carried, in_loop=True)
            if before <= carried:
                break
            carried |= before
        targets = bound_in([node.target]) if isinstance(node, ast.For) else set()
        inputs = {path for path in carried if root_of(path) not in targets}
        return [_with_fields(node, body=body, orelse=[])], inputs


def _with_fields(node: ast.stmt, **fields: Any) -> ast.stmt:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed
