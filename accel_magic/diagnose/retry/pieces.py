"""The retry that passes a whole set to a model in pieces, and joins the results."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from accel_magic.diagnose import names
from accel_magic.diagnose.retry.cells import Edit, NoRetry
from accel_magic.diagnose.retry.draft import Draft
from accel_magic.diagnose.retry.gradients import switch_gradients_off
from accel_magic.diagnose.retry.notebook import Place
from accel_magic.model.changes import InPieces

# The fields of a model's record that have a row for each sample.
_BY_ROW = {"logits", "last_hidden_state", "pooler_output"}


def in_pieces(draft: Draft, change: InPieces) -> str:
    places = draft.places()
    found = ((n, call) for n, place in enumerate(places) for call in place.calls())
    depth, call = next(
        ((n, c) for n, c in found if set(change.whole) <= _arguments(c).keys()), (0, None)
    )
    if call is None:
        raise NoRetry("the call of the model was not found")
    place = places[depth]
    cell, result = place.cell, _tensor_of(call, place.statement, change.names_results)
    inputs = {text: node for text, node in _arguments(call).items() if text in change.whole}
    piece = next(name for name in ("part", "piece", "part_") if name not in names.reads(result))
    (start, end), edits = cell.span(result), []
    if len(call.args) == len(_arguments(call)) == 1:
        (argument,) = inputs.values()
        source = cell.text(argument, cell.add_suffix(argument, f".split({change.size})"))
        edits += cell.replace(argument, piece)
    else:
        for text, node in inputs.items():
            each = f"{{name: rows[{piece}] for name, rows in {cell.text(node)}.items()}}"
            edits += (
                cell.replace(node, each) if text[0] == "*" else cell.add_suffix(node, f"[{piece}]")
            )
        source = f"torch.arange({_length(inputs)}).split({change.size})"
    before, after, remark = "torch.cat([", f" for {piece} in {source}])", ""
    if result is call and (call.keywords or change.names_results):
        name, field = _field_used_later(call, place, change.names_results)
        if field == "[0]":
            before, after = f"({before}", f"[0]{after},)"
        else:
            draft.need("SimpleNamespace", "from types import SimpleNamespace")
            before, after = f"SimpleNamespace({field[1:]}={before}", f"{field}{after})"
        remark = f" Of those, only `{name}{field}` is kept."
    edits += [Edit(start, start, before), Edit(end, end, after)]
    summary = f"The model gets {change.size:,} rows at a time, and its results are joined"
    if change.keeps_graphs:
        if (result.end_lineno or 0) > result.lineno:
            raise NoRetry("the call is spread over several lines")
        switch_gradients_off(draft, places[: depth + 1])
        summary += ", without gradients"
    draft.need("torch")
    draft.edit(cell, edits)
    return f"{summary}.{remark}"


def _arguments(call: ast.Call) -> dict[str, ast.expr]:
    """By their source, with the `**` of a mapping."""
    given = {ast.unparse(argument): argument for argument in call.args}
    return given | {"**" * (not k.arg) + ast.unparse(k.value): k.value for k in call.keywords}


def _length(inputs: dict[str, ast.expr]) -> str:
    """As an expression, since the line may run again on another set."""
    text, node = next(iter(inputs.items()))
    first = f"next(iter({ast.unparse(node)}.values()))" if text[0] == "*" else text
    return f"len({first})"


def _tensor_of(call: ast.Call, statement: ast.stmt, is_record: bool) -> ast.expr:
    """The call, or the field that the line takes of its result."""
    for node in ast.walk(statement):
        match node:
            case ast.Attribute(owner) | ast.Subscript(owner) if owner is call:
                if _field(node, is_record):
                    return node
            case ast.Assign(targets=[ast.Tuple()], value=value) if value is call:
                raise NoRetry("the model gives several results")
    return call


def _field(node: ast.AST, is_record: bool) -> str | None:
    """The suffix with which it takes a result by rows. A tensor's `[0]` would be its first row."""
    match node:
        case ast.Attribute(attr=name) if name in _BY_ROW:
            return f".{name}"
        case ast.Subscript(slice=ast.Constant(0)) if is_record:
            return "[0]"
    return None


def _field_used_later(call: ast.Call, place: Place, is_record: bool) -> tuple[str, str]:
    """The variable that gets the model's record, and the one field that the code takes of it."""
    match place.statement:
        case ast.Assign([ast.Name(id=name)], value) if value is call:
            fields = {_field(user, is_record) for user in _users(name, place)}
            if len(fields) == 1 and (field := fields.pop()):
                return name, field
    raise NoRetry("the model may give several results, and which to join is unknown")


def _users(name: str, place: Place) -> Iterator[ast.AST]:
    """The expressions and statements, from the line on, that read a variable directly."""
    for parent in ast.walk(place.scope):
        for node in ast.iter_child_nodes(parent):
            is_later = isinstance(node, ast.Name) and node.lineno >= place.statement.lineno
            if is_later and name in names.reads(node) and not isinstance(parent, ast.Delete):
                yield parent
