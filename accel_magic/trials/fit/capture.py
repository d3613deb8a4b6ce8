"""Turns the frames of a step that failed, or that is running, into something to measure."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from accel_magic.diagnose.phases import from_calls
from accel_magic.model.diagnosis import Call
from accel_magic.program.stacks import module_of
from accel_magic.program.workload.failed_frames import FailedFrames
from accel_magic.trials.fit.jit import JitStep, capture_jit
from accel_magic.trials.fit.loops import Entries, capture_loop
from accel_magic.trials.fit.step import Step, UnmeasurableError
from accel_magic.trials.fit.trainers import capture_lightning, capture_trainer

_WITHOUT_BATCH = {
    "generation": "the memory of `generate` depends on how long the answers turn out",
    "loading": "it was loading a model, which no batch size changes",
    "table": "it is an operation on a table, which has no batch",
}


def capture(entries: Entries, cells: Sequence[str]) -> Step | JitStep:
    """`entries` are frames with their lines, the outermost first. None of the user's code runs."""
    failed = FailedFrames(list(entries), cells)
    codes = (frame.f_code for frame, _ in entries)
    calls = [Call(module_of(code), code.co_name) for code in codes if module_of(code)]
    workload = from_calls(calls, failed.own[-1].line if failed.own else "")
    if reason := _WITHOUT_BATCH.get(workload.phase or ""):
        raise UnmeasurableError(reason)
    if workload.library == "keras":
        raise UnmeasurableError("Keras cannot run a step without updating the weights")
    has_trainer = workload.library in ("transformers", "lightning")
    if not has_trainer and "jax" in sys.modules and (jitted := capture_jit(failed)):
        return jitted
    if "torch" not in sys.modules:
        raise UnmeasurableError("it is neither a PyTorch step nor a call of a `jax.jit` function")
    if not hasattr(sys.modules["torch"].Tensor, "register_post_accumulate_grad_hook"):
        raise UnmeasurableError("that needs PyTorch 2.1 or later")
    if workload.library == "transformers":
        return capture_trainer(failed, workload)
    if workload.library == "lightning":
        return capture_lightning(failed, workload)
    return capture_loop(entries, failed, workload)
