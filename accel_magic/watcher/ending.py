"""How the watcher sees a process end, and the post-mortem that it leaves for its kernel."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import struct
import subprocess
import sys
import time
from typing import NamedTuple

import psutil

from accel_magic.devices.procfs import field, read_text, stat_fields

if sys.platform == "win32":
    from accel_magic.devices import windows
elif sys.platform == "darwin":
    from accel_magic.devices import macos
else:
    import fcntl

_EXIT_CODE_FIELD = 49  # of /proc/PID/stat, counted from after the command's name
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8
_PIDFD_INFO = struct.Struct("Q52xi")  # its mask, and its exit_code
_LAST = (
    "import signal, sys; getattr(signal, 'alarm', int)(20); sys.path[:] = sys.argv[2:]; "
    "from accel_magic.cli import main; main(['last', sys.argv[1]])"
)


class Ending(NamedTuple):
    code: int | None = None  # the exit status, or a signal's number negated
    for_memory: bool = False  # macOS says that it killed it for that

    @property
    def signal_name(self) -> str | None:
        if self.code is None or self.code >= 0:
            return None
        try:
            return signal.Signals(-self.code).name
        except ValueError:
            return f"signal {-self.code}"


def await_end(pid: int) -> Ending:
    """Of a process that is not our child. The end of a pipe would not do: forks keep that open."""
    if ending := await_notice(pid):
        return ending
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    return of_zombie(pid) or Ending()


def await_notice(pid: int) -> Ending | None:
    """Sleeps until the system tells of its end. None, at once, where it will not."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if sys.platform == "win32":
            return Ending(windows.await_exit(pid))
        if sys.platform == "darwin":
            status, for_memory = macos.await_exit(pid)
            return Ending(_exit_code(status), for_memory)
        with open(os.pidfd_open(pid), "rb", buffering=0) as handle:
            select.select([handle], [], [])
            return of_zombie(pid) or _of_collected(handle.fileno()) or Ending()
    return None


def of_zombie(pid: int) -> Ending | None:
    """Linux shows the status until the parent collects it."""
    # It gives 0 for another user's process. So do sandboxes such as gVisor, and for the flags too.
    user = field(read_text(f"/proc/{pid}/status"), "Uid:")
    fields = stat_fields(pid)
    if len(fields) > _EXIT_CODE_FIELD and fields[0] in ("Z", "X") and int(fields[6]):
        status = int(fields[_EXIT_CODE_FIELD])
        if status or (sys.platform == "linux" and os.getuid() in (0, user)):
            return Ending(_exit_code(status))
    return None


def _of_collected(pidfd: int) -> Ending | None:
    """From Linux 6.15, a descriptor that was opened in time keeps the status."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            answer = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
            given, status = _PIDFD_INFO.unpack(answer)
            if given & _PIDFD_INFO_EXIT:
                return Ending(_exit_code(status))
    return None


def _exit_code(wait_status: int) -> int:
    return os.waitstatus_to_exitcode(wait_status & ~0x80)  # the flag of a core dump


def print_post_mortem(folder: str, log: int | None) -> None:
    """In another process, so that the watcher needs no rules and can leave at once."""
    if log is not None:
        command = [sys.executable, "-I", "-S", "-c", _LAST, folder, *sys.path]
        with contextlib.suppress(OSError):
            null = subprocess.DEVNULL
            subprocess.Popen(command, stdin=null, stdout=log, stderr=null)
