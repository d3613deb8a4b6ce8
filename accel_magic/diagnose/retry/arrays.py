"""Retries with a narrower dtype, or a sparse result."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from accel_magic.diagnose import names
from accel_magic.diagnose.memory.widening import in_place
from accel_magic.diagnose.retry.cells import NoRetry
from accel_magic.diagnose.retry.draft import Draft
from accel_magic.diagnose.retry.gradients import added_to
from accel_magic.model.changes import FEWER_DIGITS, Convert, EachItem, Float32Line, Keyword

_UFUNCS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_NEEDS_DENSE = re.compile(
    r"Gaussian\w+|HistGradient\w+|\w+DiscriminantAnalysis|\w*PCA|Sequential|Model"
)
_FITS = re.compile(r"fit|cross_val")
_TAKES_SPARSE = {"fit", "predict", "predict_proba", "score", "transform", "fit_transform", "print"}
_TAKES_SPARSE |= {"fit_predict", "train_test_split", "cross_val_score", "DMatrix"}


def float32_line(draft: Draft, change: Float32Line) -> str:
    place = draft.deepest()
    cell, statement = place.cell, place.statement
    if steps := in_place(statement, change.operands[0], cell.text):
        draft.edit(
            cell, cell.replace(statement, cell.separator(cell.indent(statement)).join(steps))
        )
        return f"The line is computed in float32, in place. {FEWER_DIGITS}"
    sums = (node for node in ast.walk(statement) if isinstance(node, ast.BinOp))
    firsts = [
        n for n in sums if getattr(n.left, "id", None) in change.operands and type(n.op) in _UFUNCS
    ]
    if len(firsts) < len(change.operands) or hasattr(statement, "body"):
        raise NoRetry("this line is more than arithmetic on arrays")
    draft.need("np", "import numpy as np")
    for node in firsts:  # `astype` would make a second array
        arguments = f"{cell.text(node.left)}, {cell.text(node.right)}"
        draft.edit(
            cell, cell.replace(node, f'np.{_UFUNCS[type(node.op)]}({arguments}, dtype="float32")')
        )
    return f"The line is computed in float32. {FEWER_DIGITS}"


def each_item(draft: Draft, change: EachItem) -> str:
    draft.was_under_way = True
    for place in reversed(draft.places()):
        if stored := added_to(place.scope, change.container):
            for value in stored:
                draft.edit(place.cell, place.cell.add_suffix(value, change.suffix))
            return f"Each item of `{change.container}` gets `{change.suffix}`. {change.effect}"
    raise NoRetry(f"the line that adds to `{change.container}` was not found")


def convert(draft: Draft, change: Convert) -> str:
    failed, name = draft.notebook.failed, change.name
    code = f"{name} = {name}{change.conversion}"
    if name not in names.reads(draft.failing.node) and name in draft.failing.binds:
        raise NoRetry(f"the failed statement itself makes `{name}`")
    if failed.indent(draft.failing.node) is None:
        raise NoRetry(f"there is no line of its own on which to convert `{name}`")
    draft.edit(failed, failed.put_before(draft.failing.node, code))
    return f"`{name}` becomes float32. {FEWER_DIGITS}"


def keyword(draft: Draft, change: Keyword) -> str:
    place = draft.deepest()
    calls = place.calls(*change.functions)
    # `pickle.load` and `joblib.load` take none of `torch.load`'s options.
    calls = [c for c in calls if names.called(c) != "load" or names.root_of(c.func) == "torch"]
    if len(calls) != 1:
        raise NoRetry(f"the line has no single call of `{change.functions[0]}`")
    (call,) = calls
    if change.keyword != "sparse" and call.args[1:] and names.called(call) != "full":
        raise NoRetry(f"`{change.keyword}` may be among the arguments that have no name")
    if change.value.startswith("torch."):
        draft.need("torch")
    renamed = {"dtype": "torch_dtype"}.get(change.keyword)
    given = next((entry.arg for entry in call.keywords if entry.arg and entry.arg == renamed), None)
    draft.edit(place.cell, place.cell.set_keyword(call, given or change.keyword, change.value))
    return f"`{names.called(call)}` gets `{change.keyword}`. {change.effect}".strip()


def sparse_encoder(draft: Draft) -> str:
    """An encoder of an earlier cell may have been fitted since, so it is not made again."""
    for statement in draft.notebook.mentioning("set_"):
        for call in names.calls_in(statement.node):
            formats = any(k.arg in ("transform", "transform_output") for k in call.keywords)
            if formats and names.called(call) in ("set_output", "set_config"):
                raise NoRetry(f"`{names.called(call)}` asks for a table, which is never sparse")
    place = draft.deepest()
    failed, makers = draft.notebook.failed, []
    for cell, scope in {place.cell: place.scope, failed: failed.tree}.items():
        makers += [(cell, c) for c in names.calls_in(scope) if names.called(c) == "OneHotEncoder"]
    if len(makers) == 1:
        cell, call = makers[0]
        draft.edit(cell, cell.set_keyword(call, "sparse_output", "True"))
    elif not makers and (settings := sorted(_sparse_settings(draft))):
        draft.opening += settings
    else:
        raise NoRetry("the place that makes the encoder was not found")
    _require_sparse_uses(draft, place.calls("transform", "fit_transform"))
    return "The encoder gives a SciPy sparse matrix with the same values, in place of an array."


def _sparse_settings(draft: Draft) -> Iterator[str]:
    """A statement for each encoder of an earlier cell that the failed one uses."""
    fits = any(_FITS.match(names.called(call)) for call in draft.deepest().calls())
    for name in _used_by(draft):
        source = draft.notebook.definition(name)
        while source and name in names.reads(source.node):  # as in `hot = hot.fit(X)`
            source = draft.notebook.definition(name, source)
        match source and source.node:
            case ast.Assign(targets=[ast.Name()], value=value):
                for path in _encoders_in(value):
                    if path and not fits:  # a fitted column transformer works with copies
                        raise NoRetry(f"`{name}` would have to be fitted again")
                    yield f"{name}.set_params({path}sparse_output=True)"


def _encoders_in(node: ast.expr) -> Iterator[str]:
    """Each one's path as `set_params` takes it, such as `pre__cat__`."""
    if not isinstance(node, ast.Call):
        return
    if names.called(node) == "OneHotEncoder":
        yield ""
    elif names.called(node) == "fit" and isinstance(node.func, ast.Attribute):
        yield from _encoders_in(node.func.value)
    for name, step in _steps_of(node):
        if name.isidentifier():
            yield from (f"{name}__{path}" for path in _encoders_in(step))


