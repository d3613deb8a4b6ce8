"""The kernel's side of its black box: a private folder, which a clean end removes."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import os
import sys
import weakref
from typing import ClassVar

from accel_magic.blackbox import relay
from accel_magic.blackbox.layout import STACK_NAME, remove
from accel_magic.blackbox.notebook import Notebook, state_folder

# They handle segfaults of their own, which faulthandler would take for a crash.
_RUNTIMES_WITH_HANDLERS = ("_jpype", "jnius", "juliacall")


class Box:
    """One kernel's folder, with what copies its crashes and its stderr there."""

    def __init__(self, notebook: Notebook, *, relays: bool, captured: bool) -> None:
        """`captured` says that ipykernel reads descriptor 2, to show it in the notebook."""
        self.folder = os.path.join(state_folder(), notebook.new_folder_name())
        self.relay: relay.Relay | None = None
        self._owner = os.getpid()
        os.makedirs(os.path.dirname(self.folder), mode=0o700, exist_ok=True)
        os.mkdir(self.folder, 0o700)
        with contextlib.suppress(OSError, RuntimeError):
            _catch_crashes(os.path.join(self.folder, STACK_NAME))
            if relays and relay.possible():
                self.relay = relay.Relay(self.folder, captured=captured)

    def discard(self) -> None:
        if os.getpid() == self._owner:
            _stop_catching_crashes()  # first, as Windows removes no file that is open
            remove(self.folder)

    def close(self) -> None:
        if os.getpid() == self._owner:
            self.discard()
            stopping, self.relay = self.relay, None
            if stopping:
                stopping.stop()


class _StackFile:
    """Where faulthandler writes for us.

    Only faulthandler refers to it. So it is gone as soon as the user's code switches that off or
    gives it another file, and from then on faulthandler is theirs.
    """

    in_use: ClassVar[weakref.WeakSet[_StackFile]] = weakref.WeakSet()

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.in_use.add(self)

    def fileno(self) -> int:
        return self._descriptor


def _catch_crashes(path: str) -> None:
    if not (faulthandler.is_enabled() or any(n in sys.modules for n in _RUNTIMES_WITH_HANDLERS)):
        faulthandler.enable(_StackFile(path))
        _leave_forks_out()


def _stop_catching_crashes() -> None:
    if _StackFile.in_use:
        faulthandler.disable()


@functools.cache  # there is no way to unregister
def _leave_forks_out() -> None:
    """A worker's crash is not the kernel's."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_stop_catching_crashes)
