"""The retry that moves a stray tensor or model."""

from __future__ import annotations

import ast

from accel_magic.diagnose import names
from accel_magic.diagnose.retry.cells import NoRetry
from accel_magic.diagnose.retry.draft import Draft
from accel_magic.model.changes import Move


def move(draft: Draft, change: Move) -> str:
    place = draft.notebook.place(draft.trail[-1 - change.depth])
    cell, statement, suffix = place.cell, place.statement, f'.to("{change.device}")'
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return):
        raise NoRetry("the failing line is not a plain statement")
    shares_line = cell.indent(statement) is None
    own = {a.arg for a in ast.walk(place.scope) if isinstance(a, ast.arg)}
    own = own.union(*map(names.binds, getattr(place.scope, "body", ())))
    for stray, is_model in change.strays.items():
        is_local = isinstance(place.scope, ast.Module) or stray in own
        if is_model and not shares_line:
            draft.edit(cell, cell.put_before(statement, stray + suffix))
        elif is_local and not (shares_line or is_model) and stray.isidentifier():
            draft.edit(cell, cell.put_before(statement, f"{stray} = {stray}{suffix}"))
        elif uses := _uses(statement, stray):
            for use in uses:
                draft.edit(cell, cell.add_suffix(use, suffix))
        elif stray.endswith("']") and not shares_line:  # an item of a batch that is unpacked
            draft.edit(cell, cell.put_before(statement, f"{stray} = {stray}{suffix}"))
        else:
            raise NoRetry(f"`{stray}` cannot be moved on that line")
    moved = " and ".join(f"`{stray}`" for stray in change.strays)
    return f"{moved} {'is' if len(change.strays) == 1 else 'are'} moved to {change.device}."


def _uses(statement: ast.stmt, stray: str) -> list[ast.expr]:
    parts = (n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", None), ast.Load))
    return [part for part in parts if isinstance(part, ast.expr) and ast.unparse(part) == stray]
