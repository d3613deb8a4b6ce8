"""Sends views to the front end."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from typing import Any, Literal

from accel_magic.diagnose.findings import word
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.monitor.faults import Faults
from accel_magic.monitor.watches import Notice
from accel_magic.render.data import diagnosis_json
from accel_magic.render.diagnosis import diagnosis_view, repeat_view
from accel_magic.render.message import message_view
from accel_magic.render.view import View
from accel_magic.shell.messages import Messages


def warn(message: str) -> None:
    with contextlib.suppress(Exception):  # the user may have closed or replaced stderr
        print(message, file=sys.stderr)


def page_of(code: str) -> Diagnosis:
    from accel_magic.diagnose.engine import RULES  # the rules

    return word(RULES[code].page)


def _metadata(notice: Notice) -> dict[str, Any]:
    found = isinstance(notice, Diagnosis) and {"diagnoses": [diagnosis_json(notice)]}
    return {"accel_magic": found} if found else {}


def is_shadowed(package: str) -> bool:
    """Whether importing it would run a file of the user's that has its name."""
    spec = None if package in sys.modules else importlib.util.find_spec(package)
    return spec is not None and spec.submodule_search_locations is None


class Output:
    """Only `post`, `refresh` and `update` may be called from our own threads."""

    def __init__(self, shell: Any, faults: Faults, messages: Messages) -> None:
        self.printed_data = False
        self._shell = shell
        self._faults = faults
        self._messages = messages
        self._notices_compiled = False
        self._plain: dict[str, tuple[View, Notice]] = {}  # notices that are to get their HTML

    @property
    def clear_pending(self) -> bool:
        """Whether more output would erase the user's own."""
        return bool(self._messages.screen and self._messages.screen.clear_pending)

    @property
    def in_named_cell(self) -> bool:
        """Whether a notebook's front end sent this cell."""
        return "cellId" in self._messages.metadata

    def make_room(self) -> bool:
        return self._messages.screen is None or self._messages.screen.make_room()

    def show(
        self, view: View, metadata: dict[str, Any] | None = None, *, display_id: str | None = None
    ) -> None:
        bundle = self._bundle(view, html=self._can_draw_html())
        named = {"transient": {"display_id": display_id}} if display_id else {}
        self._shell.display_pub.publish(bundle, metadata=metadata or {}, **named)

    def update(self, display_id: str, view: View | None) -> int:
        """Replaces an output of any cell, or empties it. Gives the size of what was sent."""
        data = self._bundle(view, html=True) if view else {"text/plain": ""}
        content = {"data": data, "metadata": {}, "transient": {"display_id": display_id}}
        self._messages.publish("update_display_data", content)
        return sum(map(len, data.values()))

    def post(self, topic: str, notice: Notice) -> None:
        """Keeps a notice under the running cell, in place of the last one on that topic.

        It is plain text until the cell ends, unless the cell's thread has prepared its HTML.
        """
        view = message_view(notice) if isinstance(notice, str) else diagnosis_view(notice)
        if not self._notices_compiled:
            self._plain[topic] = view, notice
        self._post(topic, view, notice, html=self._notices_compiled)

    def post_view(self, topic: str, view: View, notice: Notice) -> None:
        """The same for a view of any kind, from the cell's thread."""
        self._post(topic, view, notice, html=self._can_draw_html())

    def shorten(self, topic: str, diagnosis: Diagnosis) -> None:
        """Leaves only the title of this cell's notice on that topic, if it has one."""
        if (screen := self._messages.screen) and screen.has(topic):
            self.post_view(topic, message_view(f"{diagnosis.code}: {diagnosis.title}"), diagnosis)

    def refresh(self) -> None:
        if screen := self._messages.screen:
            screen.refresh()

    def finish_notices(self, *, slow_cell: bool) -> None:
        """After a slow cell nobody notices the wait, so the next one's HTML is prepared."""
        plain, self._plain = self._plain, {}
        if screen := self._messages.screen:
            if (slow_cell or plain) and not self._notices_compiled and self._can_draw_html():
                self._faults.run("HTML output", self._compile_notices)
            for topic, (view, notice) in plain.items():
                self.post_view(topic, view, notice)
            screen.finish()

    def report_faults(self) -> None:
        for message in () if self.clear_pending else self._faults.unreported():
            warn(message)

    def _post(self, topic: str, view: View, notice: Notice, *, html: bool) -> None:
        if screen := self._messages.screen:
            data = self._bundle(view, html=html)
            screen.post(topic, {"data": data, "metadata": _metadata(notice)})
        elif not self._messages.in_kernel:  # `sys.stdout` may be an object of the user's
            os.write(1, f"{view.text()}\n".encode(errors="replace"))

    def _compile_notices(self) -> None:
        from accel_magic.render import html  # jinja2

        html.compile_now("diagnosis", "message")
        self._notices_compiled = True

    def _can_draw_html(self) -> bool:
        shows_html = "text/html" in self._shell.display_formatter.active_types
        return shows_html and not any(map(is_shadowed, ("jinja2", "markupsafe")))

    def _bundle(self, view: View, *, html: bool) -> dict[str, str]:
        data = {"text/plain": view.text()}
        if html and (markup := self._faults.run("HTML output", view.html)):
            data["text/html"] = markup
        return data

    def say(self, text: str) -> None:
        self.show(message_view(text))

    def show_diagnoses(
        self, diagnoses: Sequence[Diagnosis], form: Literal["inline", "full", "alone"] = "inline"
    ) -> None:
        """The full form adds the code's page, and alone leaves out the pointer to it."""
        for diagnosis in diagnoses:
            page = page_of(diagnosis.code) if form == "full" else None
            if form == "inline" and diagnosis.seen_in:
                view = repeat_view(diagnosis)
            else:
                view = diagnosis_view(diagnosis, page, pointer=form == "inline")
            self.show(view, _metadata(diagnosis))

    def print_json(self, value: object) -> None:
        self.print_data(json.dumps(value, indent=2) + "\n")

    def print_data(self, text: str) -> None:
        """For output that is copied or parsed, so that no footer follows it."""
        self.printed_data = True
        print(text, end="")

    def show_widget(self, bundle: dict[str, Any], display_id: str) -> None:
        self._shell.display_pub.publish(bundle, metadata={}, transient={"display_id": display_id})
