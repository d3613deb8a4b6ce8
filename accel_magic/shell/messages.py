"""Hears the messages that the kernel sends for a cell, and sends ours under that cell.

Everything that a kernel shows passes through its session's `send`. A patch on `sys.stdout.write`
would not do: IPython 9 undoes it after each cell.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from accel_magic.log import log_error
from accel_magic.program.pauses import from_signal_handler
from accel_magic.shell.screen import Content, Screen

_LONGEST_TEXT = 2000


class Messages:
    """Does nothing in a terminal, which has no session."""

    def __init__(self, shell: Any, on_stream: Callable[[str, str], None]) -> None:
        self.on_shown: Callable[[str, str], None] | None = None  # gets what may hold progress
        self.screen: Screen | None = None  # the running cell's
        self.metadata: dict[str, Any] = {}  # of its request
        self._kernel: Any = getattr(shell, "kernel", None)
        self._session: Any = getattr(self._kernel, "session", None)
        self._on_stream = on_stream
        self._header: dict[str, Any] = {}
        self._request: str | None = None
        self._pid = os.getpid()
        self._send: Any = None
        self._wrapper: Any = None
        self._replaced: Any = None

    @property
    def in_kernel(self) -> bool:
        return self._session is not None

    def attach(self) -> None:
        if self._session is None:
            return
        self._replaced = vars(self._session).get("send")
        send = self._send = self._session.send

        def hear_and_send(stream: Any, msg_or_type: Any, *arguments: Any, **keywords: Any) -> Any:
            if self.screen and self._wrapper is hear_and_send and os.getpid() == self._pid:
                self._hear(self.screen, msg_or_type, *arguments[:2], **keywords)
            return send(stream, msg_or_type, *arguments, **keywords)

        self._session.send = self._wrapper = hear_and_send

    def detach(self) -> None:
        wrapper, self._wrapper, self.screen = self._wrapper, None, None
        # If someone has wrapped us since, we stay in their chain and hear nothing.
        if wrapper and vars(self._session).get("send") is wrapper:
            del self._session.send
            if self._replaced:
                self._session.send = self._replaced

    def begin_cell(self, *, from_start: bool) -> None:
        """The parent is fixed here: on another thread, ipykernel would give the latest request."""
        if self._wrapper:
            request = self._kernel.get_parent("shell") or {}
            header, self.metadata = request.get("header", {}), request.get("metadata") or {}
            self._header, self._request = header, header.get("msg_id")
            self.screen = Screen(functools.partial(self._publish, header), from_start=from_start)

    def end_cell(self) -> None:
        self.screen = self.on_shown = None

    def publish(self, kind: str, content: Content) -> None:
        """Under the latest cell, since nbclient reads no other's messages. From any thread."""
        if self._send:
            self._publish(self._header, kind, content)

    def _publish(self, parent: dict[str, Any], kind: str, content: Content) -> None:
        """Not through the display publisher, which flushes whatever `sys.stdout` has become."""
        self._send(self._kernel.iopub_socket, kind, content, parent=parent, ident=kind.encode())

    def _hear(
        self, screen: Screen, kind: Any, content: Any = None, parent: Any = None, **_: Any
    ) -> None:
        try:
            if isinstance(kind, dict):  # a whole message
                kind, content, parent = kind["msg_type"], kind["content"], kind["parent_header"]
            if kind == "stream":
                self._on_stream(content["name"], content["text"])
            parent = parent or {}
            if parent.get("header", parent).get("msg_id") == self._request:
                screen.hear(kind, content)
            if (on_shown := self.on_shown) and (shown := _may_hold_progress(kind, content)):
                on_shown(*shown)
        except Exception as error:  # the message must go out all the same
            if from_signal_handler(error):
                raise
            log_error("hearing output", error)


def _may_hold_progress(kind: str, content: Any) -> tuple[str, str] | None:
    """Where a message shows, and a bounded part of its text. Reading that is left to the ticker."""
    if kind == "stream":
        return kind, content["text"][-_LONGEST_TEXT:]
    if kind == "comm_msg":
        value = content["data"].get("state", {}).get("value")
        short = type(value) is str and len(value) < _LONGEST_TEXT
        return (content["comm_id"], value) if short else None
    if kind in ("display_data", "update_display_data"):
        html, text = (content["data"].get(f"text/{form}") for form in ("html", "plain"))
        if type(html) is str and "<progress" in html[:_LONGEST_TEXT]:
            return "html", html[:_LONGEST_TEXT] + html[_LONGEST_TEXT:][-_LONGEST_TEXT:]
        if type(text) is str and "━" in text[:_LONGEST_TEXT]:  # rich draws its bars as displays
            return "stream", text[:_LONGEST_TEXT]
    return None
