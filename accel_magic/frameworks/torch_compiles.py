"""What `torch.compile` has compiled, from its own log of its last 64 compilations."""

from __future__ import annotations

import collections
import re
import sys
import time
from typing import Any

from accel_magic.frameworks.framework import CompileLog, ReadVariables
from accel_magic.frameworks.kinds import stored
from accel_magic.model.speed import Compiled

_UNSEEN = "This PyTorch keeps no log of what `torch.compile` did when."


class TorchCompiles(CompileLog):
    def __init__(self, read_variables: ReadVariables) -> None:
        super().__init__(read_variables)
        self._began, self._frames_before = 0.0, 0

    def reset(self) -> None:
        self._began, self._frames_before = time.time(), _frames_converted()

    def compiled(self, source: str) -> list[Compiled]:
        log = _utils().get("_compilation_metrics")
        entries = list(log) if isinstance(log, collections.deque) else []
        dated = [entry for entry in entries if hasattr(entry, "start_time")]
        if not dated and _frames_converted() > self._frames_before and (entries or log is None):
            return [Compiled("torch", None, 0, 0.0, unseen=_UNSEEN)]
        found: dict[tuple[str, str, int], Compiled] = {}
        for entry in dated:
            seconds = getattr(entry, "entire_frame_compile_time_s", None)
            if seconds and (entry.start_time or 0) >= self._began:
                key = entry.co_name, entry.co_filename, entry.co_firstlineno
                first = Compiled("torch", entry.co_name, 0, 0.0, by="`torch.compile`")
                earlier = found.get(key, first)
                reason = getattr(entry, "recompile_reason", None) or earlier.reason
                found[key] = earlier._replace(
                    times=earlier.times + (not getattr(entry, "fail_type", None)),
                    seconds=earlier.seconds + seconds,
                    reason=reason and re.sub(r"^\d+/\d+: ", "", reason).partition("\n")[0],
                )
        return list(found.values())


def _utils() -> dict[str, Any]:
    return stored(sys.modules.get("torch._dynamo.utils"))


def _frames_converted() -> int:
    return int(_utils().get("counters", {}).get("frames", {}).get("total", 0))
