"""The two files that keep the end of a kernel's stderr, and the process that can fill them."""

from __future__ import annotations

import contextlib
import os
import select
import sys
import time

if sys.platform == "linux":
    import fcntl

FILE_NAMES = ("stderr.0", "stderr.1")
FILE_BYTES = 2**19
CHUNK_BYTES = 2**16


class StderrFiles:
    """When one file is full, the other is emptied and takes over. Either may be emptied anytime."""

    def __init__(self, folder: str) -> None:
        with contextlib.ExitStack() as undo:
            self._files = []
            for name in FILE_NAMES:
                self._files.append(os.open(f"{folder}/{name}", os.O_RDWR | os.O_CREAT, 0o600))
                undo.callback(os.close, self._files[-1])
            self._lock = self._files[0]
            self.close = undo.pop_all().close

    def end(self) -> tuple[int, int, int]:
        """Where the next bytes go: a descriptor, an offset, and how many fit."""
        offset = os.fstat(self._files[0]).st_size
        if offset >= FILE_BYTES:
            self._files.reverse()
            os.ftruncate(self._files[0], offset := 0)
        return self._files[0], offset, min(CHUNK_BYTES, FILE_BYTES - offset)

    def keep(self, pipe: int) -> bytes:
        """Reads from a pipe that is ready, and copies that to the files, as one step to `text`."""
        with contextlib.suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        data = os.read(pipe, CHUNK_BYTES)
        with contextlib.suppress(OSError):  # a full disk costs only the copy
            file, offset, _ = self.end()
            os.pwrite(file, data, offset)
        with contextlib.suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_UN)
        return data

    def text(self) -> str:
        """Raises `BlockingIOError` while another process is in `keep`."""
        fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            parts = [os.pread(file, os.lseek(file, 0, os.SEEK_END), 0) for file in self._files]
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)
        parts.sort(key=len, reverse=True)  # the full one is the older
        return b"".join(parts).decode(errors="replace")

    def empty(self) -> None:
        for file in self._files:
            if os.lseek(file, 0, os.SEEK_END):
                os.ftruncate(file, 0)


def write_all(descriptor: int, data: bytes) -> None:
    """Drops what cannot be written, which would have been lost without us too."""
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            time.sleep(0.001)
        except OSError:
            return


def main(folder: str) -> None:
    """Passes stdin on to stderr, with a copy, until the last process that writes to it ends."""
    files = None
    with contextlib.suppress(OSError):
        files = StderrFiles(folder)
    while select.select([0], [], []):
        if not (data := files.keep(0) if files else os.read(0, CHUNK_BYTES)):
            return
        write_all(2, data)
