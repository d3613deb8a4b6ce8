"""Runs a step once, at a batch size of our choosing, and leaves no trace of it."""

from __future__ import annotations

import contextlib
import gc
import io
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

from accel_magic.frameworks.kinds import stored
from accel_magic.gc_pause import no_collections
from accel_magic.model.units import shorten
from accel_magic.program.workload.values import is_a
from accel_magic.trials.fit.allocations import mark_backward, recording
from accel_magic.trials.fit.prediction import Event, Timeline
from accel_magic.trials.fit.reach import globals_in, is_module, is_tensor, is_weight, reach
from accel_magic.trials.fit.slicing import BACKWARD
from accel_magic.trials.fit.state import Snapshot
from accel_magic.trials.fit.step import Step, UnmeasurableError, is_out_of_memory

# Makes a change to the model. What it enters lasts for one pass, and the snapshot undoes the rest.
Variation = Callable[[contextlib.ExitStack], None]


class PassError(UnmeasurableError):
    """The user's code raised an error that is not about memory."""


class Passes:
    def __init__(self, step: Step, variables: dict[str, Any]) -> None:
        self._step, self._variables = step, variables
        names = sorted(globals_in(step.code) - set(step.batch) - set(step.assigned))
        self._roots = [variables.get(name) for name in names]
        self.objects = reach(self._roots)
        self.modules = [value for value in self.objects if is_module(value)]
        self.weights = [value for value in self.objects if is_weight(value)]
        self.device = step.device or _device_of(self.weights)
        self.trained: set[int] = set()  # the ids of the weights that got a gradient
        self.sizes_run: set[int] = set()
        self.trains = step.trains  # until a pass shows whether `backward` is reached
        self.has_autocast = False
        self._has_run = False
        self._snapshot = Snapshot(self.objects)

    @contextlib.contextmanager
    def placed(self) -> Iterator[int]:
        """Lightning has moved its module to the CPU. Gives the size of what is moved back."""
        away = [w for w in self.weights if w.device != self.device] if self._step.device else []
        if not away:
            yield 0
            return
        outer = self._snapshot
        try:
            for weight in away:
                weight.grad = None
            self._variables["__accel_module__"].to(self.device)
            self._snapshot = Snapshot(reach(self._roots))
            yield sum(weight.nbytes for weight in away)
        finally:
            self._snapshot = outer
            outer.restore()

    def run(self, size: int, vary: Variation | None = None, ballast: int = 0) -> Timeline | None:
        """None if memory ran out. `ballast` is held meanwhile, for what a real step would hold."""
        self.sizes_run.add(size)
        with no_collections():  # an old tensor's release would be recorded as the step's
            try:
                return self._run(size, vary, ballast)
            except UnmeasurableError:
                raise
            except Exception as error:
                if is_out_of_memory(error):
                    return None
                first_line = shorten(str(error).strip().partition("\n")[0], 160)
                problem = f"{type(error).__name__}: {first_line}".replace("`", "'")
            finally:
                self._snapshot.restore()
                gc.collect(0)
        raise PassError(f"at a batch of {size} it raised `{problem}`")

    def _run(self, size: int, vary: Variation | None, ballast: int) -> Timeline:
        torch, events = sys.modules["torch"], list[Event]()
        with contextlib.ExitStack() as stack:
            stack.enter_context(quietly())
            if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            gradients = _Gradients(self.weights, self.device, stack)
            namespace = self._variables | {BACKWARD: gradients.backward}
            stack.callback(namespace.clear)
            namespace["__accel_ballast__"] = torch.empty(
                ballast, dtype=torch.uint8, device=self.device
            )
            if vary:
                vary(stack)
            if not self._has_run:
                stack.enter_context(self._snapshot.backups.watching())
            if vary is None:
                hook = torch.nn.modules.module.register_module_forward_pre_hook
                stack.enter_context(hook(lambda layer, inputs: self._see(layer, inputs, size)))
            with recording(self.device, events):
                namespace.update({name: make(size) for name, make in self._step.batch.items()})
                exec(self._step.code, namespace)
        self._has_run, self.trains = True, gradients.started
        self.trained |= gradients.counted
        return Timeline(size, events, gradients.bytes)

    def _see(self, layer: Any, inputs: tuple[Any, ...], size: int) -> None:
        torch = sys.modules["torch"]
        on_cpu = self.device.type == "cpu"
        self.has_autocast |= _autocast_on_cpu(torch) if on_cpu else torch.is_autocast_enabled()
        if self._step.axis_is_guessed and stored(layer).get("batch_first") is False and inputs:
            shape: tuple[int, ...] = inputs[0].shape if is_tensor(inputs[0]) else ()
            if len(shape) == 3 and shape[0] == size != shape[1]:
                raise UnmeasurableError("no loader says which axis of its input is the batch")


def _autocast_on_cpu(torch: Any) -> bool:
    try:
        return bool(torch.is_autocast_enabled("cpu"))
    except TypeError:  # before PyTorch 2.4
        return bool(torch.is_autocast_cpu_enabled())


def _device_of(weights: list[Any]) -> Any:
    if not weights:
        raise UnmeasurableError("its model is no longer there")
    devices = {weight.device for weight in weights}
    device, *others = {device for device in devices if device.type != "cpu"} or devices
    if others:
        raise UnmeasurableError("its model is spread over several devices")
    return device


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drops what the user's code prints, logs or warns of."""
    level, unread = logging.root.manager.disable, io.StringIO()
    try:
        logging.disable(logging.CRITICAL)
        with contextlib.redirect_stdout(unread), contextlib.redirect_stderr(unread):
            yield
    finally:
        logging.disable(level)


class _Gradients:
    """Counts each gradient and drops it at once, so that a trial needs no room for them."""

    def __init__(self, weights: list[Any], device: Any, stack: contextlib.ExitStack) -> None:
        self.bytes, self.started = 0, False
        self._device, self._stack = device, stack
        self._watched: set[int] = set()
        self.counted: set[int] = set()
        for weight in weights:
            self._watch(weight)

    def _watch(self, leaf: Any) -> None:
        if id(leaf) in self._watched or not leaf.requires_grad:
            return
        self._watched.add(id(leaf))
        self._stack.callback(setattr, leaf, "grad", leaf.grad)
        leaf.grad = None
        # The user's hooks may log, or step an optimizer.
        for hooks in filter(None, (leaf._backward_hooks, leaf._post_accumulate_grad_hooks)):
            self._stack.callback(hooks.update, dict(hooks))
            hooks.clear()
        self._stack.enter_context(leaf.register_post_accumulate_grad_hook(self._drop))

    def _drop(self, leaf: Any) -> None:
        gradient, leaf.grad = leaf.grad, None
        is_new = id(leaf) not in self.counted and is_a(leaf, "torch.Parameter")
        if is_new and leaf.device == self._device and gradient is not None:
            self.counted.add(id(leaf))
            self.bytes += (gradient._values() if gradient.is_sparse else gradient).nbytes
        del gradient
        mark_backward(self.bytes)

    def backward(self, loss: Any, *arguments: Any, **keywords: Any) -> None:
        torch = sys.modules["torch"]
        for leaf in _leaves(loss):  # also those of a model that only a library refers to
            self._watch(leaf)
        self.started = True
        torch.clear_autocast_cache()
        mark_backward(self.bytes)
        with torch.autocast(self._device.type, enabled=False):
            loss.backward(*arguments, **keywords)


def _leaves(loss: Any) -> Iterator[Any]:
    pending, seen = [loss.grad_fn], {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable
