"""Retries that keep no autograd graphs."""

from __future__ import annotations

import ast

from accel_magic.diagnose import names
from accel_magic.diagnose.retry.cells import NoRetry
from accel_magic.diagnose.retry.draft import Draft
from accel_magic.diagnose.retry.notebook import Place
from accel_magic.model.changes import Detach

_LEAVE_THE_GRAPH = {"item", "detach", "numpy", "tolist", "float", "int", "len"}
_LOOPS = (ast.For, ast.While)
_TAKES_TENSORS = {"stack", "cat", "tensor", "item", "cpu", "detach", "numpy", "mean", "tolist"}


def no_grad(draft: Draft) -> str:
    """Around the outermost statement that trains nothing, so that functions stay as they are."""
    draft.was_under_way = True
    switch_gradients_off(draft, draft.places())
    return "The model runs under `torch.no_grad()`. The values are the same, without gradients."


def switch_gradients_off(draft: Draft, places: list[Place]) -> None:
    for place in places:
        for statement in place.running:
            if (
                draft.notebook.trains(statement, draft.failing)
                or place.cell.indent(statement) is None
            ):
                continue
            _refuse_if_trained_on(
                place, statement, names.binds(statement) | names.alters(statement)
            )
            draft.need("torch")
            draft.edit(place.cell, place.cell.put_under(statement, "with torch.no_grad():"))
            return
    raise NoRetry("the evaluation has no statement of its own to put under `no_grad`")


def _refuse_if_trained_on(place: Place, statement: ast.stmt, derived: set[str]) -> None:
    following = (n for n in ast.walk(place.scope) if isinstance(n, ast.Assign | ast.Expr))
    for node in sorted(following, key=lambda node: node.lineno):
        if node.lineno <= (statement.end_lineno or 0):
            continue
        if derived.isdisjoint(names.reads(node)):
            derived -= names.binds(node)
        elif "backward" in map(names.called, names.calls_in(node)):
            raise NoRetry(f"line {node.lineno} takes gradients of these results")
        else:
            derived |= names.binds(node)


def detach(draft: Draft, change: Detach) -> str:
    draft.was_under_way = True
    for place in reversed(draft.places()):
        loop = next((node for node in place.running if isinstance(node, _LOOPS)), None)
        added = added_to(loop, change.container) if loop else []
        if loop and (stored := [value for value in added if not _is_plain(value)]):
            break
    else:
        raise NoRetry(f"the line that adds to `{change.container}` was not found")
    if stored[1:]:
        raise NoRetry(f"`{change.container}` gets several values, and not all may be tensors")
    uses = [c for c in names.calls_in(place.scope) if change.container in names.reads(c)]
    if "backward" in map(names.called, uses):
        raise NoRetry(f"gradients are taken of `{change.container}`")
    _refuse_if_trained_on(place, loop, {change.container})
    # Later code that treats them as tensors must go on working, and a caller's cannot be seen.
    as_tensors = not _TAKES_TENSORS.isdisjoint(map(names.called, uses))
    in_function = not isinstance(place.scope, ast.Module)
    scalars = change.scalars or _is_mean_loss(stored[0])
    plain = scalars and not (as_tensors or in_function)
    for value in stored:
        draft.edit(place.cell, place.cell.add_suffix(value, ".item()" if plain else ".detach()"))
    kept = "plain numbers" if plain else "the same values without their graphs"
    return f"`{change.container}` gets {kept}."


def _is_mean_loss(value: ast.expr) -> bool:
    """One of PyTorch's functions, with its default reduction."""
    if not isinstance(value, ast.Call) or not names.called(value).endswith(("_loss", "_entropy")):
        return False
    return names.root_of(value.func) in ("F", "nn", "torch") and not value.keywords


def _is_plain(value: ast.expr) -> bool:
    return isinstance(value, ast.Constant) or any(
        names.called(call) in _LEAVE_THE_GRAPH for call in names.calls_in(value)[:1]
    )


def added_to(scope: ast.AST, container: str) -> list[ast.expr]:
    """The values that the code adds to a list or a total."""
    found = []
    for node in ast.walk(scope):
        match node:
            case (
                ast.Call(ast.Attribute(owner, "append"), [value])
                | ast.AugAssign(owner, ast.Add(), value)
                | ast.Assign([owner], ast.ListComp(value))
            ):
                found += [value] * (names.root_of(owner) == container)
    if any(isinstance(value, ast.Tuple | ast.Dict | ast.List) for value in found):
        raise NoRetry(f"`{container}` gets several values at once")
    return found
