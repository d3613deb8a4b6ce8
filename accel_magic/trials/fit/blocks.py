"""Finds the block of a plain PyTorch program that is one step."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from accel_magic.program.workload.failed_frames import OwnFrame
from accel_magic.trials.fit import slicing
from accel_magic.trials.fit.slicing import Slice, statements_in
from accel_magic.trials.fit.statements import Reader, called_name, calls_in
from accel_magic.trials.fit.step import GradientsHeld, UnmeasurableError

_DETACHING = ("detach", "item", "data", "tolist", "argmax", "size", "shape")


class Block(NamedTuple):
    """A loop's body, or else a function's or a cell's."""

    frame: OwnFrame
    node: ast.For | ast.While | ast.FunctionDef | ast.Module
    reader: Reader
    current: ast.stmt  # the statement that was running
    sinks: Mapping[ast.stmt, ast.stmt]
    training: bool

    @property
    def statements(self) -> list[ast.stmt]:
        return list(statements_in(self.node.body))

    def sliced(self, skipped: Sequence[ast.stmt] = ()) -> Slice:
        reader, body = self.reader, self.node.body
        if self.node in self.frame.around:  # the contexts around a loop count too
            outer = self.frame.around[: self.frame.around.index(self.node)]
            for context in reversed([node for node in outer if isinstance(node, ast.With)]):
                body = [ast.copy_location(ast.With(context.items, body), context)]
        return Slice(body, self.sinks, reader.own, reader.keeps_context, skipped)


def find_block(frames: Sequence[OwnFrame], *, in_forward: bool, in_update: bool) -> Block:
    """`frames` are the user's, down to the call of a model if one was running."""
    blocks = [block for frame in reversed(frames) for block in _blocks_of(frame)]
    for block in blocks:
        # Any line of a loop can be the one that finds memory full, unless it evaluates a model.
        any_line = in_update or (isinstance(block.node, slicing.LOOPS) and not in_forward)
        is_part = any_line or block.current in block.sliced().kept
        if block.sinks and is_part and any(map(block.reader.runs_model, block.statements)):
            return block
    if in_update:
        raise UnmeasurableError("its forward pass and its `backward` call are not in one block")
    for block in blocks:
        statements = block.statements
        earlier = reversed(statements[: statements.index(block.current) + 1])
        simple = (s for s in earlier if not isinstance(s, slicing.LOOPS))
        if anchor := next(filter(block.reader.runs_model, simple), None):
            sinks = block.reader.evaluation_sinks(block.node.body, anchor)
            if block.current in sinks:
                return block._replace(sinks=sinks, training=False)
    raise UnmeasurableError("the line that failed is no part of a PyTorch model's step")


def _blocks_of(frame: OwnFrame) -> Iterator[Block]:
    """The innermost first."""
    for node in (*frame.loops, frame.scope):
        if not isinstance(node, (ast.For, ast.While, ast.FunctionDef, ast.Module)):
            continue
        own = slicing.bound_in([node] if isinstance(node, slicing.LOOPS) else node.body)
        if isinstance(node, ast.FunctionDef):
            own |= {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)} - {"self"}
        reader = Reader(frame.variables, own)
        running = [s for s in statements_in(node.body) if s in frame.around]
        if running:
            current = next(filter(reader.runs_model, running), running[0])  # they share a line
            yield Block(frame, node, reader, current, reader.backward_sinks(node.body), True)


def replayed(block: Block) -> Slice:
    """The slice from the first call of a model, or from the line that failed if that is earlier.

    What came before has run, and may have rebound its own input, as `x = x.permute(...)` does.
    """
    statements, reader = block.statements, block.reader
    kept = block.sliced().kept
    starts = (s for s in statements if s is block.current or (s in kept and reader.runs_model(s)))
    start = statements.index(next(starts))
    later = [s for s in statements[start:] if s in kept]
    overwritten = slicing.bound_in(later).union(*map(slicing.changed_by, later))

    def starts_afresh(statement: ast.stmt) -> bool:
        """Such as `loss = 0` or `h = x`, whose value the step has since replaced."""
        bound = slicing.bound_in([statement])
        is_repeatable = reader.is_pure(statement) and bound.isdisjoint(slicing.reads(statement))
        return bool(bound & overwritten) and is_repeatable

    sliced = block.sliced([s for s in statements[:start] if not starts_afresh(s)])
    if any(ast.unparse(c.func) == "next" for s in sliced.body for c in calls_in(s)):
        raise UnmeasurableError("it would take a batch from your iterator, with `next`")
    return sliced


def collects_graphs(block: Block) -> bool:
    """Whether an evaluation loop adds its results to something, without detaching them."""
    attached: set[str] = set()
    for statement in filter(block.sinks.__contains__, block.statements):
        is_detached = any(
            isinstance(node, ast.Compare) or getattr(node, "attr", None) in _DETACHING
            for node in ast.walk(statement)
        )
        follows = block.reader.runs_model(statement) or attached & slicing.reads(statement)
        if follows and not is_detached:
            if slicing.changed_by(statement) or isinstance(statement, ast.AugAssign):
                return isinstance(block.node, slicing.LOOPS)
            attached |= slicing.bound_in([statement])
    return False


def gradients_held(block: Block) -> tuple[GradientsHeld, bool]:
    """How long the last step's gradients last, and whether they are cleared after `backward`."""
    statements, calls = block.statements, calls_in(block.node)
    backward = next(iter(block.sinks))
    if any(called_name(call) == "accumulate" for call in calls):
        return "always", False
    for statement in _always_run_with(backward, block.node.body):
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(attr="zero_grad"), args, keywords)):
                settings = [*args, *(keyword.value for keyword in keywords)]
                if not all(map(block.reader.value, settings)):  # set_to_none=False
                    break
                place = statements.index(statement)
                if place > statements.index(backward):
                    return "never", True
                is_late = any(map(block.reader.runs_model, statements[:place]))
                return "forward" if is_late else "never", False
    return "always", False


def _always_run_with(backward: ast.stmt, body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, (ast.With, ast.Try)):
            yield from _always_run_with(backward, statement.body)
        elif isinstance(statement, ast.If):
            for branch in (statement.body, statement.orelse):
                if backward in statements_in(branch):
                    yield from _always_run_with(backward, branch)
        else:
            yield statement
