"""The words that `%accel` and `accel-magic` take: one parser, and its tables for help."""

from __future__ import annotations

import argparse
import io
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from accel_magic.diagnose import catalogue
from accel_magic.spelling import unknown


class ArgumentsError(Exception):
    """Its message is one line for the user."""


class Argument(NamedTuple):
    placeholder: str
    choices: Callable[[], Iterable[str]] | None = None  # None: any text, such as a path
    many: bool = False
    suggestions: tuple[str, ...] = ()


class Command(NamedTuple):
    summary: str
    argument: Argument | None = None
    flags: Mapping[str, str | None] = {}  # each with its value's placeholder, if it takes one

    def usage(self, invocation: str) -> str:
        words = [self.argument.placeholder] if self.argument else []
        words += [f"{flag} {value}" if value else flag for flag, value in self.flags.items()]
        return " ".join([invocation, *(f"[{word}]" for word in words)])


COMMANDS = {
    "status": Command(
        "Each device's memory, utilization and processes, and the frameworks imported.",
        flags={"--json": None},
    ),
    "watch": Command(
        "A live view of every device, which keeps moving while other cells run. `--side` docks it.",
        flags={"--side": None},
    ),
    "history": Command(
        "A row for each cell. `--export` writes `.csv` or `.json`; `--no-source` omits your code.",
        flags={
            "--all": None,
            "--json": None,
            "--export": "FILE",
            "--no-source": None,
            "--force": None,
        },
    ),
    "report": Command(
        "Write an HTML report, or print a short one in Markdown. `--source` adds your code.",
        Argument("FILE"),
        {"--markdown": None, "--source": None, "--force": None},
    ),
    "explain": Command(
        "The last explained error in full, or the page of a code such as `device-oom`.",
        Argument("CODE", catalogue.codes),
        {"--json": None},
    ),
    "fix": Command(
        "Write the cell that retries the last error with its first fix, or its Nth. It is not run.",
        Argument("N"),
        {"--json": None},
    ),
    "doctor": Command(
        "Check that the installed frameworks, the driver and the cards fit together.",
        flags={"--json": None},
    ),
    "who": Command(
        "What holds the memory on each device, by your own names.",
        flags={"--all": None, "--json": None},
    ),
    "free": Command(
        "Release the last traceback, large displayed results and caches, and any variables named.",
        Argument("NAME...", many=True),
    ),
    "fit": Command(
        "Run the last failed or profiled step at small batches, and say which batch would fit.",
        flags={"--json": None},
    ),
    "guard": Command(
        "Interrupt a cell before RAM runs out, or before a size such as `12GiB` or `90%`.",
        Argument("on|off|SIZE", many=True, suggestions=("on", "off")),
    ),
    "attach": Command(
        "Watch the workers of the Dask client in that variable, and any that join later.",
        Argument("NAME"),
    ),
    "detach": Command("Stop watching the Dask cluster, and leave nothing on it."),
    "autoload": Command(
        "Load accel_magic at every kernel start.", Argument("on|off", lambda: ("on", "off"))
    ),
    "on": Command("Watch cells again."),
    "off": Command("Stop watching cells, and keep the history."),
    "help": Command("List the commands and settings."),
}


SHELL_COMMANDS = {
    "status": COMMANDS["status"],
    "doctor": COMMANDS["doctor"],
    "explain": Command(
        "Explain the errors in logs or notebooks, or in standard input.",
        Argument("FILE...", many=True),
        {"--json": None},
    ),
    "last": Command(
        "Explain the death of the last kernel that died, or the one in a black box's folder.",
        Argument("FOLDER"),
        {"--json": None},
    ),
}


def parse_magic(line: str) -> argparse.Namespace:
    words = _split(line)
    if {"-h", "--help"} & set(words):
        words = ["help"]
    elif not words or words[0].startswith("-"):
        words.insert(0, "status")
    return parse("%accel", COMMANDS, words)


def parse(
    program: str, commands: Mapping[str, Command], words: Sequence[str], *, abbreviate: bool = False
) -> argparse.Namespace:
    """Gives `command`, its `words`, those joined as `argument`, and an attribute for each flag."""
    name, *rest = words
    if name not in commands:
        raise ArgumentsError(unknown(f"an {program} command", name, commands))
    command, invocation = commands[name], f"{program} {name}"
    argument, usage = command.argument, command.usage(invocation)
    parser = argparse.ArgumentParser(
        invocation, usage, add_help=False, allow_abbrev=abbreviate, exit_on_error=False
    )
    for flag, placeholder in command.flags.items():
        parser.add_argument(flag, action="store" if placeholder else "store_true")
    parser.add_argument("words", nargs="*")
    try:
        call, strays = parser.parse_known_intermixed_args(rest, argparse.Namespace(command=name))
    except argparse.ArgumentError as error:
        flag = error.argument_name or "that option"
        need = f"needs a {command.flags[flag]}" if command.flags.get(flag) else "takes no value"
        raise ArgumentsError(f"{flag} {need}: {usage}") from None
    for stray in strays if argument else [*strays, *call.words]:
        flag = stray.partition("=")[0]
        raise ArgumentsError(unknown(f"an option of {invocation}", flag, command.flags))
    if argument and not argument.many and call.words[1:]:
        raise ArgumentsError(f"{call.words[1]!r} is one word too many: {usage}")
    if argument and argument.choices and call.words and call.words[0] not in argument.choices():
        raise ArgumentsError(unknown(f"known to {invocation}", call.words[0], argument.choices()))
    call.argument = " ".join(call.words) or None
    return call


def completions(line: str) -> list[str]:
    """The words that can stand at the end of `line`, which starts with the magic's name."""
    finished = line.split()[1 : None if line.endswith(" ") else -1]
    if not finished:
        return list(COMMANDS)
    command = COMMANDS.get(finished[0])
    if command is None or command.flags.get(finished[-1]):
        return []
    if command.argument and command.argument.suggestions and len(finished) == 1:
        return list(command.argument.suggestions)
    if (
        command.argument
        and not command.argument.choices
        and not line.split(" ")[-1].startswith("-")
    ):
        return []
    choices = command.argument.choices if command.argument and len(finished) == 1 else None
    return [
        word for word in (*(choices() if choices else ()), *command.flags) if word not in finished
    ]


def _split(line: str) -> list[str]:
    """The words before any comment. A "#" in quotes, or inside a word, starts none."""
    stream = io.StringIO(line)
    lexer = shlex.shlex(stream, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = lexer.escape = ""  # paths can hold "#" and, on Windows, "\"
    words = []
    try:
        while not line[stream.tell() :].lstrip().startswith("#"):
            if (word := lexer.get_token()) is None:
                break
            words.append(word)
    except ValueError:
        raise ArgumentsError(f"A quote is not closed in: %accel {line}") from None
    return words
