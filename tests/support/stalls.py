"""Runs a cell that would wait for ever."""

import queue

from tests.support.kernel import Cell


def is_stall(message):
    return "stalled" in str(message["content"].get("metadata"))


def run_until(kernel, code, then, ready=is_stall, *, again=False):
    """Calls `then` as soon as the running cell has sent a message that is `ready`.

    With `again`, it does so once more if the cell is then silent for long.
    """
    request, messages = kernel.client.execute(code, stop_on_error=False), []
    once_more = then if again else None
    while not messages or messages[-1]["content"].get("execution_state") != "idle":
        try:
            message = kernel.client.get_iopub_msg(timeout=15 if once_more and not then else 60)
        except queue.Empty:
            assert once_more and not then, (code, Cell({}, messages).text or "no notice")
            once_more, _ = None, once_more()
            continue
        if message["parent_header"].get("msg_id") == request:
            messages.append(message)
            if then and ready(message):
                then, _ = None, then()
    assert then is None, (code, Cell({}, messages).of_type("error"))
    return Cell(kernel.client.get_shell_msg(timeout=60)["content"], messages)
