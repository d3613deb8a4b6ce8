"""What a front end shows under the running cell, and when a notice of ours can join it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Content = dict[str, Any]

_OUTPUTS = ("stream", "display_data", "execute_result", "error")
_MOST_FRAME_CHARACTERS = 2**22
_LONGEST_LINE = 2000
_BAR_WAIT_S = 10.0
_SHORTEST_REPEAT_S = 0.02  # or a fast loop would reach the server's limit on messages sooner


@dataclass
class _Notice:
    content: Content
    waiting_since: float
    display_id: str | None = None  # while it is on screen
    in_widget: bool = False
    changed: bool = False


class Screen:
    """Follows the messages of one cell, as a front end does.

    `clear_output` erases our notices, so they are shown again before the next output. With
    `wait=True` it erases only at the next output, so none of ours may come after it. And any
    output of ours would cut a text progress bar in two, so it waits for the end of the line.
    """

    def __init__(self, send: Callable[[str, Content], None], *, from_start: bool) -> None:
        """Without `from_start`, the cell may have shown things that we did not hear."""
        self.clear_pending = False
        self._send = send
        self._notices: dict[str, _Notice] = {}  # by topic
        self._showing = threading.Lock()
        self._shown_at = 0.0
        self._open_line: tuple[str, str] | None = None  # its stream and text
        self._capturing: set[str] = set()  # Output widgets that take the cell's messages
        self._frame: list[tuple[str, Content]] | None = [] if from_start else None
        self._frame_characters = 0

    def post(self, topic: str, content: Content) -> None:
        """In place of the last notice on that topic. From any thread."""
        notice = self._notices.setdefault(topic, _Notice(content, time.monotonic()))
        notice.content, notice.changed = content, True
        self.refresh()

    def has(self, topic: str) -> bool:
        return topic in self._notices

    def refresh(self) -> None:
        """Shows what is waiting, if that disturbs nothing."""
        if self._showing.acquire(blocking=False):
            try:
                self._update()
                if self._hidden() and not self.clear_pending:
                    self._show_beside_line()
            finally:
                self._showing.release()

    def finish(self) -> None:
        """At the cell's end, every notice is on screen, unless that would cost the user's own."""
        self._open_line = None
        if self._hidden():
            self.make_room()
        self.refresh()

    def make_room(self) -> bool:
        """Whether we can show something. A pending clear gets what it erases sent again."""
        if self.clear_pending and self._frame is not None:
            self.clear_pending = False
            self._erase(in_widget=False)
            for kind, content in self._frame:
                self._send(kind, content)
            self.refresh()
        return not self.clear_pending

    def hear(self, kind: str, content: Content) -> None:
        """Called before each of the cell's own messages goes out, on the thread that sends it."""
        if kind == "comm_msg":
            if isinstance(taken := content["data"].get("state", {}).get("msg_id"), str):
                (self._capturing.add if taken else self._capturing.discard)(content["comm_id"])
        elif kind == "update_display_data":
            self._follow_update(content)
        elif self._capturing:
            if kind == "clear_output":
                self._erase(in_widget=True)
        elif kind == "clear_output":
            self.clear_pending = True
            # A notice that is on its way must not come after the clear.
            if self._showing.acquire(timeout=0.1):
                self._showing.release()
            if not content.get("wait"):
                self._clear()
        elif kind in _OUTPUTS:
            if self.clear_pending:
                self._clear()
            if not self._open_line and time.monotonic() - self._shown_at > _SHORTEST_REPEAT_S:
                self.refresh()
            self._follow_output(kind, content)

    def _clear(self) -> None:
        self._erase(in_widget=False)
        self._frame, self._frame_characters = [], 0
        self._open_line, self.clear_pending = None, False

    def _erase(self, *, in_widget: bool) -> None:
        for notice in list(self._notices.values()):
            if notice.display_id and notice.in_widget == in_widget:
                notice.display_id, notice.waiting_since = None, time.monotonic()

    def _follow_output(self, kind: str, content: Content) -> None:
        earlier, self._open_line = self._open_line, None
        if kind == "stream" and not content["text"].endswith("\n"):
            begun = earlier[1] if earlier and earlier[0] == content["name"] else ""
            line = (begun + content["text"][-_LONGEST_LINE:]).rpartition("\n")[2]
            self._open_line = content["name"], line[-_LONGEST_LINE:]
        values = [content.get("text"), *content.get("data", {}).values()]
        # A JSON value is taken to be large, since sizing it would mean walking it.
        self._frame_characters += sum(len(v) if type(v) is str else 2**16 for v in values if v)
        if self._frame_characters > _MOST_FRAME_CHARACTERS:
            self._frame = None
        elif self._frame is not None:
            self._frame.append((kind, content))

    def _follow_update(self, update: Content) -> None:
        frame = self._frame or []
        for place, (kind, content) in enumerate(frame):
            if kind == "display_data" and content.get("transient") == update.get("transient"):
                frame[place] = kind, update

    def _hidden(self) -> list[_Notice]:
        return [notice for notice in list(self._notices.values()) if not notice.display_id]

    def _update(self) -> None:
        for notice in list(self._notices.values()):
            if notice.changed and notice.display_id:
                self._publish("update_display_data", notice)

    def _show_beside_line(self) -> None:
        """A bar can last for hours. In the end it is wiped, and drawn again beneath the notice."""
        hidden, line = self._hidden(), self._open_line
        if line and all(time.monotonic() - n.waiting_since < _BAR_WAIT_S for n in hidden):
            return
        name, text = line or ("", "")
        bar = text.rstrip("\r").rpartition("\r")[2].replace("\b", "") if "\r" in text else ""
        if bar:
            self._send("stream", {"name": name, "text": f"\r{' ' * len(bar)}\r"})
        for notice in hidden:
            notice.display_id, notice.in_widget = os.urandom(16).hex(), bool(self._capturing)
            self._publish("display_data", notice)
        if bar:
            self._send("stream", {"name": name, "text": f"\r{bar}"})
        self._shown_at = time.monotonic()

    def _publish(self, kind: str, notice: _Notice) -> None:
        notice.changed = False
        self._send(kind, {**notice.content, "transient": {"display_id": notice.display_id}})
