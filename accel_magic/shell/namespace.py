"""Where a shell keeps objects: the user's variables, scripts' globals, results and errors."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Container, Iterator
from typing import Any

from accel_magic.frameworks.kinds import stored
from accel_magic.frameworks.native import open_figures
from accel_magic.program.holders.roots import Root, traceback_roots

PYPLOT = "pyplot"
COLABS_TABLE = "Colab's last table"
_RESULT_NAME = re.compile(r"_{1,3}|_\d+")
_SHELLS_OWN = re.compile(r"In|Out|_[iod]h|_i{1,3}|_i\d+|__\w+__|exit|quit|get_ipython")
_RECENT = ("_", "__", "___")


def variables(shell: Any, skipped: Container[str] = ()) -> Iterator[Root]:
    hidden = shell.user_ns_hidden
    for name in list(shell.user_ns):
        if type(name) is not str or name in skipped:
            continue
        value = shell.user_ns.get(name)
        if name[:1] in "_IOeqg":  # a quick look first: there can be very many
            is_result = _RESULT_NAME.fullmatch(name) and name in hidden and hidden[name] is value
            if is_result or _SHELLS_OWN.fullmatch(name):
                continue
        yield Root(name, value)


def _scripts(shell: Any) -> list[tuple[str, dict[str, Any]]]:
    """`%run` copies a script's globals to the user's, and keeps its own for its functions."""
    modules = getattr(shell, "_main_mod_cache", {}).copy()
    return [(os.path.basename(path), stored(module)) for path, module in modules.items()]


def script_variables(shell: Any, skipped: Container[str] = ()) -> Iterator[Root]:
    """One whose name has another value by now is called `train.py:name`."""
    for script, space in _scripts(shell):
        for name in list(space):
            if type(name) is str and name not in skipped and not name.startswith("__"):
                value = space.get(name)
                shadowed = shell.user_ns.get(name, value) is not value
                yield Root(f"{script}:{name}" if shadowed else name, value, script=script)


def figures() -> Iterator[Root]:
    if found := open_figures():
        yield Root(PYPLOT, found)


def named(shell: Any, skipped: Container[str] = ()) -> Iterator[Root]:
    """All that `%accel free` takes by name."""
    yield from figures()
    yield from variables(shell, skipped)
    yield from script_variables(shell, skipped)


def results(shell: Any) -> Iterator[Root]:
    for count, value in shell.history_manager.output_hist.copy().items():
        yield Root(f"Out[{count}]", value, "output")
    for name in _RECENT:
        value = getattr(shell.displayhook, name, None)
        yield Root(name, value, "output")
    for name, value in shell.user_ns_hidden.copy().items():
        if name[1:].isdigit() and shell.user_ns.get(name) is value:
            yield Root(name, value, "output")
    for table in list(_colabs_tables().values()):
        yield Root(COLABS_TABLE, table, "output")


def _colabs_tables() -> dict[str, object]:
    """Colab keeps a shallow copy of the DataFrame that it last displayed, for a button."""
    module = sys.modules.get("google.colab._interactive_table_hint_button")
    tables = stored(module).get("_last_noninteractive_df")
    return tables if type(tables) is dict else {}


def stored_errors(shell: Any) -> list[BaseException]:
    errors = [getattr(sys, name, None) for name in ("last_value", "last_exc")]
    errors.append(getattr(shell.last_execution_result, "error_in_exec", None))
    return [error for error in errors if isinstance(error, BaseException)]


def roots(shell: Any, skipped: Container[str] = ()) -> Iterator[Root]:
    """Variables come last, so that a crowd of them cannot use up the time."""
    yield from traceback_roots(stored_errors(shell))
    yield from results(shell)
    yield from named(shell, skipped)


def forget_variables(shell: Any, names: Collection[str]) -> None:
    for name in names:
        shell.user_ns.pop(name, None)
        shell.user_ns_hidden.pop(name, None)
        for script, space in _scripts(shell):
            space.pop(name.removeprefix(f"{script}:"), None)


def forget_errors(shell: Any) -> None:
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    shell.InteractiveTB.tb = shell.InteractiveTB.pdb = None
    shell.last_execution_result = None


def forget_results(shell: Any, ids: Collection[int]) -> None:
    cache, hidden = shell.history_manager.output_hist, shell.user_ns_hidden
    for kept in (cache, _colabs_tables()):
        for key in [key for key, value in kept.items() if id(value) in ids]:
            del kept[key]
    for name in [n for n, v in hidden.items() if id(v) in ids and _RESULT_NAME.fullmatch(n)]:
        # The shell stops updating `_` once it differs from the display hook's own.
        for store in (shell.user_ns, hidden):
            if id(store.get(name)) in ids:
                store.update({name: ""}) if name in _RECENT else store.pop(name)
    for name in _RECENT:
        if id(getattr(shell.displayhook, name, None)) in ids:
            setattr(shell.displayhook, name, "")
    if id(getattr(shell.last_execution_result, "result", None)) in ids:
        shell.last_execution_result.result = None
