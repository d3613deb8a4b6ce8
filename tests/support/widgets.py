"""The front end's side of the live view, over a real kernel's messages."""

import json
import queue
import time

from tests.support.front_end import on_screen
from tests.support.kernel import wait_until

VIEW = "application/vnd.jupyter.widget-view+json"


class Watch:
    def __init__(self, kernel, command="%accel watch"):
        self.kernel = kernel
        self.cell = kernel.run(command)
        self.models = {c["comm_id"]: c["data"]["state"] for c in self.cell.of_type("comm_open")}
        self._names = {
            content["comm_id"]: name.removeprefix("accel-")
            for content in self.cell.of_type("comm_msg")
            for name in content["data"]["state"].get("_dom_classes", ())
        }
        self.root = self.parts("live")[0]

    def parts(self, name):
        return [model for model, its_name in self._names.items() if its_name == name]

    def send(self, kind, model, data):
        client = self.kernel.client
        client.shell_channel.send(client.session.msg(kind, {"comm_id": model, "data": data}))

    def set(self, model, **state):
        self.send("comm_msg", model, {"method": "update", "state": state, "buffer_paths": []})

    def listen(self, seconds):
        """Every message for this long, whichever request it belongs to."""
        messages, until = [], time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            try:
                messages.append(self.kernel.client.get_iopub_msg(timeout=left))
            except queue.Empty:
                break
        return messages

    def listen_for(self, words, part):
        wait_until(lambda: any(words in value for value in self.values(self.listen(0.2), part)), 40)

    def during(self, *sources, linger_s=1.5):
        """The messages while these cells run, and for a moment after."""
        last = [self.kernel.client.execute(source, stop_on_error=False) for source in sources][-1]
        messages = []
        while not messages or not (
            messages[-1]["parent_header"].get("msg_id") == last
            and messages[-1]["content"].get("execution_state") == "idle"
        ):
            messages.append(self.kernel.client.get_iopub_msg(timeout=60))
        return messages + self.listen(linger_s)

    def updates(self, messages, part, index=0):
        model = self.parts(part)[index]
        return [
            m for m in messages if m["msg_type"] == "comm_msg" and m["content"]["comm_id"] == model
        ]

    def values(self, messages, part, index=0, trait="value"):
        return [m["content"]["data"]["state"][trait] for m in self.updates(messages, part, index)]

    def outputs(self, messages):
        """The data of the view's own outputs, after these messages."""
        later = [m for m in messages if m["msg_type"] == "update_display_data"]
        shown = on_screen((m["msg_type"], m["content"]) for m in [*self.cell.messages, *later])
        return [content["data"] for _, content in shown if content.get("transient")]


def closed(messages):
    return {m["content"]["comm_id"] for m in messages if m["msg_type"] == "comm_close"}


def size(messages):
    """Their bytes, as a browser gets them."""
    return sum(len(json.dumps(message, default=str)) for message in messages)
