"""Which statements of earlier cells must run again, because their input has changed."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection

from accel_magic.diagnose import names
from accel_magic.diagnose.retry.cells import NoRetry
from accel_magic.diagnose.retry.notebook import Notebook, Statement
from accel_magic.model.cells import cell_label

# What takes a batch size in, and keeps it. The libraries' own naming is all that source shows.
_CARRIERS = re.compile(
    r"\w*(?:Loader|Arguments|Trainer|DataModule|LR|Scheduler|Encoder|schedule\w*)|SFTConfig|batch"
    r"|flow\w*|\w+_dataset_from_\w+"
)
# All else that is quick, repeatable, and neither fetches data nor makes a model.
_HARMLESS = re.compile(
    r"\w*(?:Config|Sampler|Dataset|Subset|Callback|Checkpoint|Stopping|Collator\w*|Error)"
    r"|len|int|float|ceil|round|min|max|range|dict|list|print|str|join|getattr|isinstance|tqdm"
    r"|iter|super|__init__|save_hyperparameters|cpu_count|is_available|get|tensor|from_numpy"
    r"|from_tensor_slices|prefetch|shuffle|map|repeat|cache|reset_index|copy|sorted|Path|tolist"
)
_HARMLESS_MODULES = ("transforms", "v2", "A", "albumentations", "math")
_SETS_UP = re.compile(r"(?:add|remove|set)_\w+|setup")


class Redo:
    def __init__(
        self,
        notebook: Notebook,
        edited: Collection[Statement],
        variable: ast.expr | None,
        remade: Collection[str],
        settled: Collection[str],
    ) -> None:
        """`variable` has a new value, `remade` have new objects, and `settled` are up to date."""
        self._notebook = notebook
        self._edited = edited
        self._variable = variable
        self._remade = remade
        self._settled = {*remade, *settled}
        self._stale: dict[Statement, bool] = {}
        self._late: set[ast.AST] = set()

    def statements(self) -> list[Statement]:
        """In the order in which they first ran."""
        self._follow([self._notebook.failed.tree], None)
        found = [statement for statement, stale in self._stale.items() if stale]
        for statement in self._edited:
            if statement not in found:
                raise NoRetry(f"the failed cell does not seem to use {_quoted(statement)}")
        for statement in found:
            self._check_repeatable(statement, found)
        found += [later for statement in found for later in self._set_up_after(statement)]
        return sorted(set(found), key=lambda statement: statement.time)

    def _follow(self, nodes: list[ast.AST], at: Statement | None) -> bool:
        """Whether anything that the code reads is made anew."""
        stale = False
        for node in nodes:
            now, later = self._notebook.reach(node, at)
            for name in sorted(set().union(*map(names.reads, now))):
                source = None if name in self._settled else self._notebook.definition(name, at)
                stale |= name in self._remade or bool(source and self._is_stale(source))
            stale |= self._reads_variable(now)
            unseen = [method for method in later if method not in self._late]
            self._late.update(unseen)
            self._follow(unseen, None)
        return stale

    def _is_stale(self, statement: Statement) -> bool:
        if statement not in self._stale:
            self._stale[statement] = edited = statement in self._edited
            if not statement.is_definition and (
                self._follow([statement.node], statement) or edited
            ):
                self._stale[statement] = self._can_run_again(statement)
        return self._stale[statement]

    def _can_run_again(self, statement: Statement) -> bool:
        """False for one whose result stands, such as a trained model."""
        now, _ = self._notebook.reach(statement.node, statement)
        calls = names.calls_in(*now)
        sources = (self._notebook.definition(name, statement) for name in map(names.called, calls))
        own = [source for source in sources if source and source.is_definition]
        unknown = (call for call in calls if names.root_of(call.func) not in _HARMLESS_MODULES)
        others = set(map(names.called, unknown)).difference(*(source.binds for source in own))
        loops = any(isinstance(n, ast.For | ast.While) for n in ast.walk(statement.node))
        fetches = any(entry.arg == "download" for call in calls for entry in call.keywords)
        cheap = all(_CARRIERS.fullmatch(name) or _HARMLESS.fullmatch(name) for name in others)
        if cheap and not (loops or fetches):
            return True
        carries = any(map(_CARRIERS.fullmatch, others)) and not loops
        if carries or any(source in self._edited for source in (statement, *own)):
            raise NoRetry(f"{_quoted(statement)} would have to run again, and does more than that")
        return False

    def _reads_variable(self, nodes: list[ast.AST]) -> bool:
        """Also as a field of a configuration that is passed whole."""
        if self._variable is None:
            return False
        if not any(names.root_of(self._variable) in names.reads(node) for node in nodes):
            return False
        parts = [part for node in nodes for part in ast.walk(node)]
        unpacked = (p.value for p in parts if isinstance(p, ast.keyword) and p.arg is None)
        unpacks = names.root_of(self._variable) in map(names.root_of, unpacked)
        return unpacks or field_of(self._variable) in map(field_of, parts)

    def _check_repeatable(self, statement: Statement, redone: list[Statement]) -> None:
        """It must find the values that it first found, and overwrite no later one."""
        notebook = self._notebook
        for name in () if statement.is_definition else names.reads(statement.node):
            then, now = notebook.definition(name, statement), notebook.definition(name)
            if then is None or then in redone or name in self._remade:
                continue
            is_code = isinstance(then.node, (*names.DEFINITIONS, ast.Import, ast.ImportFrom))
            is_set = self._variable is not None and names.root_of(self._variable) == name
            if name not in notebook.defined or not (then is now or is_code or is_set):
                raise NoRetry(f"`{name}` is no longer what {_quoted(statement)} was given")
        for name in statement.binds:
            if notebook.definition(name) not in redone:
                raise NoRetry(f"`{name}` has been assigned again since {_quoted(statement)}")

    def _set_up_after(self, statement: Statement) -> list[Statement]:
        """What was done to its object afterwards, as with `trainer.add_callback`."""
        found = []
        for name in statement.binds:
            for later in self._notebook.mentioning(name):
                if later.time <= statement.time or later.cell is self._notebook.failed:
                    continue
                match later.node:
                    case ast.Assign(targets=[ast.Attribute() as target]):
                        found += [later] * (names.root_of(target) == name)
                    case ast.Expr(ast.Call(ast.Attribute(ast.Name(id=owner), method))):
                        found += [later] * bool(owner == name and _SETS_UP.fullmatch(method))
        return found


def field_of(node: ast.AST) -> object:
    """The last word of a variable: `size` for `size`, `config.size` and `config["size"]`."""
    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word) | ast.Subscript(slice=ast.Constant(word)):
            return word
    return None


def _quoted(statement: Statement) -> str:
    return f"line {statement.node.lineno} of {cell_label(statement.cell.number)}"
