"""Makes a Linux kernel and its watcher take themselves for a Mac's, over stand-ins for its calls.

`script` sets the swap in use, the pressure level, and what kqueue will say of the kernel's end.
"""

import ctypes
import json
import os
import select
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil

NOTE_EXIT, NOTE_EXITSTATUS, NOTE_EXIT_DETAIL = 0x80000000, 0x04000000, 0x02000000
NOTE_EXIT_MEMORY = 0x00020000


def build_library(folder):
    source = Path(__file__).with_name("mac.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", Path(folder, "mac.so"), source], check=True)


def script(folder=".", *, swap=0, level=1, exit_data=9):
    Path(folder, "mac.new").write_text(json.dumps([swap, level, exit_data]))
    Path(folder, "mac.new").replace(Path(folder, "mac.json"))


def _scripted():
    return json.loads(Path("mac.json").read_text())


class _Kqueue:
    def control(self, changes, most):
        if changes:
            ((self._pid, kind, flags, self._notes),) = changes
            assert (kind, flags, self._notes & NOTE_EXIT) == (-5, 1, NOTE_EXIT)
        if not most:
            return []
        select.select([os.pidfd_open(self._pid)], [], [])
        asked = 0xFFFF * bool(self._notes & NOTE_EXITSTATUS)
        asked |= 0x70000 * bool(self._notes & NOTE_EXIT_DETAIL)
        return [SimpleNamespace(data=_scripted()[2] & asked)]

    def close(self):
        pass


def in_watcher():
    level = ctypes.c_int.in_dll(ctypes.CDLL("./mac.so", ctypes.RTLD_GLOBAL), "pressure_level")

    def swap_memory():
        swap, level.value, _ = _scripted()
        return SimpleNamespace(used=swap)

    psutil.swap_memory = swap_memory
    select.kqueue, select.kevent = _Kqueue, lambda *fields: fields
    select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT = -5, 1, NOTE_EXIT
    sys.platform = "darwin"


def in_kernel():
    from accel_magic import detached
    from accel_magic.devices import resident

    resident.sys = SimpleNamespace(platform="darwin")
    first = f"from {__name__} import in_watcher; in_watcher(); from "
    detached._RUN = detached._RUN.replace("from ", first)
