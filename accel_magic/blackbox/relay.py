"""Copies the kernel's stderr to disk on its way out, so that its last lines outlive an abort.

Where ipykernel captures stderr, a thread of its own reads it, and a thread of ours goes before
that. It splices each byte from a pipe into a file, and only then passes it on. So a byte is always
in the file or still in the pipe, which the watcher reads after a death and never before.

Where it does not, as on Colab, a write must depend neither on the GIL nor on the kernel's life.
There a small process passes it on, and the thread only stands by in case that is killed.
"""

from __future__ import annotations

import codecs
import contextlib
import itertools
import os
import select
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO

from accel_magic.blackbox.stderr_files import CHUNK_BYTES, StderrFiles, write_all
from accel_magic.detached import start_detached

if sys.platform == "linux":
    import fcntl
    import termios

_PIPE_BYTES = 2**20
# ipykernel decodes each 1,000 bytes alone, and version 6 stops for good at half a character.
_PIECE_BYTES = 1000
_LONGEST_WAIT_S = 1.0
_PROCESS_WAIT_S = 0.25


def possible() -> bool:
    return sys.platform == "linux" and hasattr(os, "splice") and not os.isatty(2)


def _waiting_bytes(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def _poller(pipe: int) -> Callable[[int | None], object]:
    """It takes a time-out in milliseconds, and serves one thread."""
    readable = select.poll()
    readable.register(pipe, select.POLLIN)
    return readable.poll


class Relay:
    """Takes descriptor 2 over until `stop`. `onward` is where that led before."""

    def __init__(self, folder: str, *, captured: bool) -> None:
        with contextlib.ExitStack() as undo, contextlib.ExitStack() as when_done:
            self._files = StderrFiles(folder)
            undo.callback(self._files.close)
            self.onward = os.dup(2)
            undo.callback(os.close, self.onward)
            self.pipe, entrance = os.pipe()
            undo.callback(os.close, self.pipe)
            when_done.callback(os.close, entrance)
            with contextlib.suppress(OSError):
                fcntl.fcntl(entrance, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            process_output = None
            if not captured:
                _, process_output = start_detached(
                    StderrFiles.__module__, folder, stdin=self.pipe, stderr=self.onward
                )
            self._captured = captured
            self._in_pieces = captured and stat.S_ISFIFO(os.fstat(self.onward).st_mode)
            self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
            self._writing = threading.Lock()
            self._moving = self._stopped = False
            self._passed_on = 0
            self._releases = itertools.count(1)
            self._unread = _poller(self.pipe)
            self._thread = threading.Thread(
                target=self._run, args=[process_output], name="accel_magic relay", daemon=True
            )
            self._thread.start()
            self._close_all = undo.pop_all().close
            os.dup2(entrance, 2)

    def begin_cell(self) -> None:
        """What earlier cells printed is no evidence about this one."""
        if self._writing.acquire(blocking=False):
            try:
                with contextlib.suppress(OSError):
                    self._files.empty()
            finally:
                self._writing.release()

    def drain(self) -> None:
        """Wait for what has been written so far, so that it lands in its own cell."""
        if not (self._captured and (self._unread(0) or self._moving)):  # in the order a byte goes
            return
        with contextlib.suppress(OSError):
            passed_on, waiting = self._passed_on, _waiting_bytes(self.pipe)
            target = passed_on + waiting + CHUNK_BYTES
            deadline = time.monotonic() + _LONGEST_WAIT_S
            while (waiting or self._moving) and self._passed_on < target:
                if time.monotonic() > deadline or not self._thread.is_alive():
                    return
                time.sleep(0.0005)
                waiting = _waiting_bytes(self.pipe)

    def unseen(self) -> str:
        """What this cell wrote, where ipykernel passes none of it to the notebook."""
        deadline = time.monotonic() + _PROCESS_WAIT_S
        with contextlib.suppress(OSError):
            while not self._captured:
                late = time.monotonic() > deadline
                if late or not self._unread(0):
                    with contextlib.suppress(BlockingIOError):
                        return self._files.text()
                if late:
                    break
                time.sleep(0.0005)
        return ""

    def stop(self) -> None:
        """The relay goes on for as long as a child process still writes to the pipe."""
        self.drain()
        with contextlib.suppress(OSError):
            if os.path.sameopenfile(2, self.pipe):  # else someone has redirected it since
                os.dup2(self.onward, 2)
        self._stopped = True
        self._thread.join(0.05 if self._captured else 0.5)  # the process may only be starting
        self._let_go()

    def _let_go(self) -> None:
        """Closes the descriptors once `stop` has run and the thread has read the pipe's end."""
        if next(self._releases) == 2:
            with contextlib.suppress(OSError):
                self._close_all()

    def _run(self, process_output: IO[bytes] | None) -> None:
        if process_output:
            with contextlib.suppress(OSError), process_output:
                process_output.read(1)  # nothing comes until it ends
        await_bytes = _poller(self.pipe)
        while True:
            try:
                await_bytes(None)
                self._moving = True
                data = self._take()
                self._pass_on(data)
                self._passed_on += len(data)
                if not data:
                    break
            except MemoryError:
                time.sleep(0.05)  # ending here would block every writer
            except OSError:
                return  # the user's code has closed our descriptors
            finally:
                self._moving = False
        self._let_go()

    def _take(self) -> bytes:
        with self._writing:
            try:
                if self._stopped:
                    return os.read(self.pipe, CHUNK_BYTES)
                file, offset, room = self._files.end()
                count = os.splice(self.pipe, file, room, offset_dst=offset)
            except OSError:  # a full disk costs only the copy
                return os.read(self.pipe, CHUNK_BYTES)
            return os.pread(file, count, offset)

    def _pass_on(self, data: bytes) -> None:
        if self._captured:
            data = self._decoder.decode(data, final=not data).encode()
        if not self._in_pieces or data.isascii():
            write_all(self.onward, data)
            return
        for piece in _whole_characters(data):
            self._await_reader()
            write_all(self.onward, piece)

    def _await_reader(self) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while _waiting_bytes(self.onward) and time.monotonic() < deadline:
            time.sleep(0.00001)


def _whole_characters(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        end = start + _PIECE_BYTES
        while end < len(data) and data[end] & 0xC0 == 0x80:
            end -= 1
        yield data[start:end]
        start = end
