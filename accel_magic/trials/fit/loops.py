"""Captures the step of a plain PyTorch loop."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from types import CodeType, FrameType

from accel_magic.model.workload import Workload
from accel_magic.program.stacks import is_library, module_of
from accel_magic.program.workload import loops, models
from accel_magic.program.workload.failed_frames import FailedFrames
from accel_magic.program.workload.values import is_a
from accel_magic.trials.fit import blocks, slicing
from accel_magic.trials.fit.inputs import read_inputs
from accel_magic.trials.fit.optimizers import read_optimizers
from accel_magic.trials.fit.reach import is_weight, reach
from accel_magic.trials.fit.references import refer_to
from accel_magic.trials.fit.step import Step, UnmeasurableError

Entries = Sequence[tuple[FrameType, int]]


def compiled(body: list[ast.stmt]) -> CodeType:
    source = ast.unparse(ast.fix_missing_locations(ast.Module(body, [])))
    return compile(source, "<accel fit>", "exec", dont_inherit=True)


def capture_loop(entries: Entries, failed: FailedFrames, workload: Workload) -> Step:
    outside = _outside_the_model(entries)
    frames = FailedFrames(outside, failed.cells).own
    in_update = workload.phase in ("backward", "optimizer")
    block = blocks.find_block(frames, in_forward=workload.phase == "forward", in_update=in_update)
    workload = loops.read(failed, workload._replace(phase="forward"))
    if not block.training and workload.keeps_graphs and blocks.collects_graphs(block):
        raise UnmeasurableError(
            "this loop keeps every batch's graph, whatever its size. Run it under `torch.no_grad()`"
        )
    sliced, variables = blocks.replayed(block), block.frame.variables
    inputs = read_inputs(sliced, block.reader, workload.batch)
    body = inputs.body
    if not block.training and workload.keeps_graphs is False:  # a caller may have the `no_grad`
        no_grad = ast.parse("__import__('torch').no_grad()", mode="eval").body
        body = [ast.With([ast.withitem(no_grad)], body)]
    own = [frame for frame, number in outside if number and not is_library(frame.f_code)]
    top_level = own[frames.index(block.frame) - len(frames)].f_globals
    values = {name: variables[name] for name in sliced.inputs if name in variables}
    local = {
        name: refer_to(value)
        for name, value in values.items()
        if name not in inputs.batch and (name not in top_level or top_level[name] is not value)
    }
    reached = reach(values.values())
    held, is_last = blocks.gradients_held(block) if block.training else ("never", False)
    named = (block.reader.value(node) for node in ast.walk(block.node))
    candidates = [*(v for v in named if is_a(v, "torch.Optimizer")), *models.optimizers_in(failed)]
    optimizers = read_optimizers(failed, candidates, filter(is_weight, reached))
    assigned = slicing.bound_in(body) | set(inputs.batch).intersection(block.reader.own)
    return Step(
        "torch",
        compiled(body),
        inputs.batch_size,
        inputs.batch,
        local,
        top_level,
        optimizers if block.training else (),
        held,
        trains=block.training,
        clears_gradients_last=is_last,
        keeps_variables=isinstance(block.node, slicing.LOOPS),
        assigned=tuple(sorted(assigned)) if block.frame.is_top_level else (),
        model_name=failed.name_of(next(filter(models.parameters_of, reached), None)),
        axis_is_guessed=inputs.axis_is_guessed,
    )


def _outside_the_model(entries: Entries) -> list[tuple[FrameType, int]]:
    """Each frame once, down to the first call of a module or of a backward pass."""
    found: dict[int, tuple[FrameType, int]] = {}
    for frame, number in entries:
        if module_of(frame.f_code).startswith(("torch.nn.modules", "torch.autograd")):
            break
        found[id(frame)] = frame, number
    return list(found.values())
