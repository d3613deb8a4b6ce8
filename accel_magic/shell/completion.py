"""Tab completion of `%accel`'s words."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from IPython.core import completer
from IPython.core.error import TryNext

from accel_magic.arguments import completions
from accel_magic.shell.attach import client_names
from accel_magic.shell.cell_magic import MEMORY


def attach(shell: Any, undo: contextlib.ExitStack) -> None:
    # From IPython 8.6 a matcher can keep Python's names out of the list, which a hook cannot.
    if hasattr(completer, "context_matcher"):
        matcher = completer.context_matcher(identifier="accel_magic")(
            lambda context: _match(shell, context)
        )
        shell.Completer.custom_matchers.append(matcher)
        undo.callback(shell.Completer.custom_matchers.remove, matcher)
    else:
        shell.set_hook("complete_command", _hook, str_key="%accel")
        undo.callback(shell.strdispatchers["complete_command"].strs.pop, "%accel", None)


def _words(shell: Any, line: str) -> list[str]:
    """Empty where IPython's own completers should offer file names or variables."""
    if re.fullmatch(r"\s*%%accel +\w*", line):
        return [MEMORY]
    if re.fullmatch(r"\s*%accel +attach +\w*", line):
        return client_names(shell.user_ns)
    if not line.lstrip().startswith("%accel "):
        return []
    return completions(line)


def _match(shell: Any, context: Any) -> Any:
    words = [
        word for word in _words(shell, context.text_until_cursor) if word.startswith(context.token)
    ]
    return {"completions": list(map(completer.SimpleCompletion, words)), "suppress": bool(words)}


def _hook(shell: Any, event: Any) -> list[str]:
    if words := _words(shell, event.text_until_cursor):
        return words
    raise TryNext
