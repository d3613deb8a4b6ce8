"""Keeps our own faults out of the user's cells."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import TypeVar

from accel_magic.log import log_error
from accel_magic.program.pauses import from_signal_handler

_Result = TypeVar("_Result")
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Faults:
    """The parts that have failed. Each stays off until `reset`."""

    def __init__(self) -> None:
        self.messages: dict[str, str] = {}
        self._reported = 0

    def run(self, part: str, action: Callable[[], _Result]) -> _Result | None:
        if part in self.messages:
            return None
        try:
            return action()
        except (MemoryError, RecursionError):
            return None  # the user's trouble, which will pass, and no fault in this part
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _EXHAUSTED:
                return None  # likewise
            if from_signal_handler(error):
                raise
            log_error(part, error)
            self.messages[part] = (
                f"accel_magic switched off {part} after a fault ({type(error).__name__}: {error})."
                " Your code is not affected; `%accel on` tries again."
            )
            return None

    def unreported(self) -> list[str]:
        """Each message once. They wait here, since only the cell's thread may print."""
        new = list(self.messages.values())[self._reported :]
        self._reported += len(new)
        return new

    def reset(self) -> None:
        self.messages.clear()
        self._reported = 0
