"""Messages over a pipe, as length-prefixed pickles. A write may be cut at any byte."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from collections.abc import Iterator

from accel_magic.ticker import Ticker

_HEADER_BYTES = 4
_MOST_WAITING_BYTES = 2**22
_RETRY_S = 0.01


class Sender:
    """Sends in order, from any thread, and never waits. It owns the descriptor.

    What a full pipe does not take waits in a buffer, which a thread empties later. A reader that
    is so far behind that the buffer overflows is lost, and `broken` says so.
    """

    def __init__(self, descriptor: int) -> None:
        with contextlib.suppress(AttributeError, OSError):  # Windows before Python 3.12
            os.set_blocking(descriptor, False)
        self.broken = False
        self._pipe = io.BufferedWriter(io.FileIO(descriptor, "w"), _MOST_WAITING_BYTES)
        self._retries = Ticker(lambda: None if self._flush() else _RETRY_S, None, "sender")

    def send(self, message: object) -> None:
        body = pickle.dumps(message)
        try:
            if not self.broken:
                self._pipe.write(len(body).to_bytes(_HEADER_BYTES, "big") + body)
        except (OSError, ValueError):
            self.broken = True
        if not self._flush():
            self._retries.wake()

    def close(self) -> None:
        self.broken = True
        self._retries.stop()
        with contextlib.suppress(OSError):
            self._pipe.close()

    def _flush(self) -> bool:
        """Whether nothing is left to try again."""
        try:
            if not self.broken:
                self._pipe.flush()
        except BlockingIOError:
            return False
        except (OSError, ValueError):
            self.broken = True
        return True


class Receiver:
    """Yields messages until the pipe ends or, if it does not block, until it is empty for now."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._pending = bytearray()

    def __iter__(self) -> Iterator[object]:
        pending = self._pending
        while True:
            end = _HEADER_BYTES + int.from_bytes(pending[:_HEADER_BYTES], "big")
            if len(pending) >= end:
                body = pending[_HEADER_BYTES:end]
                del pending[:end]
                yield pickle.loads(body)
                continue
            try:
                chunk = os.read(self.descriptor, 65536)
            except BlockingIOError:
                return
            if not chunk:
                return
            pending += chunk
