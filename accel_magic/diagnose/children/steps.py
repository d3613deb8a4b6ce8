"""What the source shows of a step that failed in another process."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from accel_magic.diagnose.children.settings import find_batch
from accel_magic.diagnose.children.tracebacks import users_frames
from accel_magic.diagnose.names import FUNCTIONS, called, calls_in
from accel_magic.diagnose.phases import last_traceback, workload_of
from accel_magic.diagnose.source import parse_cell
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.workload import Batch, Workload

_BLOCKS = (*FUNCTIONS, ast.For, ast.While, ast.Module)


def childs_workload(evidence: Evidence) -> Workload:
    """What the traceback's calls allow, with whether it trains and its batch size."""
    workload = workload_of(evidence)
    if workload.phase not in ("forward", "backward"):
        return workload
    around = list(_around_the_lines(last_traceback(evidence.failure.text), evidence.files))
    if any(_is_without_gradients(node) for nodes, _ in around for node in nodes):
        return workload._replace(keeps_graphs=False)
    if not (workload.training or any(_goes_backward(*each) for each in around)):
        return workload
    setting = find_batch(evidence.cells)
    return workload._replace(training=True, batch=setting and Batch(setting.value, setting))


def _around_the_lines(
    traceback: str, files: Mapping[str, str]
) -> Iterator[tuple[list[ast.AST], int]]:
    """For each of the user's frames, the statements that hold its line, the outermost first."""
    for frame in users_frames(traceback):
        if tree := parse_cell(text := files.get(frame.path, "")):
            number = frame.number - text[: len(text) - len(text.lstrip())].count("\n")
            statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
            holding = [n for n in statements if n.lineno <= number <= (n.end_lineno or 0)]
            yield [tree, *holding], number


def _is_without_gradients(node: ast.AST) -> bool:
    heads = node.items if isinstance(node, ast.With) else getattr(node, "decorator_list", ())
    return any(called(call) in ("no_grad", "inference_mode") for call in calls_in(*heads))


def _goes_backward(nodes: list[ast.AST], number: int) -> bool:
    """Later in the line's own loop: a function that trains may also evaluate."""
    pending = list(ast.iter_child_nodes([n for n in nodes if isinstance(n, _BLOCKS)][-1]))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Call) and called(node) == "backward" and node.lineno >= number:
            return True
        if not isinstance(node, _BLOCKS):
            pending += ast.iter_child_nodes(node)
    return False
