"""`python -m accel_magic`, also installed as `accel-magic`."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import replace

from accel_magic.arguments import SHELL_COMMANDS, ArgumentsError, parse
from accel_magic.diagnose.logs import explain_file
from accel_magic.diagnose.notebooks import UnreadableError
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.monitor.doctor import examine
from accel_magic.monitor.monitor import Monitor
from accel_magic.monitor.post_mortem import last_death
from accel_magic.render.data import diagnosis_json, status_json
from accel_magic.render.death import death_view
from accel_magic.render.diagnosis import diagnosis_view
from accel_magic.render.doctor import verdict
from accel_magic.render.message import help_view
from accel_magic.render.status import status_view
from accel_magic.render.view import printable

_PROGRAM = "accel-magic"
_PROBLEM_FOUND, _BAD_USAGE, _INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    if not words or {"-h", "--help"} & set(words):
        print(_help(), file=sys.stdout if words else sys.stderr)
        return 0 if words else _BAD_USAGE
    try:
        options = parse(_PROGRAM, SHELL_COMMANDS, words, abbreviate=True)
    except ArgumentsError as error:
        _tell(f"{_PROGRAM}: {error}")
        return _BAD_USAGE
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _ACTIONS[options.command](options)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        with contextlib.suppress(BrokenPipeError):
            sys.stdout.close()
        return 0


def _help() -> str:
    usages = {
        command.usage(f"{_PROGRAM} {name}"): command for name, command in SHELL_COMMANDS.items()
    }
    return help_view({"Usage": [(usage, c.summary) for usage, c in usages.items()]}).text()


def _tell(message: str) -> None:
    print(printable(message).replace("\n", " "), file=sys.stderr)


def _status(options: argparse.Namespace) -> int:
    status = Monitor({}).status()
    print(json.dumps(status_json(status), indent=2) if options.json else status_view(status).text())
    return 0


def _doctor(options: argparse.Namespace) -> int:
    setup, diagnoses = examine(Monitor({}), (lambda _: None) if options.json else _tell)
    _print(diagnoses, options, verdict(setup, diagnoses))
    return _PROBLEM_FOUND if any(diagnosis.severity == "error" for diagnosis in diagnoses) else 0


def _last(options: argparse.Namespace) -> int:
    if options.argument and not os.path.isdir(options.argument):
        _tell(f"accel-magic: {options.argument!r} is not a folder")
        return _BAD_USAGE
    found = last_death(options.argument, _tell)
    if found and not options.json:
        print(death_view(*found).text())
    else:
        _print([found[1]] if found else [], options, "No kernel's death is on record.")
    return 0


def _explain(options: argparse.Namespace) -> int:
    names = options.words or ["-"]
    diagnoses: list[Diagnosis] = []
    unread = 0
    for name in names:
        try:
            found = _explain_one(name)
        except (OSError, UnreadableError) as error:
            reason = getattr(error, "strerror", None) or error
            hint = ". To explain text, pass it on standard input." * (": " in name)
            _tell(f"accel-magic: cannot read {name!r}: {reason}{hint}")
            unread += 1
            continue
        diagnoses += (
            [replace(d, facts={**d.facts, "file": name}) for d in found] if names[1:] else found
        )
    if unread < len(names):
        _print(
            diagnoses, options, "" if diagnoses else "No error that accel_magic knows was found."
        )
    return _BAD_USAGE if unread else 0


def _explain_one(name: str) -> list[Diagnosis]:
    if name != "-":
        with open(name, "rb") as file:
            return explain_file(file, is_notebook=name.lower().endswith(".ipynb"))
    if sys.stdin is None:
        raise UnreadableError("standard input is closed")
    if sys.stdin.isatty():
        _tell("Paste the error, then press Ctrl-D (Ctrl-Z and Enter on Windows).")
        return explain_file(io.BytesIO(sys.stdin.buffer.read()))
    return explain_file(sys.stdin.buffer)


def _print(diagnoses: Sequence[Diagnosis], options: argparse.Namespace, closing: str) -> None:
    if options.json:
        print(json.dumps([diagnosis_json(diagnosis) for diagnosis in diagnoses], indent=2))
        return
    blocks = [_heading(d) + diagnosis_view(d, pointer=False).text() for d in diagnoses]
    print(*filter(None, [*blocks, closing]), sep="\n\n")


def _heading(diagnosis: Diagnosis) -> str:
    file, cell, count = (diagnosis.facts.get(key) for key in ("file", "cell", "execution_count"))
    parts = [
        f"{file}" if file else "",
        f"cell {cell}" if cell else "",
        f"In [{count}]" if count else "",
    ]
    return printable(f"== {', '.join(filter(None, parts))} ==\n") if any(parts) else ""


_ACTIONS = {"status": _status, "doctor": _doctor, "explain": _explain, "last": _last}
