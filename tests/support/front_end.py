"""What a notebook's front end makes of a cell's messages."""

_OUTPUTS = ("stream", "display_data", "execute_result", "error")


def on_screen(messages):
    """The outputs that stand at the end, as (kind, content), with adjacent text joined."""
    outputs, clear_next, captured = [], False, False
    for kind, content in messages:
        if kind == "comm_msg" and "msg_id" in content["data"].get("state", {}):
            captured = bool(content["data"]["state"]["msg_id"])  # by an Output widget
        elif kind == "update_display_data":
            outputs = [
                (k, content if c.get("transient") == content["transient"] else c)
                for k, c in outputs
            ]
        elif captured:
            continue
        elif kind == "clear_output":
            outputs, clear_next = (outputs, True) if content["wait"] else ([], False)
        elif kind in _OUTPUTS:
            outputs, clear_next = [] if clear_next else outputs, False
            if kind == "stream" and outputs and outputs[-1][1].get("name") == content["name"]:
                content = {**content, "text": outputs.pop()[1]["text"] + content["text"]}
            outputs.append((kind, content))
    return outputs


def visible_lines(outputs):
    """The lines of text that show, once carriage returns have overwritten."""
    lines = []
    for text in (content["text"] for kind, content in outputs if kind == "stream"):
        for line in text.split("\n"):
            shown = ""
            for part in line.split("\r"):
                shown = part + shown[len(part) :]
            lines += [shown.rstrip()] if shown.strip() else []
    return lines
