"""Runs a cell that would wait for ever."""

from tests.support.kernel import Cell


def is_stall(message):
    return "stalled" in str(message["content"].get("metadata"))


def run_until(kernel, code, then, ready=is_stall):
    """Calls `then` as soon as the running cell has sent a message that is `ready`."""
    request, messages = kernel.client.execute(code, stop_on_error=False), []
    while not messages or messages[-1]["content"].get("execution_state") != "idle":
        message = kernel.client.get_iopub_msg(timeout=60)
        if message["parent_header"].get("msg_id") == request:
            messages.append(message)
            if then and ready(message):
                then, _ = None, then()
    assert then is None, (code, Cell({}, messages).of_type("error"))
    return Cell(kernel.client.get_shell_msg(timeout=60)["content"], messages)