def _steps_of(call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
    """The named parts of a pipeline or a column transformer."""
    if names.called(call) in ("Pipeline", "ColumnTransformer", "FeatureUnion"):
        given = (*call.args, *(entry.value for entry in call.keywords))
        for item in (item for argument in given for item in getattr(argument, "elts", ())):
            match item:
                case ast.Tuple([ast.Constant(str(name)), step, *_]):
                    yield name, step
    elif names.called(call) in ("make_pipeline", "make_column_transformer"):
        steps = [getattr(argument, "elts", [argument])[0] for argument in call.args]
        made = [(names.called(step), step) for step in steps if isinstance(step, ast.Call)]
        # These name each step by its class, and number those that repeat.
        classes = [name.removeprefix("make_").replace("_", "").lower() for name, _ in made]
        for name, (_, step) in zip(classes, made, strict=True):
            if classes.count(name) == 1:
                yield name, step


def _used_by(draft: Draft) -> set[str]:
    """The names that the failed statement reads, also through a pipeline."""
    found = list(names.reads(draft.failing.node))
    for name in found:  # it grows on the way
        if source := draft.notebook.definition(name, draft.failing):
            found += names.reads(source.node).difference(found)
    return set(found)


def keep_sparse(draft: Draft) -> str:
    place = draft.deepest()
    calls = place.calls("toarray", "todense")
    if len(calls) != 1 or not isinstance(method := calls[0].func, ast.Attribute):
        raise NoRetry("the line has no single call of `toarray`")
    _require_sparse_uses(draft, calls)
    draft.edit(place.cell, place.cell.replace(calls[0], f"{place.cell.text(method.value)}"))
    return "The matrix stays sparse: the same values, but a SciPy matrix in place of an array."


def _require_sparse_uses(draft: Draft, made: list[ast.Call]) -> None:
    """`*` means something else for a sparse matrix, so only an estimator may get it."""
    place = draft.deepest()
    scope, statement = place.scope, place.statement
    sources = map(draft.notebook.definition, sorted(names.reads(scope) | _used_by(draft)))
    for call in names.calls_in(scope, *(source.node for source in sources if source)):
        if _NEEDS_DENSE.fullmatch(names.called(call)):
            raise NoRetry(f"`{names.called(call)}` needs a dense array")
    kept = names.binds(statement) if getattr(statement, "value", None) in made else set()
    for parent in ast.walk(scope):
        for node in ast.iter_child_nodes(parent):
            is_later = isinstance(node, ast.Name) and node.lineno > (statement.end_lineno or 0)
            is_use = node in made or (is_later and names.reads(node) & kept)
            harmless = (
                (parent is statement and kept)
                or isinstance(parent, ast.Expr)
                or (isinstance(parent, ast.Call) and names.called(parent) in _TAKES_SPARSE)
                or (isinstance(parent, ast.Attribute) and parent.attr == "shape")
            )
            if is_use and not harmless:
                line = getattr(node, "lineno", 0)
                raise NoRetry(f"line {line} may need a dense array")
