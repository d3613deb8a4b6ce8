"""Follows PyTorch through a cell: its operations, modules, backward passes and steps.

The calls come from the tracer, as PyTorch's global hooks would show: `torch.compile` warns of them.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

from accel_magic.model.peak import Ending, Use
from accel_magic.program.frames import library_variables
from accel_magic.trials.peak import pace
from accel_magic.trials.peak.cards import CardMeter
from accel_magic.trials.peak.layers import Layer
from accel_magic.trials.peak.mode import Mode
from accel_magic.trials.peak.tensors import Tensors
from accel_magic.trials.peak.tracer import Guarded, OnCall, Tracer

_MOST_OPERATIONS = 200_000
_OnReturn = Callable[[], None] | None


class _Scope(NamedTuple):
    """A call that is under way: a module's, a backward pass, or an optimizer's step."""

    use: Use
    layer: Layer | None = None
    is_step: bool = False


class TorchTrace:
    def __init__(
        self,
        torch: Any,
        namespace: Mapping[str, object],
        tracer: Tracer,
        guarded: Guarded,
        leave: Callable[[Ending], None],
        on_backward: Callable[[FrameType], None] | None,
    ) -> None:
        self.tensors = Tensors(torch, namespace, lambda: tracer.line)
        self.cards = CardMeter()
        self.compiled = False
        self.recording = True
        self._torch = torch
        self._thread = threading.get_ident()  # a card's backward pass runs on another
        self._tracer = tracer
        self._guarded = guarded
        self._leave = leave
        self._on_backward = on_backward
        self._mode = Mode(self._on_operation)
        self._scopes: list[_Scope] = []
        self._steps, self._backwards, self._forwards = (pace.Repeats() for _ in range(3))
        self._due: Ending | None = None

    @property
    def steps(self) -> int:
        return self._steps.most or self._backwards.most or self._forwards.most

    def start(self) -> None:
        followed: dict[str, dict[str, OnCall]] = {
            "nn/modules/module.py": {"_call_impl": self._module},
            "autograd/__init__.py": {"backward": self._backward, "grad": self._gradient},
            "optim/optimizer.py": {"wrapper": self._step, "add_param_group": self._optimizer},
            "utils/__init__.py": {"swap_tensors": lambda _: self.tensors.forget_parameters()},
            # `inference_mode` puts back the dispatch keys that it found. If ours were among them
            # and the mode had left meanwhile, every later operation would fail.
            "autograd/grad_mode.py": {"__enter__": self._unseen, "__exit__": self._unseen},
        }
        for path, functions in followed.items():
            self._tracer.follow(f"/torch/{path}", functools.partial(_by_name, functions))
        self._tracer.follow("/torch/_dynamo/eval_frame.py", self._if_compiled)
        self._mode.enter()

    def stop(self) -> None:
        self.recording = False
        self._mode.exit()

    def finish(self) -> None:
        """Takes the last labels and readings, while the cell's objects are still there."""
        try:
            self.tensors.layers.learn_variables()
            self.tensors.relabel()
            self.cards.read()
        finally:
            self.tensors.storages.close()
            self.tensors.forget_parameters()

    def leave_if_due(self) -> None:
        """Only outside every scope: a backward pass, for one, puts back the modes that it found."""
        if self.tensors.storages.tick > _MOST_OPERATIONS:
            self._due = self._due or Ending.TOO_LONG
        if self._due and not self._scopes and self._mode.is_innermost:
            self._leave(self._due)

    def _on_operation(self, arguments: Any, result: Any) -> None:
        if not self._tracer.is_on and threading.get_ident() == self._thread:
            self.recording = False  # cut short: the mode can only leave when the cell ends
        if self.recording:
            use, layer, is_step = self._scopes[-1] if self._scopes else (None, None, False)
            if is_step and self._torch.is_grad_enabled():  # a closure, as in Lightning
                use = None
            self._guarded(lambda: self.tensors.record(arguments, result, use, layer))

    def _within(self, scope: _Scope, then: Callable[[], bool] | None = None) -> _OnReturn:
        """`then` is called as the scope ends, and says whether the loop has settled."""
        depth = len(self._scopes)
        self._scopes.append(scope)

        def on_return() -> None:
            del self._scopes[depth:]
            if then and then():
                self._due = Ending.STEADY
            self.leave_if_due()

        return on_return

    def _module(self, frame: FrameType) -> _OnReturn:
        module = library_variables(frame).get("self")
        if module is None:
            return None
        layers = self.tensors.layers
        if self._scopes and not self._scopes[-1].is_step:
            return self._within(
                _Scope(Use.ACTIVATIONS, layers.of(module) or self._scopes[-1].layer)
            )
        self.tensors.add_model(module)
        layer, key, tick = layers.of_called(module), id(module), self.tensors.storages.tick
        # With gradients on, these may be the turns of a recurrent cell, all in one step.
        growth = 0 if self._torch.is_grad_enabled() else pace.GROWTH

        def settled() -> bool:
            if self.tensors.weights_used_at <= tick:  # a transform, a loss or a metric
                return False
            return self._forwards.settled(key, self._held, pace.FORWARD_PASSES, growth)

        return self._within(_Scope(Use.ACTIVATIONS, layer), settled)

    def _backward(self, frame: FrameType) -> _OnReturn:
        on_backward, self._on_backward = self._on_backward, None
        if on_backward:
            resume = self._unseen(frame)
            try:
                on_backward(frame)
            finally:
                if resume:
                    resume()
        return self._gradient(frame)

    def _gradient(self, frame: FrameType) -> _OnReturn:
        if any(scope.use is Use.SCRATCH and not scope.is_step for scope in self._scopes):
            return self._within(_Scope(Use.SCRATCH))  # a checkpoint's, inside the real one
        self.cards.read()
        self._forwards = pace.Repeats()

        def settled() -> bool:
            self.tensors.relabel()
            least = pace.ACCUMULATED_PASSES if self.tensors.have_optimizer else pace.BACKWARD_PASSES
            return self._backwards.settled(None, self._held, least)

        return self._within(_Scope(Use.SCRATCH), settled)

    def _optimizer(self, frame: FrameType) -> None:
        if (optimizer := library_variables(frame).get("self")) is not None:
            self.tensors.add_optimizer(optimizer)

    def _step(self, frame: FrameType) -> _OnReturn:
        arguments: Any = library_variables(frame).get("args")
        if not (arguments and issubclass(type(arguments[0]), self._torch.optim.Optimizer)):
            return None
        if any(scope.is_step for scope in self._scopes):  # a subclass calls its base's
            return None
        self.tensors.add_optimizer(arguments[0])
        key = id(arguments[0])

        def settled() -> bool:
            self.tensors.relabel()
            self.cards.read()
            return self._steps.settled(key, self._held, pace.OPTIMIZER_STEPS)

        return self._within(_Scope(Use.SCRATCH, is_step=True), settled)

    def _unseen(self, frame: FrameType) -> _OnReturn:
        """Takes the mode off for one call."""
        if not self._mode.is_innermost:
            return None
        self._mode.exit()
        return self._mode.enter

    def _if_compiled(self, code: CodeType) -> OnCall | None:
        """`torch.compiler.disable` has a wrapper of the older name too, but with no callback."""
        wraps = code.co_name in ("compile_wrapper", "_fn") and "callback" in code.co_freevars
        return self._compiled if wraps else None

    def _compiled(self, frame: FrameType) -> _OnReturn:
        """Compiled code runs as it would have, and the compiler sees nothing of ours."""
        self.compiled = True
        resume = self._unseen(frame)
        self._tracer.ignore_calls(True)
        key, outermost = frame.f_back and frame.f_back.f_code, not self._scopes

        def on_return() -> None:
            self._tracer.ignore_calls(False)
            if resume:
                resume()
            if outermost and self._forwards.settled(key, self._held, pace.FORWARD_PASSES):
                self._due = Ending.STEADY
            self.leave_if_due()

        return on_return

    @property
    def _held(self) -> int:
        return self.tensors.storages.live_bytes


def _by_name(functions: Mapping[str, OnCall], code: CodeType) -> OnCall | None:
    return functions.get(code.co_name)
