"""The retry with a smaller batch."""

from __future__ import annotations

import ast
import re

from accel_magic.diagnose import names
from accel_magic.diagnose.retry.cells import NoRetry
from accel_magic.diagnose.retry.draft import Draft
from accel_magic.diagnose.retry.notebook import Statement
from accel_magic.diagnose.retry.redo import field_of
from accel_magic.model.changes import SmallerBatch
from accel_magic.model.workload import Library, Setting

# Each library's keyword for accumulation, and the call that takes it.
_ACCUMULATION: dict[Library, tuple[str, re.Pattern[str]]] = {
    "transformers": ("gradient_accumulation_steps", re.compile(r"\w*Arguments|[A-Z]{3,4}Config")),
    "lightning": ("accumulate_grad_batches", re.compile("Trainer")),
    "keras": ("gradient_accumulation_steps", re.compile("Adam[Wa]?x?|Nadam|RMSprop|SGD|Lion")),
}
_KERAS_CALLS = ("fit", "predict", "evaluate")


def smaller_batch(draft: Draft, change: SmallerBatch, *, anew: bool = False) -> str:
    """`anew` works from the objects as they are, and not from the statements that made them."""
    batch, size, setting = change.batch, change.size, change.batch.setting
    if setting and setting.is_variable:
        set_variable(draft, setting, size)
    if anew and setting and setting.field and setting.owner and not batch.loader:
        _set_field(draft, setting, size)
    elif anew:
        _remake_loader(draft, change)
    elif setting is None:
        _add_keyword(draft, change)
    elif not setting.is_variable:
        set_argument(draft, setting, size)
    if change.optimizer and change.optimizer in names.reads(draft.notebook.failed.tree):
        draft.opening.append(f"{change.optimizer}.zero_grad()  # the failed step left gradients")
    summary = f"Batch size {size:,} in place of {batch.size:,}"
    if not change.training:
        return f"{summary}."
    steps = round(batch.size / size) * batch.accumulation
    if not _can_accumulate(draft, change):
        return (
            f"{summary}. That makes more updates from fewer samples each, so results will differ."
        )
    _accumulate(draft, change, steps)
    if size * steps != batch.size * batch.accumulation:
        return (
            f"{summary}, accumulated to {size * steps:,} for each update, so results will differ."
        )
    return (
        f"{summary}, accumulated to the same {size * steps:,} for each update. Batch"
        " normalization, and a loss that compares samples, will give other results."
    )


def set_variable(draft: Draft, setting: Setting, size: int) -> None:
    notebook, failed = draft.notebook, draft.notebook.failed
    draft.variable = variable = ast.parse(setting.name, mode="eval").body
    root, field = names.root_of(variable), field_of(variable)
    setters = (
        statement
        for statement in reversed(notebook.statements(failed))
        if statement.time <= draft.failing.time
        if root in statement.binds or _values_of(statement, field)
        if root in statement.binds | names.alters(statement.node)
    )
    if (setter := next(setters, None)) is None:
        draft.opening.append(f"{setting.name} = {size}")
    elif values := _values_of(setter, field):
        for value in values:
            draft.edit(failed, failed.replace(value, str(size)))
    elif setter is not draft.failing:
        statements = notebook.statements(failed)
        following = statements[statements.index(setter) + 1].node
        if failed.indent(following) is None:
            raise NoRetry(f"there is no line of its own on which to set `{setting.name}`")
        draft.edit(failed, failed.put_before(following, f"{setting.name} = {size}"))
    else:
        raise NoRetry(f"the failed loop gives `{setting.name}` its values")


def _values_of(statement: Statement, field: object) -> list[ast.expr]:
    """What it gives a name, an attribute, a key or a keyword of that spelling."""
    pairs: list[tuple[object, ast.expr | None]] = []
    for node in ast.walk(statement.node):
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                pairs += zip(map(field_of, targets), values, strict=False)
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target, value=value):
                pairs.append((field_of(target), value))
            case ast.keyword(arg=keyword, value=ast.Constant() as value):
                pairs.append((keyword, value))
            case ast.Dict(keys=keys, values=values):
                pairs += zip((getattr(key, "value", None) for key in keys), values, strict=True)
    return [value for name, value in pairs if name == field and value]


