"""Periodic work, on a thread that sleeps while there is none."""

from __future__ import annotations

import threading
from collections.abc import Callable


class Ticker:
    """Calls `tick` again and again. It returns the seconds until its next call, or None to rest."""

    def __init__(
        self, tick: Callable[[], float | None], first_wait_s: float | None, name: str
    ) -> None:
        self._stopped = False
        self._woken = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(tick, first_wait_s), name=f"accel_magic {name}", daemon=True
        )
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()
        if self._thread is not threading.current_thread():
            self._thread.join(1)

    def _run(self, tick: Callable[[], float | None], wait_s: float | None) -> None:
        while not self._stopped:
            self._woken.wait(wait_s)
            self._woken.clear()
            wait_s = None if self._stopped else tick()
