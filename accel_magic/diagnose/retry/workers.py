"""The retry with fewer worker processes."""

from __future__ import annotations

import ast

from accel_magic.diagnose import names
from accel_magic.diagnose.children.settings import is_bare_pool
from accel_magic.diagnose.retry.batches import set_argument, set_variable
from accel_magic.diagnose.retry.cells import NoRetry
from accel_magic.diagnose.retry.draft import Draft
from accel_magic.model.changes import FewerWorkers

_ITERATORS = ("iter", "map", "zip", "filter", "enumerate", "product", "iglob", "rglob", "iterdir")


def fewer_workers(draft: Draft, change: FewerWorkers) -> str:
    for name in sorted(names.reads_of(draft.notebook.failed.tree.body)):
        if (made := draft.notebook.definition(name)) and _makes_an_iterator(made.node):
            raise NoRetry(f"the failed cell has used up a part of `{name}`")
    setting = change.setting
    if setting.omitted_by and setting.site:
        cell = draft.notebook.cell(setting.site.cell)
        pools = filter(is_bare_pool, names.calls_in(cell.tree))
        call = next(call for call in pools if (call.lineno, call.col_offset) == setting.site[1:])
        draft.edit(cell, cell.set_keyword(call, setting.name, str(change.number)))
    else:
        (set_variable if setting.is_variable else set_argument)(draft, setting, change.number)
    return f"`{setting.name}` is {change.number}, so the work takes longer."


def _makes_an_iterator(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(value=ast.Call() as call):
            return names.called(call) in _ITERATORS
    return isinstance(getattr(statement, "value", None), ast.GeneratorExp)
