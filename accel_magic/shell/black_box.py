"""Opens this kernel's black box, and shows what the last one's says."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from pathlib import Path
from typing import Any

from accel_magic.blackbox import layout
from accel_magic.blackbox.box import Box
from accel_magic.blackbox.notebook import Notebook, state_folder
from accel_magic.frameworks.kinds import stored
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.monitor.monitor import Monitor
from accel_magic.shell.output import Output
from accel_magic.watcher.protocol import WatcherConfig


class BlackBox:
    """This kernel's box, while the setting asks for one."""

    def __init__(self, shell: Any, monitor: Monitor, output: Output) -> None:
        self._shell = shell
        self._monitor = monitor
        self._output = output
        self._box: Box | None = None
        self._looked = False
        self._in_kernel = getattr(shell, "kernel", None) is not None
        self._notebook = Notebook()
        if self._in_kernel:
            connection_file = getattr(shell.kernel.parent, "abs_connection_file", "")
            self._notebook = Notebook.of(connection_file, os.environ.get("JPY_SESSION_NAME", ""))

    def switch(self, wanted: bool) -> None:
        """A disk that cannot be written costs only the box."""
        original = _stderr_behind_ipykernel()
        if not wanted:
            self.close()
        elif self._box is None:
            try:
                self._box = Box(self._notebook, relays=self._in_kernel, captured=bool(original))
            except OSError as error:
                self._monitor.box_problem = f"There is no black box: {error}."
            else:
                self._monitor.box_problem = None
                atexit.register(self.close)
                self._shell.observe(self._on_exit, "exit_now")
        box = self._box
        relay = box.relay if box else None
        # A relay that is a process of its own empties its pipe itself, also after a death.
        pipe = relay.pipe if relay and original else None
        log = original or (relay.onward if relay else 2)
        config = WatcherConfig(box.folder if box else None, log, pipe, in_kernel=self._in_kernel)
        self._monitor.watcher.configure(config)

    def close(self) -> None:
        box, self._box = self._box, None
        if box:
            atexit.unregister(self.close)
            self._shell.unobserve(self._on_exit, "exit_now")
            box.close()

    def begin_cell(self) -> None:
        if self._box and self._box.relay:
            self._box.relay.begin_cell()

    def end_cell(self) -> str:
        """Gives what the cell wrote to stderr that the notebook does not show."""
        if not (self._box and self._box.relay):
            return ""
        self._box.relay.drain()
        return self._box.relay.unseen()

    def post_mortem(self) -> Diagnosis | None:
        """Shows the death of this notebook's last kernel, the first time that it is called."""
        looked, self._looked = self._looked, True
        unshown = [] if looked else self._unshown()
        if not unshown:
            return None
        from accel_magic.monitor.post_mortem import unshown_death  # the rules
        from accel_magic.render.death import death_view  # the charts

        found = unshown_death(self._notebook, unshown, self._monitor, self._output.say)
        if found:
            self._output.post_view("post-mortem", death_view(*found), found[1])
        return found[1] if found else None

    def _unshown(self) -> list[Path]:
        own = Path(self._box.folder) if self._box else None
        with contextlib.suppress(OSError):
            folders = layout.folders(state_folder())
            return self._notebook.unshown(f for f in folders if f != own and not f.suffix)
        return []

    def _on_exit(self, change: Any) -> None:
        """A busy kernel that was asked to shut down may be killed before it gets to."""
        if change["new"] and self._box:
            self._box.discard()


def _stderr_behind_ipykernel() -> int | None:
    """The original, where ipykernel has put a pipe to the notebook in its place."""
    # By the thread that reads that pipe, since `%%capture` or a logger may have `sys.stderr`.
    targets = (getattr(thread, "_target", None) for thread in threading.enumerate())
    for stream in (getattr(target, "__self__", None) for target in targets):
        state = stored(stream)
        if state.get("name") == "stderr" and "_original_stdstream_copy" in state:
            return int(state["_original_stdstream_copy"])
    return None
