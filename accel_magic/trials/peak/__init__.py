"""Traces one cell, to say where its peak goes."""

from __future__ import annotations

import os
import sys
import traceback
import weakref
from collections.abc import Callable, Mapping
from types import FrameType

from accel_magic.frameworks.kinds import stored
from accel_magic.model.cells import Level
from accel_magic.model.peak import Ending, PeakBreakdown
from accel_magic.model.readings import HOST
from accel_magic.program.stacks import Call
from accel_magic.trials.peak.breakdown import Locate, by_ledger, by_tensors
from accel_magic.trials.peak.ledger import Ledger, RamPeak
from accel_magic.trials.peak.ram import RamMeter
from accel_magic.trials.peak.storages import Block, can_follow
from accel_magic.trials.peak.torch_trace import TorchTrace
from accel_magic.trials.peak.tracer import Guarded, Tracer

OnStep = Callable[[list[tuple[FrameType, int]]], None]

_running: weakref.WeakSet[Profile] = weakref.WeakSet()


class Profile:
    """One cell's trace, which is made, started and stopped on the cell's thread."""

    def __init__(
        self,
        namespace: Mapping[str, object],
        variables: Mapping[str, int],
        guarded: Guarded,
        on_step: OnStep | None,
    ) -> None:
        """`variables` are the sizes in RAM of those that exist already."""
        self._namespace = namespace
        self._guarded = guarded
        self._on_step = on_step
        self._ending: Ending | None = None
        self._tensors_unseen = False
        self._tracer = Tracer(self._on_line_end, guarded)
        self._torch = self._trace_of_torch()
        if self._torch:
            self._torch.tensors.inherit()
        self._ram = RamMeter()
        self._start = RamPeak(self._ram.first.own_bytes, self._ram.first.mapped_bytes)
        self._ledger = Ledger(self._start, variables)

    def start(self) -> None:
        _running.add(self)
        if self._torch:
            self._torch.start()
        self._tracer.start()

    def stop(self, ending: Ending = Ending.CELL_ENDED, *, failed: bool = False) -> None:
        """Takes away all that `start` put in place.

        An interrupt that arrives in a trace function ends the tracing. If the cell `failed` of it,
        the line last seen is still the last that ran.
        """
        if self._ending:
            return
        self._ending = ending if self._tracer.is_on else Ending.CUT_SHORT
        _running.discard(self)
        try:
            self._tracer.stop()
            if self._torch:
                self._torch.stop()
                self._guarded(self._torch.finish)
            if failed or self._ending is not Ending.CUT_SHORT:
                self._guarded(lambda: self._enter(self._tracer.line))
        finally:
            self._ram.close()

    def abandon(self) -> None:
        """In a forked child, such as a loader's worker, which is to run at full speed."""
        self._ending = Ending.CUT_SHORT
        self._tracer.stop()
        if self._torch:
            self._torch.stop()

    def breakdown(self, locate: Locate, *, of_ram: bool) -> PeakBreakdown:
        """Of the card with the most tensors, unless there is none or `of_ram` is set."""
        found = (None if of_ram else self._of_card(locate)) or self._of_ram(locate)
        if self._torch:
            found = found._replace(steps=self._torch.steps, compiled=self._torch.compiled)
        ending = self._ending or Ending.CELL_ENDED
        return found._replace(ending=ending, tensors_unseen=self._tensors_unseen)

    def _of_card(self, locate: Locate) -> PeakBreakdown | None:
        if self._torch is None:
            return None
        storages = self._torch.tensors.storages
        peaks = {device: storages.at_peak(device) for device in storages.devices() - {HOST}}
        if not peaks:
            return None
        device = max(peaks, key=lambda device: _total(peaks[device]))
        level = self._torch.cards.levels.get(device, Level())
        return by_tensors(device, level, peaks[device], {}, locate)

    def _of_ram(self, locate: Locate) -> PeakBreakdown:
        start, peak = self._start, self._ledger.peak
        if self._torch is None:
            return by_ledger(start, peak, [], locate)
        storages = self._torch.tensors.storages
        blocks = storages.at_peak(HOST)
        made = _total([block for block in blocks if not block.inherited])
        of_model = any(block.layer for block in blocks) or self._torch.steps
        # RAM's own peak can come at any moment of a step, since the allocator keeps freed pages.
        if of_model or 2 * made > max(0, peak.own_bytes - start.own_bytes):
            level = Level(start.resident_bytes, None, peak.resident_bytes, peak.exact)
            with_tensors = storages.lines()
            rest = {line: size for line, size in peak.held.items() if line not in with_tensors}
            return by_tensors(HOST, level, blocks, rest, locate)
        return by_ledger(start, peak, storages.alive_at(HOST, peak.tick), locate)

    def _on_line_end(self, line: Call | None) -> None:
        self._enter(line)
        if self._torch:
            self._torch.leave_if_due()
        elif trace := self._trace_of_torch():  # the cell has imported it
            self._torch = trace
            trace.start()

    def _enter(self, line: Call | None) -> None:
        stretch = self._ram.stretch()
        if line:  # or it was IPython's doing, such as a traceback
            tick = self._torch.tensors.storages.tick if self._torch else 0
            self._ledger.enter(line, stretch, tick)

    def _trace_of_torch(self) -> TorchTrace | None:
        torch = sys.modules.get("torch")
        importing = getattr(getattr(torch, "__spec__", None), "_initializing", False)
        if importing or self._tensors_unseen or not isinstance(stored(torch).get("Tensor"), type):
            return None
        if "torch.utils._python_dispatch" not in sys.modules or not can_follow(torch):
            self._tensors_unseen = True
            return None
        return TorchTrace(
            torch, self._namespace, self._tracer, self._guarded, self.stop, self._before_backward
        )

    def _before_backward(self, frame: FrameType) -> None:
        """Its own frame is left out: Python writes that one's variables back after the event."""
        if self._on_step and frame.f_back:
            with self._tracer.suspended():
                self._on_step(list(traceback.walk_stack(frame.f_back))[::-1])


def _total(blocks: list[Block]) -> int:
    return sum(block.bytes for block in blocks)


def _abandon_all() -> None:
    for profile in list(_running):
        profile.abandon()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_abandon_all)
