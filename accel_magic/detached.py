"""Starts a helper process that is no child of ours.

Code that waits for all of its children, as a loop on `os.wait()` does, would wait for ours too.
So a first process starts the helper, reports its PID and exits.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import IO

_PID_BYTES = 10
# A background job gets /dev/null for its stdin, so that passes by way of a spare descriptor.
_SHELL = '{{ "$@" <&{spare} {spare}<&- & }} {spare}<&0; printf %10d $!'
_SPAWN = """\
import os, subprocess, sys
helper = subprocess.Popen(sys.argv[1:], stdin=0, stdout=1, stderr=2, creationflags=0x08000000)
os.write(1, b"%10d" % helper.pid)
"""
_RUN = "import sys; sys.path += sys.argv[2:]; from {} import main; main(sys.argv[1])"
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def start_detached(
    module: str, argument: str, *, stdin: int, stderr: int, inherited: Sequence[int] = ()
) -> tuple[int, IO[bytes]]:
    """Runs `module.main(argument)`. Gives the PID and its stdout, which ends when it does.

    The helper must write nothing there until it has read something, since its PID comes first.
    """
    libraries = [path for path in sys.path if isinstance(path, str) and os.path.isabs(path)]
    libraries.sort(key=lambda path: "-packages" not in path)  # before the user's own folders
    # -I -S keeps it small, and keeps a user's random.py from shadowing the standard library.
    python = [sys.executable, "-I", "-S", "-c"]
    if sys.platform == "win32":
        # A venv's python.exe only launches the real one, so its PID would not be the helper's.
        python[0] = getattr(sys, "_base_executable", sys.executable)
        start = [*python, _SPAWN]
    else:
        os.stat(sys.executable)  # the shell would report a missing one too late
        spare = min(set(range(3, 10)) - set(inherited))
        start = ["/bin/sh", "-c", _SHELL.format(spare=spare), "sh"]
    launcher = subprocess.Popen(
        [*start, *python, _RUN.format(module), argument, _PACKAGE_PARENT, *libraries],
        bufsize=0,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=stderr,
        pass_fds=inherited,
        # Outside the kernel's group: interrupts miss it, and shutdown does not wait for it.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    assert launcher.stdout is not None
    try:
        pid = launcher.stdout.read(_PID_BYTES)
    finally:
        status = launcher.wait()
    if not pid.strip().isdigit():
        launcher.stdout.close()
        raise ChildProcessError(f"{start[0]} ended with status {status}")
    return int(pid), launcher.stdout
