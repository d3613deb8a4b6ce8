"""The live view's widgets: core ipywidgets, with one piece of HTML for each part."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import ipywidgets

from accel_magic.render.watch import WINDOWS
from accel_magic.shell.output import is_shadowed


class Widgets:
    """The layout is in `watch_style.html.j2`, under the classes that are given here."""

    def __init__(
        self, style: str, on_close: Callable[[], None], on_seen: Callable[[], None]
    ) -> None:
        self.sent_bytes = 0
        self.unseen = False
        self.docked = False
        self._on_seen = on_seen
        self._all: list[Any] = []
        self._maybe_dropped: set[Any] = set()

        self.status = self._add(ipywidgets.HTML(), "status")
        self.gauges = self._add(ipywidgets.HTML(), "gauges")
        self.charts = [self._add(ipywidgets.HTML(), "chart") for _ in WINDOWS]
        self.cells = self._add(ipywidgets.HTML(), "cells")
        pages = [self._add(ipywidgets.Box([self.gauges, chart]), "box") for chart in self.charts]
        tabs = self._add(ipywidgets.Tab(children=pages), "tabs")  # switches with no kernel
        for index, window in enumerate(WINDOWS):
            tabs.set_title(index, window.title)
        self._close = self._add(ipywidgets.Button(description="Close"), "close")
        middle = self._add(ipywidgets.Box([tabs, self._close]), "box")
        sheet = self._add(ipywidgets.HTML(style, layout={"display": "none"}), "style")
        self._root = self._add(ipywidgets.VBox([sheet, self.status, middle, self.cells]), "live")

        self._root._view_count = 0  # asks the front end to count its views
        self._root.observe(self._on_views, "_view_count")
        self._close.on_click(lambda _: on_close())
        for widget in self._all:
            widget.comm.on_close(lambda _: on_close())

    @property
    def bundle(self) -> dict[str, Any]:
        """What displays them. It has no text, since the picture stands in for them."""
        view = {"version_major": 2, "version_minor": 0, "model_id": self._root.model_id}
        return {"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}

    @property
    def gone(self) -> bool:
        """Whether someone else closed them."""
        return self._root.comm is None

    def dock(self) -> bool:
        """Shows them beside the notebook, if the `sidecar` package is there."""
        if is_shadowed("sidecar"):
            return False
        try:
            from sidecar import Sidecar
        except ImportError:
            return False
        # The default anchor is the side bar, which is too narrow for a chart.
        panel = Sidecar(title="accel_magic", anchor="split-right")
        panel.outputs = ({"output_type": "display_data", "data": self.bundle, "metadata": {}},)
        self._all.append(panel)
        self.docked = True
        return True

    def send(self, part: Any, markup: str) -> None:
        """Only what changed, or what a front end may have dropped as it came from a thread."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        if markup != part.value:
            part.value = markup
        elif on_main_thread and part in self._maybe_dropped:
            part.send_state("value")
        else:
            return
        (self._maybe_dropped.discard if on_main_thread else self._maybe_dropped.add)(part)
        self.sent_bytes += len(markup)

    def set_busy(self, busy: bool) -> None:
        """A busy kernel reads no clicks."""
        self._close.disabled = busy

    def close(self) -> None:
        widgets, self._all = self._all, []
        for widget in reversed(widgets):
            for part in (widget, widget.layout, getattr(widget, "style", None)):
                if part is not None:
                    part.close()

    def _add(self, widget: Any, name: str) -> Any:
        widget.add_class(f"accel-{name}")
        self._all.append(widget)
        return widget

    def _on_views(self, change: Any) -> None:
        """Clearing the output removes its view, and closes nothing."""
        was_unseen, self.unseen = self.unseen, not change["new"]
        if was_unseen and not self.unseen:
            self._on_seen()
