"""`%accel fix`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from IPython.core.error import UsageError

from accel_magic.diagnose.retry import NoRetry
from accel_magic.model.changes import Retry
from accel_magic.render.retry import retry_view

if TYPE_CHECKING:
    from accel_magic.shell.extension import Extension


def fix(extension: Extension, number: str | None, *, as_json: bool) -> None:
    if not (number or "1").isdecimal() or int(number or 1) < 1:
        raise UsageError(f"Give the number of a fix, such as `%accel fix 2`, not {number!r}.")
    output = extension.output
    try:
        retry = _retry(extension, int(number or 1))
    except NoRetry as refusal:
        output.print_json(None) if as_json else output.say(f"There is no retry: {refusal}.")
        return
    if as_json:
        output.print_json({"summary": retry.summary, "code": retry.code})
        return
    # Colab drops the request for a new cell, and so does a runner, which names no cell.
    inserts = extension.output.in_named_cell and "google.colab" not in sys.modules
    if inserts:
        extension.shell.set_next_input(retry.code, replace=False)
    output.show(retry_view(retry, inserted=inserts))


def _retry(extension: Extension, number: int) -> Retry:
    extension.errors.latest()  # an error from before we were loaded
    if name := extension.errors.unexplained_name():
        raise NoRetry(f"the last error, `{name}`, has no explanation")
    return extension.errors.retries.write(number)
