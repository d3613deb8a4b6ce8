"""Attaches accel_magic to a shell, and takes all of it away again."""

from __future__ import annotations

import contextlib
from typing import Any

from accel_magic.model.timeline import Activity, Timeline
from accel_magic.monitor.monitor import Monitor
from accel_magic.shell import cell_magic, completion
from accel_magic.shell.config import Accel, strict_config_magic
from accel_magic.shell.errors import Errors
from accel_magic.shell.hooks import GREETING, Hooks, inside_cell
from accel_magic.shell.output import warn
from accel_magic.shell.steps import Steps

_loaded: dict[int, Extension] = {}


class Extension:
    """Everything that loading adds to one shell."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.settings = Accel()
        self.monitor = Monitor(shell.user_ns)
        self.errors = Errors(shell, self.monitor)
        self.steps = Steps(shell, self.monitor)
        self.hooks = Hooks(shell, self.monitor, self.settings, self.errors)
        self.hooks.on_step = self.steps.remember
        self.output = self.hooks.output
        self.timeline_when_switched_off: Timeline | None = None
        self._undo = contextlib.ExitStack()

    def attach(self) -> None:
        self._attach_settings()
        self._attach_magics()
        self._undo.callback(self.hooks.switch_off)
        self._undo.callback(self.hooks.guard.set, None)
        self._undo.callback(self.close_live_view, "accel_magic was unloaded")
        self.hooks.switch_on()
        Monitor.loaded = self.monitor
        self._undo.callback(setattr, Monitor, "loaded", None)

    def detach(self) -> None:
        self._undo.close()

    def open_live_view(self, whole_run: Activity, *, side: bool) -> None:
        from accel_magic.shell.live import LiveView  # ipywidgets

        self.close_live_view("a later `%accel watch` took over")
        self.hooks.live_view = LiveView(self.monitor, self.output, whole_run)
        self.hooks.live_view.show(side=side)

    def close_live_view(self, reason: str) -> None:
        view, self.hooks.live_view = self.hooks.live_view, None
        if view:
            view.close(reason)

    def _attach_settings(self) -> None:
        shell, settings = self.shell, self.settings
        settings.observe(
            lambda _: self.monitor.watcher.set_host_limit(settings.host_limit_bytes), "host_limit"
        )
        settings.observe(
            lambda _: self.hooks.switch_black_box() if self.monitor.watching else None, "black_box"
        )
        self.monitor.own_deadline = lambda: settings.ends
        settings.update_config(shell.config)
        if settings.rejected:
            warn(f"accel_magic ignored a setting in your IPython profile: {settings.rejected}")
        shell.configurables.append(settings)
        self._undo.callback(shell.configurables.remove, settings)
        self._undo.callback(self._keep_settings)

        line_magics = shell.magics_manager.magics["line"]
        original = shell.find_line_magic("config")
        line_magics["config"] = strict_config_magic(original, settings)
        self._undo.callback(line_magics.__setitem__, "config", original)

    def _keep_settings(self) -> None:
        """For the next load in this kernel."""
        self.shell.config["Accel"].clear()
        self.shell.config["Accel"].update(self.settings.changed())

    def _attach_magics(self) -> None:
        def accel(line: str) -> None:
            """Device memory and utilization by cell. `%accel help` lists the commands."""
            from accel_magic.shell import commands  # every view

            commands.run(self, line)

        def accel_cell(line: str, cell: str) -> Any:
            """Run this cell as usual, chart it, and say where its time went."""
            if not line:
                self.monitor.time_input()
            elif line.strip() == cell_magic.MEMORY:
                self.hooks.profile_memory()
            return cell_magic.run_body(self.shell, line, cell)

        for kind, function in (("line", accel), ("cell", accel_cell)):
            self.shell.register_magic_function(function, kind, "accel")
            self._undo.callback(self.shell.magics_manager.magics[kind].pop, "accel", None)
        transformers = self.shell.input_transformers_cleanup
        transformers.insert(0, cell_magic.drop_header)  # the others then see an ordinary cell
        self._undo.callback(transformers.remove, cell_magic.drop_header)
        completion.attach(self.shell, self._undo)


def load(shell: Any) -> None:
    if id(shell) in _loaded:
        return
    extension = Extension(shell)
    try:
        extension.attach()
    except BaseException:
        extension.detach()
        raise
    _loaded[id(shell)] = extension
    if inside_cell():  # at a kernel's start there is no cell to print under
        print(GREETING, end="")


def unload(shell: Any) -> None:
    if extension := _loaded.pop(id(shell), None):
        extension.detach()
