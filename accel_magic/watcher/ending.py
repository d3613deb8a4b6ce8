"""The watcher's last moments: it sees its kernel end, and leaves the post-mortem."""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
import sys
import time
from typing import NamedTuple

import psutil

from accel_magic.devices.procfs import stat_fields

if sys.platform == "win32":
    from accel_magic.devices import windows
elif sys.platform == "darwin":
    from accel_magic.devices import macos

_EXIT_CODE_FIELD = 49  # of /proc/PID/stat, counted from after the command's name
_LAST = (
    "import signal, sys; getattr(signal, 'alarm', int)(20); sys.path[:] = sys.argv[2:]; "
    "from accel_magic.cli import main; main(['last', sys.argv[1]])"
)


class Ending(NamedTuple):
    code: int | None = None  # the exit status, or a signal's number negated
    for_memory: bool = False  # macOS says that it killed it for that


def await_end(kernel_pid: int) -> Ending:
    """The end of its pipe would not do: forked workers keep that open."""
    try:
        if sys.platform == "win32":
            return Ending(windows.await_exit(kernel_pid))
        if sys.platform == "darwin":
            status, for_memory = macos.await_exit(kernel_pid)
            return Ending(_exit_code(status), for_memory)
        select.select([os.pidfd_open(kernel_pid)], [], [])
    except (AttributeError, OSError):
        with contextlib.suppress(psutil.Error):
            kernel = psutil.Process(kernel_pid)
            while kernel.is_running() and kernel.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
    # Linux shows the status until the parent collects it. Sandboxes such as gVisor give 0 for it,
    # and for the flags, whatever happened.
    fields = stat_fields(kernel_pid)
    if len(fields) > _EXIT_CODE_FIELD and fields[0] == "Z" and int(fields[6]):
        return Ending(_exit_code(int(fields[_EXIT_CODE_FIELD])))
    return Ending()


def _exit_code(wait_status: int) -> int:
    return os.waitstatus_to_exitcode(wait_status & ~0x80)  # the flag of a core dump


def print_post_mortem(folder: str, log: int | None) -> None:
    """In another process, so that the watcher needs no rules and can leave at once."""
    if log is not None:
        command = [sys.executable, "-I", "-S", "-c", _LAST, folder, *sys.path]
        with contextlib.suppress(OSError):
            null = subprocess.DEVNULL
            subprocess.Popen(command, stdin=null, stdout=log, stderr=null)
