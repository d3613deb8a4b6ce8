"""Another machine's clock, against ours."""

from __future__ import annotations

import math

_WINDOW_S = 30.0


class Clock:
    """The message that was least delayed tells the offset best. Old ones lapse, as clocks drift."""

    __slots__ = ("_earlier", "_recent", "_since")

    def __init__(self) -> None:
        self._earlier = self._recent = math.inf
        self._since = -math.inf

    def ours(self, sent: float, received: float) -> float:
        """When a message was sent, by the receiver's clock. Never later than it was received."""
        if received - self._since > _WINDOW_S:
            self._earlier, self._recent, self._since = self._recent, math.inf, received
        self._recent = min(self._recent, received - sent)
        return sent + min(self._earlier, self._recent)
