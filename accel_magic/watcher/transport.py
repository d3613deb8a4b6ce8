"""Messages over a pipe, as length-prefixed pickles. A write may be cut at any byte."""

from __future__ import annotations

import collections
import contextlib
import io
import os
import pickle
import sys
import threading
from collections.abc import Iterator

from accel_magic.ticker import Ticker

_HEADER_BYTES = 4
_MOST_WAITING_BYTES = 2**22
_RETRY_S = 0.01
_HAND_OVER_S = 0.1


def sender_for(descriptor: int) -> Sender | ThreadSender:
    # Windows' pipes hold 4 KiB, and always block before Python 3.12.
    return ThreadSender(descriptor) if sys.platform == "win32" else Sender(descriptor)


def unblock(descriptor: int) -> None:
    if sys.platform != "win32":
        os.set_blocking(descriptor, False)


def _framed(message: object) -> bytes:
    body = pickle.dumps(message)
    return len(body).to_bytes(_HEADER_BYTES, "big") + body


class Sender:
    """Sends in order, from any thread, and never waits. It owns the descriptor.

    What a full pipe does not take waits in a buffer, which a thread empties later. A reader that
    is so far behind that the buffer overflows is lost, and `broken` says so.
    """

    def __init__(self, descriptor: int) -> None:
        unblock(descriptor)
        self.broken = False
        self._pipe = io.BufferedWriter(io.FileIO(descriptor, "w"), _MOST_WAITING_BYTES)
        self._retries = Ticker(lambda: None if self._flush() else _RETRY_S, None, "sender")

    def send(self, message: object) -> None:
        data = _framed(message)
        try:
            if not self.broken:
                self._pipe.write(data)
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


class ThreadSender:
    """A `Sender` for a pipe that blocks, so a thread does the writing.

    A message is waited for briefly, since the cell that follows it may crash or keep the GIL.
    Behind one that is stuck, nothing waits.
    """

    def __init__(self, descriptor: int) -> None:
        self.broken = False
        self._waiting: collections.deque[bytes] = collections.deque()
        self._waiting_bytes = 0
        self._stuck = False
        self._changed = threading.Condition()
        threading.Thread(
            target=self._run, args=[descriptor], name="accel_magic sender", daemon=True
        ).start()

    def send(self, message: object) -> None:
        data = _framed(message)
        with self._changed:
            self.broken |= self._waiting_bytes + len(data) > _MOST_WAITING_BYTES
            if not self.broken:
                self._waiting.append(data)
                self._waiting_bytes += len(data)
            self._changed.notify_all()
            if not self._stuck:
                self._stuck = not self._changed.wait_for(
                    lambda: self.broken or not self._waiting, _HAND_OVER_S
                )

    def close(self) -> None:
        """The thread closes the descriptor, since that would wait for a write under way."""
        with self._changed:
            self.broken = True
            self._changed.notify_all()

    def _run(self, descriptor: int) -> None:
        with contextlib.suppress(OSError), open(descriptor, "wb") as pipe:
            while data := self._next():
                pipe.write(data)
                pipe.flush()
                with self._changed:
                    self._waiting_bytes -= len(self._waiting.popleft())
                    self._stuck &= bool(self._waiting)
                    self._changed.notify_all()
        self.close()

    def _next(self) -> bytes | None:
        with self._changed:
            self._changed.wait_for(lambda: self.broken or self._waiting)
            return None if self.broken else self._waiting[0]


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