def set_argument(draft: Draft, setting: Setting, size: int) -> None:
    if setting.site is None:
        raise NoRetry("the place that sets the batch size was not found")
    cell = draft.notebook.cell(setting.site.cell)
    nodes = (node for node in ast.walk(cell.tree) if isinstance(node, ast.expr))
    node = next(node for node in nodes if (node.lineno, node.col_offset) == setting.site[1:])
    draft.edit(cell, cell.replace(node, str(size)))


def _add_keyword(draft: Draft, change: SmallerBatch) -> None:
    """The size in force was the library's default."""
    if change.library == "keras" and change.batch.is_default:
        place = draft.deepest()
        cell, call = place.cell, next(iter(place.calls(*_KERAS_CALLS)), None)
    elif change.library == "transformers" and change.batch.is_default:
        statement, call = _latest_call(draft, _ACCUMULATION["transformers"][1])
        cell = statement.cell
    else:
        call = None
    if call is None:
        raise NoRetry("the place that sets the batch size was not found")
    draft.edit(cell, cell.set_keyword(call, change.keyword, str(change.size)))


def _set_field(draft: Draft, setting: Setting, size: int) -> None:
    """As with a data module, which makes its loader when it is asked for one."""
    owner = setting.owner or ""
    if _is_made_by_cell(draft, owner):
        raise NoRetry("the place that sets the batch size was not found")
    draft.opening.append(f"{owner}.{setting.field} = {size}")
    draft.settled.add(owner)


def _is_made_by_cell(draft: Draft, expression: str) -> bool:
    return _root(expression) in names.binds(draft.notebook.failed.tree)


def _root(expression: str) -> str:
    return re.split(r"\W", expression)[0]


def _remake_loader(draft: Draft, change: SmallerBatch) -> None:
    loader = change.batch.loader
    if loader is None or _is_made_by_cell(draft, loader.name):
        raise NoRetry("the place that sets the batch size was not found")
    name = loader.name
    if change.library == "keras":
        draft.opening.append(f"{name} = {name}.rebatch({change.size})")
    else:
        maker = "DataLoader"
        if maker not in draft.notebook.defined:
            maker = "torch.utils.data.DataLoader"
            draft.need("torch")
        kept = "".join(f"\n    {option}={name}.{option}," for option in loader.options)
        arguments = f"\n    {name}.dataset,\n    batch_size={change.size},{kept}\n"
        draft.opening.append(f"{name} = {maker}({arguments})")
    (draft.remade if name.isidentifier() else draft.settled).add(_root(name))


def _can_accumulate(draft: Draft, change: SmallerBatch) -> bool:
    """Keras only where the cell makes its optimizer: a new one would lose the old one's state."""
    if change.library not in _ACCUMULATION or not change.batch.can_accumulate:
        return False
    made = map(names.called, names.calls_in(draft.notebook.failed.tree))
    return change.library != "keras" or any(map(_ACCUMULATION["keras"][1].fullmatch, made))


def _accumulate(draft: Draft, change: SmallerBatch, steps: int) -> None:
    keyword, taker = _ACCUMULATION[change.library]
    statement, call = _latest_call(draft, taker)
    if change.batch.accumulation > 1 and keyword not in (entry.arg for entry in call.keywords):
        raise NoRetry(f"the place that sets `{keyword}` was not found")
    draft.edit(statement.cell, statement.cell.set_keyword(call, keyword, str(steps)))


def _latest_call(draft: Draft, function: re.Pattern[str]) -> tuple[Statement, ast.Call]:
    for statement in draft.notebook.mentioning(""):
        calls = [c for c in names.calls_in(statement.node) if function.fullmatch(names.called(c))]
        if calls and statement.time <= draft.failing.time:
            return statement, calls[-1]
    raise NoRetry("the trainer's settings were not made in a cell")
