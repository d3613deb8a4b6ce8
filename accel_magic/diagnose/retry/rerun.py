"""What the failed cell had already done, and must not do twice."""

from __future__ import annotations

import ast
from collections.abc import Collection

from accel_magic.diagnose import names
from accel_magic.diagnose.retry.cells import NoRetry
from accel_magic.diagnose.retry.notebook import Notebook, Statement

_SAME_THE_SECOND_TIME = {"to", "cuda", "cpu", "eval", "train", "float", "half", "astype", "copy"}


def done_already(finished: list[Statement], training: Collection[Statement]) -> list[Statement]:
    """Those whose input is no longer there, as after `x = x / 255`, those that trained a model,
    and all others that make or change the same variables."""
    touches = {s: s.binds | names.alters(s.node) for s in finished}
    made = set().union(*(s.binds for s in finished if _makes_object(s)))
    done = set(training)
    for statement in training:
        touches[statement] |= names.reads(statement.node) & made
    fresh: set[str] = set()
    for place, statement in enumerate(finished):
        needs = set() if statement.is_definition else names.reads(statement.node) - fresh
        if any(needs & touches[s] for s in finished[place:] if not _is_repeatable(s.node)):
            done.add(statement)
        fresh |= statement.binds - needs
    while True:
        touched = set().union(*(touches[statement] for statement in done))
        if not (more := {s for s in finished if touches[s] & touched} - done):
            return [statement for statement in finished if statement in done]
        done |= more


def _makes_object(statement: Statement) -> bool:
    return isinstance(statement.node, ast.Assign) and bool(names.calls_in(statement.node))


def _is_repeatable(node: ast.stmt) -> bool:
    match node:
        case ast.Assign([ast.Name(id=target)], ast.Call(ast.Attribute(ast.Name(id=owner), method))):
            return target == owner and method in _SAME_THE_SECOND_TIME
        case ast.Assign(targets=[ast.Attribute() | ast.Subscript()], value=value):
            return names.alters(node).isdisjoint(names.reads(value))
    return False


def refuse_if_half_changed(finished: list[Statement], failing: Statement) -> None:
    """A loop such as `table[c] = table[c] / 2` has changed some of its input."""
    own = set().union(*(statement.binds for statement in (*finished, failing)))
    for node in ast.walk(failing.node) if isinstance(failing.node, ast.For | ast.While) else ():
        match node:
            case ast.Assign(targets=[ast.Subscript() as target], value=value):
                if (name := names.root_of(target)) in names.reads(value) - own:
                    raise NoRetry(f"the failed loop has already changed a part of `{name}`")


def fresh_starts(notebook: Notebook, failing: Statement, *, was_under_way: bool) -> list[Statement]:
    """The earlier `results = []` and `total = 0` of what the failed loop has partly filled."""
    in_cell = notebook.statements(notebook.failed)
    before = set().union(*(statement.binds for statement in in_cell[: in_cell.index(failing)]))
    now, _ = notebook.reach(failing.node, failing)
    filled = names.alters(failing.node)
    for function in (node for node in now if isinstance(node, names.FUNCTIONS)):
        filled |= set().union(*map(names.alters, function.body)) & names.reads(function)
    found = []
    for name in sorted((filled & set().union(*map(names.reads, now))) - before):
        start = notebook.definition(name)
        if start is None or not _starts_empty(start.node):
            continue
        since = (s for s in notebook.mentioning(name) if start.time < s.time < failing.time)
        if not any(name in names.alters(statement.node) for statement in since):
            found.append(start)
        elif was_under_way:
            raise NoRetry(f"`{name}` has earlier results as well as a part of the failed run's")
    return found


def _starts_empty(node: ast.stmt) -> bool:
    if not isinstance(node, ast.Assign):
        return False
    for part in ast.walk(node.value):
        match part:
            case ast.Constant(value=0 | str()) | ast.Load() | ast.Tuple() | ast.Dict():
                pass
            case ast.List(elts=[]) | ast.Call() | ast.Name("list" | "dict" | "set" | "defaultdict"):
                pass
            case _:
                return False
    return True
