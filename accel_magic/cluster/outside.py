"""Samplers in a process of their own, for the nannies that live in a kernel, which all share it.

Like the watcher it is reached by pipes, and it ends when they close.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import subprocess
import threading
from collections.abc import Callable
from typing import IO, Any, ClassVar

import psutil

from accel_magic.cluster.sampler import Sampler, Subject
from accel_magic.detached import start_detached
from accel_magic.watcher.ending import await_end
from accel_magic.watcher.transport import Receiver, sender_for


class _Process:
    def __init__(self) -> None:
        self.posts: dict[int, Callable[[object], None]] = {}
        theirs, ours = os.pipe()
        try:
            _, output = start_detached(
                __name__, str(os.getpid()), stdin=theirs, stderr=subprocess.DEVNULL
            )
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        self.sender = sender_for(ours)
        threading.Thread(
            target=self._read, args=[output], name="accel_magic reader", daemon=True
        ).start()

    def _read(self, output: IO[bytes]) -> None:
        with output, contextlib.suppress(Exception):
            message: Any
            for message in Receiver(output.fileno()):
                if post := self.posts.get(message[0]):
                    post(message[1])
        self.sender.close()


class OutsideSampler:
    """Stands for a `Sampler` in that process."""

    _lock: ClassVar = threading.Lock()
    _numbers: ClassVar = itertools.count()
    _shared: ClassVar[_Process | None] = None

    def __init__(self, subject: Subject, post: Callable[[object], None]) -> None:
        self._number = next(self._numbers)
        with self._lock:
            process = self._shared
            if process is None or process.sender.broken:
                process = OutsideSampler._shared = _Process()
            self._process = process
            process.posts[self._number] = post
        process.sender.send((self._number, subject))

    def set_pace(self, pace_s: float) -> None:
        self._process.sender.send((self._number, pace_s))

    def stop(self) -> None:
        process = self._process
        with self._lock:
            process.posts.pop(self._number, None)
            process.sender.send((self._number, None))
            if not process.posts:
                process.sender.send(None)  # a fork of the kernel may hold the pipe open
                process.sender.close()


def main(argument: str) -> None:
    # A driver that prints must not corrupt the pipe.
    output = sender_for(os.dup(1))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    # On Windows, loading a library can wait for a read that is under way on stdin.
    messages = Receiver(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def post(number: int, report: object) -> None:
        output.send((number, report))

    def end_with_kernel() -> None:
        with contextlib.suppress(psutil.Error):
            await_end(int(argument))
        os._exit(0)

    threading.Thread(target=end_with_kernel, daemon=True).start()
    samplers: dict[int, Sampler] = {}
    try:
        for message in messages:
            match message:
                case int(number), Subject() as subject:
                    samplers[number] = Sampler(subject, functools.partial(post, number))
                case int(number), float(pace_s) if number in samplers:
                    samplers[number].set_pace(pace_s)
                case int(number), None if number in samplers:
                    samplers.pop(number).stop()
                case None:
                    break
    finally:
        os._exit(0)  # without waiting for a thread that a driver holds
