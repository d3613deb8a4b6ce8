"""Copies what the rules need out of an exception, and keeps no reference to it."""

from __future__ import annotations

import itertools
import re
import subprocess
import traceback
from types import FrameType
from typing import TypeGuard

from accel_magic.frameworks import imported, owner_of
from accel_magic.model.diagnosis import Call, Failure, Location, Placement
from accel_magic.program.frames import library_variables, visible_variables
from accel_magic.program.placements import placements
from accel_magic.program.ranks import read_ranks
from accel_magic.program.source import FindCellLine, cells_line, lines_of, users_line
from accel_magic.program.stacks import calls_of, is_library, module_of

_MOST_EXCEPTIONS = 30
_MOST_CHARACTERS = 20_000
_MOST_FRAMES = 5
_MOST_CALLS = 100
_NO_GRAD = re.compile(r"\s*with\b.*\b(?:(?:no_grad|inference_mode)\(\)|set_grad_enabled\(False)")


def failures_of(error: BaseException, find_cell_line: FindCellLine | None = None) -> list[Failure]:
    """The error and those that its traceback shows behind it, root cause first."""
    failures = []
    outer_location = None
    for link in chain_of(error):
        outer_location = _within(outer_location, _locate(link, find_cell_line))
        if isinstance(link, subprocess.CalledProcessError) and (captured := _captured(link)):
            failures.append(Failure(captured, outer_location, origin="output"))
        wrapper = None if type(link) is type(error) else type(error).__name__
        failures.append(
            Failure(
                _text(link),
                outer_location,
                library_calls(link),
                wrapper,
                _gradients_off(link) or _gradients_off_everywhere(),
                "exception",
                _placements(link),
                framework=_framework(link),
                files=_files(link),
                remote=_text(link.__cause__) if _is_remote(link.__cause__) else "",
                ranks=read_ranks(link),
            )
        )
    return failures[::-1]


def chain_of(error: BaseException) -> list[BaseException]:
    """The error, and then those that its traceback shows behind it."""
    chain: list[BaseException] = []
    pending = [error]
    while pending and len(chain) < _MOST_EXCEPTIONS:
        link = pending.pop()
        if any(link is seen for seen in chain) or _is_remote(link):
            continue
        chain.append(link)
        if any(kind.__name__ == "BaseExceptionGroup" for kind in type(link).__mro__):
            pending += getattr(link, "exceptions", ())[:_MOST_EXCEPTIONS]
        if link.__cause__ is not None:
            pending.append(link.__cause__)
        elif link.__context__ is not None and not link.__suppress_context__:
            pending.append(link.__context__)
    return chain


def _is_remote(link: BaseException | None) -> TypeGuard[BaseException]:
    """A process pool attaches the text of the worker's traceback as a cause. It is no error."""
    return type(link).__name__.endswith("RemoteTraceback")


def frames_behind(error: BaseException) -> list[tuple[FrameType, int]]:
    """With their lines. The error that was raised has the outer ones, and its cause the deepest."""
    return [entry for link in chain_of(error) for entry in traceback.walk_tb(link.__traceback__)]


def _text(error: BaseException) -> str:
    """The last line of a traceback, so that a live error and a pasted one read alike."""
    kind = type(error)
    try:
        message = str(
            _without_script(error) if type(error) is subprocess.CalledProcessError else error
        )
    except Exception:
        message = ""
    if len(message) > _MOST_CHARACTERS:
        message = f"{message[: _MOST_CHARACTERS // 2]}\n{message[-_MOST_CHARACTERS // 2 :]}"
    name = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
    return f"{name}: {message}" if message else name


def _without_script(error: subprocess.CalledProcessError) -> subprocess.CalledProcessError:
    """Its command is the user's text, in which a script may quote any error."""
    words = error.cmd if type(error.cmd) is list else [error.cmd]
    plain = [word if type(word) is str and " " not in word else "..." for word in words]
    return subprocess.CalledProcessError(error.returncode, plain)


