"""Says what a statement of the user's does, from the present values of its names."""

from __future__ import annotations

import ast
import sys
from collections.abc import Collection, Mapping, Sequence
from types import ModuleType
from typing import Any

from accel_magic.program.workload.models import parameters_of
from accel_magic.program.workload.values import is_a, value_of
from accel_magic.trials.fit import slicing
from accel_magic.trials.fit.reach import (
    is_module,
    is_tensor,
    is_users_function,
    is_weight,
    reach,
)
from accel_magic.trials.fit.slicing import BACKWARD, path_of, root_of

# Contexts that change what a pass allocates. Any other may open a file or count a step.
_CONTEXTS = {
    "autocast",
    "no_grad",
    "enable_grad",
    "inference_mode",
    "set_grad_enabled",
    "sdpa_kernel",
    "sdp_kernel",
    "save_on_cpu",
    "disable_adapter",
}
_PURE_BUILTINS = ("len", "int", "float", "range", "sum", "min", "max", "list", "dict", "zip")


def calls_in(node: ast.AST) -> list[ast.Call]:
    return [part for part in ast.walk(node) if isinstance(part, ast.Call)]


def called_name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


class Reader:
    def __init__(self, variables: Mapping[str, Any], own: Collection[str]) -> None:
        """`own` are the names that one step gives a value."""
        self.variables, self.own = variables, own

    def value(self, node: ast.AST) -> Any:
        return value_of(node, self.variables)

    def backward_sinks(self, block: Sequence[ast.stmt]) -> dict[ast.stmt, ast.stmt]:
        """The block's backward calls, each with a call of ours on the same loss."""
        found = ((s, self._our_backward(s)) for s in slicing.statements_in(block))
        return {statement: ours for statement, ours in found if ours}

    def _our_backward(self, statement: ast.stmt) -> ast.stmt | None:
        match statement:
            case ast.Expr(
                ast.Call(ast.Attribute(owner, "backward" | "manual_backward"), args, keywords)
            ):
                held = self.value(owner)
                if held is not None and not is_tensor(held) and args:
                    owner, args = args[0], []  # accelerator.backward(loss)
                match owner:
                    case ast.Call(ast.Attribute(scaler, "scale"), [loss]):
                        owner = loss if is_a(self.value(scaler), "torch.GradScaler") else owner
                call = ast.Call(ast.Name(BACKWARD, ast.Load()), [owner, *args], keywords)
                return ast.copy_location(ast.Expr(call), statement)
        return None

    def runs_model(self, statement: ast.stmt) -> bool:
        made = (self.variables.get(name) for name in slicing.bound_in([statement]))
        if not isinstance(statement, slicing.LOOPS) and any(map(_is_set_up, made)):
            return False
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            return False
        names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        weights = (is_weight(self.value(n)) for n in names if n.id not in self.own)
        return any(weights) or any(map(self.calls_model, calls_in(statement)))

    def calls_model(self, call: ast.Call) -> bool:
        function = self.value(call.func)
        owner = self.value(call.func.value) if isinstance(call.func, ast.Attribute) else None
        if is_module(function):
            return bool(parameters_of(function))
        if is_module(owner):
            is_upkeep = hasattr(sys.modules["torch"].nn.Module, called_name(call))
            return bool(parameters_of(owner)) and (called_name(call) == "forward" or not is_upkeep)
        if isinstance(call.func, ast.Subscript):  # models[k](x)
            function = self.value(call.func.value)
        elif called_name(call) != "checkpoint" and not any(
            map(is_users_function, reach([function])[:4])
        ):
            return False
        given = map(self.value, [*call.args, *(keyword.value for keyword in call.keywords)])
        return any(map(is_weight, reach([function, owner, *given])))

    def is_pure(self, node: ast.AST) -> bool:
        """Whether it calls only PyTorch, layers, and methods of the step's own values."""
        return all(map(self._is_pure_call, calls_in(node)))

    def _is_pure_call(self, call: ast.Call) -> bool:
        path = path_of(call.func)
        if path is None or path in _PURE_BUILTINS or is_module(self.value(call.func)):
            return called_name(call) not in ("tofile", "dump", "save")
        root = self.variables.get(root_of(path))
        if type(root) is ModuleType:
            return root_of(root.__name__) == "torch" and called_name(call) != "save"
        return "." in path and root_of(path) in self.own and (root is None or is_tensor(root))

    def keeps_context(self, context: ast.expr) -> bool:
        if not isinstance(context, ast.Call):
            return type(self.value(context)).__name__ in _CONTEXTS
        helpers = filter(is_users_function, reach([self.value(context.func)])[:2])
        names = {called_name(context), getattr(self.value(context.func), "__name__", "")}
        return not _CONTEXTS.isdisjoint(names.union(*(f.__code__.co_names for f in helpers)))

    def evaluation_sinks(
        self, block: Sequence[ast.stmt], anchor: ast.stmt
    ) -> dict[ast.stmt, ast.stmt]:
        """The statement that calls the model, and what PyTorch computes from its results."""
        statements = list(slicing.statements_in(block))
        sinks, results = {anchor: self._without_effects(anchor)}, slicing.bound_in([anchor])
        for statement in statements[statements.index(anchor) + 1 :]:
            bare = self._without_effects(statement)
            follows = not results.isdisjoint(map(root_of, slicing.reads(bare)))
            if follows and isinstance(bare, (ast.Assign, ast.Expr)) and self.is_pure(bare):
                sinks[statement] = bare
                results |= slicing.bound_in([bare])
        return sinks

    def _without_effects(self, statement: ast.stmt) -> ast.stmt:
        """Such as `model(x)` for `outputs.append(model(x))`."""
        value: ast.expr
        match statement:
            case ast.Assign() if not slicing.changed_by(statement):
                return statement
            case ast.Expr(value=ast.Call() as call) if not self.calls_model(call):
                if slicing.changed_by(statement) or not self._is_pure_call(call):
                    value = ast.Tuple([*call.args, *(k.value for k in call.keywords)], ast.Load())
                else:
                    value = call
            case ast.Assign(value=value) | ast.AugAssign(value=value):
                pass
            case ast.Return(value=ast.expr() as value) | ast.Expr(ast.Yield(ast.expr() as value)):
                pass
            case _:
                return statement
        return ast.copy_location(ast.Expr(value), statement)


def _is_set_up(value: object) -> bool:
    return is_module(value) or is_a(value, "torch.Optimizer")
