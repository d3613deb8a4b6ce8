"""Which names a statement reads, binds and alters, from its syntax alone."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ALTERING = {"append", "extend", "insert", "add", "update", "pop", "remove", "setdefault"}


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Those that run in the statement's own scope."""
    yield node
    if not isinstance(node, (*DEFINITIONS, ast.Lambda, *_COMPREHENSIONS)):
        for child in ast.iter_child_nodes(node):
            yield from _own_nodes(child)


def binds(statement: ast.AST) -> set[str]:
    names = set()
    for node in _own_nodes(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names


def reads(node: ast.AST) -> set[str]:
    """The names whose values come from outside it, also through a function that it defines."""
    match node:
        case ast.Name(id=name, ctx=context):
            return set() if isinstance(context, ast.Store) else {name}
        case ast.AugAssign(target=ast.Name(id=name), value=value):
            return {name} | reads(value)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            own = {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}
            return (reads_of(node.body) - own) | reads_of([node.args, *node.decorator_list])
        case ast.For(target=target, iter=source, body=body, orelse=otherwise):
            return reads(source) | (reads_of([*body, *otherwise]) - binds(target))
        case ast.If(test=test, body=body, orelse=otherwise):
            return reads(test) | reads_of(body) | reads_of(otherwise)
        case ast.Assign(targets=targets, value=value):
            return reads(value).union(*map(reads, targets))
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            own = set().union(*(binds(part.target) for part in node.generators))
            inner = set().union(*map(reads, ast.iter_child_nodes(node)))
            return (inner - own) | reads(node.generators[0].iter)
    return reads_of(ast.iter_child_nodes(node))


def reads_of(block: Iterable[ast.AST]) -> set[str]:
    """Of statements that run one after another."""
    found: set[str] = set()
    bound: set[str] = set()
    for node in block:
        found |= reads(node) - bound
        bound |= binds(node)
    return found


def alters(statement: ast.AST) -> set[str]:
    """The names whose objects it changes in place."""
    changed: list[ast.expr] = []
    for node in _own_nodes(statement):
        match node:
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store()):
                changed.append(node)
            case ast.AugAssign(target=target):
                changed.append(target)
            case ast.Call(func=ast.Attribute(value=owner, attr=method), keywords=keywords):
                in_place = method[-1] == "_" != method[0] or any(
                    k.arg == "inplace" for k in keywords
                )
                changed += [owner] * (in_place or method in _ALTERING)
    return set(filter(None, map(root_of, changed)))


def root_of(node: ast.expr) -> str | None:
    """The `a` of `a.b[0].c`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def called(call: ast.Call) -> str:
    """The last word of what it calls."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def calls_in(*nodes: ast.AST) -> list[ast.Call]:
    return [part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Call)]
