"""The paths that a failed write may have been going to."""

from __future__ import annotations

import io
import pathlib
import re
from collections.abc import Iterator

from accel_magic.program.failures import chain_of, frames_behind
from accel_magic.program.frames import library_variables, visible_variables
from accel_magic.program.source import lines_of
from accel_magic.program.stacks import is_library

_MOST, _MOST_FRAMES, _LONGEST = 8, 12, 1024
# What libraries call the file that they write.
_PARAMETERS = (
    *("f", "file", "filename", "filepath", "fname", "fp", "fdst", "dst", "where", "path"),
    *("path_or_buf", "temp_file", "targetpath", "file_prefix", "save_directory"),
)
_IN_A_MESSAGE = re.compile(r"filename = '([^']+)'|(/\S+); (?:No space|Disk quota)|location (\S+) o")
_LITERAL = re.compile(r"""(?<!\w)[rR]?(["'])([^"'{}\s]*[./\\][^"'{}\s]+)\1""")
_PATHS = (pathlib.PosixPath, pathlib.WindowsPath)
_FILES = (io.BufferedWriter, io.BufferedRandom, io.FileIO)


def read_targets(error: BaseException | None, text: str) -> tuple[str, ...]:
    """The surest first: those that the error names, or else those in its frames."""
    links = chain_of(error) if error else []
    named = [link.filename2 or link.filename for link in links if isinstance(link, OSError)]
    named += ["".join(groups) for groups in _IN_A_MESSAGE.findall(text[-20_000:])]
    found = [*filter(None, map(_path, named))] or [*_in_frames(error)]
    return tuple(dict.fromkeys(found))[:_MOST]


def _in_frames(error: BaseException | None) -> Iterator[str]:
    """Those of the deepest frame that has any."""
    for frame, number in (frames_behind(error) if error else [])[: -_MOST_FRAMES - 1 : -1]:
        if is_library(frame.f_code):
            values = [*map(library_variables(frame).get, _PARAMETERS)]
        else:
            line = "".join(lines_of(frame.f_code.co_filename)[number - 1 : number])
            values = [*map(visible_variables(frame).get, re.findall(r"[^\W\d]\w*", line))]
            values = [v for v in values if type(v) is not str or _LITERAL.fullmatch(f"'{v[:300]}'")]
            values += [text for _, text in _LITERAL.findall(line)]
        if paths := [*filter(None, map(_path, values))]:
            yield from paths
            return


def _path(value: object) -> str | None:
    """Exact types only, so none of the user's code runs."""
    if type(value) is io.TextIOWrapper:
        value = value.buffer
    if type(value) in _FILES:
        try:
            value = getattr(value, "name", None)
        except ValueError:  # it has been detached
            return None
    if type(value) in _PATHS:
        value = str(value)
    usable = type(value) is str and len(value) < _LONGEST and value.isprintable()
    return str(value) if usable and "://" not in str(value) else None