def _captured(error: subprocess.CalledProcessError) -> str:
    """The end of what a failed program printed, which its exception keeps and does not show."""
    ends = (s[-_MOST_CHARACTERS:] for s in (error.stdout, error.stderr) if type(s) in (str, bytes))
    return "\n".join(end if type(end) is str else end.decode(errors="replace") for end in ends)


def _framework(error: BaseException) -> str | None:
    package = str(type(error).__module__).partition(".")[0]
    if package == "builtins":
        signed = (each for each in imported() if each.signs_its_errors)
        return next((each.name for each in signed if each.title in _text(error)), None)
    owner = owner_of(package)
    return owner.name if owner else package


def _within(outer: Location | None, inner: Location | None) -> Location | None:
    """A cause's traceback starts where it was caught, and the lines above that are the outer's."""
    if not (outer and inner):
        return inner or outer
    start = inner.trail[0]
    above = itertools.takewhile(
        lambda line: (line.place, line.function) != (start.place, start.function), outer.trail
    )
    return inner._replace(trail=(*above, *inner.trail))


def _locate(error: BaseException, find_cell_line: FindCellLine | None) -> Location | None:
    """The deepest line that is the user's own, with the cell's line that led to it."""
    frames = list(traceback.walk_tb(error.__traceback__))
    stack, body = calls_of(frames), timed_body(frames)
    found = users_line(stack, find_cell_line, body)
    if found is None:
        return None
    line, depth = found
    caller = cells_line(stack[:depth], find_cell_line, body) if line.function else None
    calls = (users_line([call], find_cell_line, body) for call in stack[: depth + 1][-_MOST_CALLS:])
    trail = tuple(call[0] for call in calls if call)
    return Location(*line, _integers(frames[depth][0], line.source), caller, trail)


def library_calls(error: BaseException) -> tuple[Call, ...]:
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    return tuple(Call(module_of(code), code.co_name) for code in codes if module_of(code))


def _files(error: BaseException) -> tuple[str, ...]:
    frames = traceback.walk_tb(error.__traceback__)
    return tuple(dict.fromkeys(frame.f_code.co_filename for frame, _ in frames))


def timed_body(frames: list[tuple[FrameType, int]]) -> str:
    """The text that `%%time` ran, which only the magic's own frame has."""
    for (magic, _), (timed, _) in itertools.pairwise(frames):
        if timed.f_code.co_filename.startswith("<timed "):
            body = library_variables(magic).get("cell")
            return body if isinstance(body, str) else ""
    return ""


def _placements(error: BaseException) -> tuple[Placement, ...]:
    lines = [
        (frame, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if number and not is_library(frame.f_code)
    ]
    return placements(lines[: -_MOST_FRAMES - 1 : -1])


def _gradients_off_everywhere() -> bool:
    return any(framework.gradients_off() for framework in imported() if framework.gradients_off)


def _gradients_off(error: BaseException) -> bool:
    """Whether the error arose in a `no_grad` block, or beneath that decorator."""
    for frame, number in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "decorate_context":
            return True
        lines = [] if is_library(frame.f_code) else lines_of(frame.f_code.co_filename)
        innermost = None
        for line in filter(str.strip, reversed(lines[: number or 0])):
            indent = len(line) - len(line.lstrip())
            if innermost is None or indent < innermost:
                innermost = indent
                if _NO_GRAD.match(line):
                    return True
    return False


def _integers(frame: FrameType, source: str) -> dict[str, int | tuple[int, ...]]:
    """The plain sizes that the line names. Exact types only, so none of the user's code runs."""
    found: dict[str, int | tuple[int, ...]] = {}
    variables = visible_variables(frame)
    for name in set(re.findall(r"[^\W\d]\w*", source)):
        value = variables.get(name)
        if type(value) is int:
            found[name] = value
        elif (type(value) is tuple or type(value) is list) and len(value) <= 8:
            lengths = tuple(length for length in value if type(length) is int)
            if len(lengths) == len(value):
                found[name] = lengths
    return found
