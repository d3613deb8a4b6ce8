"""Saved logs and notebooks, as bytes, to diagnoses."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from typing import IO

from accel_magic.diagnose.engine import diagnose_stream
from accel_magic.diagnose.notebooks import UnreadableError, explain_notebook
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.units import MIB, format_bytes

LARGEST_NOTEBOOK_BYTES = 256 * MIB
_CHUNK_BYTES = 2**18
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_PACKED = (b"\x89PNG", b"\x1f\x8b", b"PK\x03\x04", b"\x7fELF", b"%PDF", b"\xff\xd8\xff")
_NOTEBOOK_START = re.compile(r'\ufeff?\s*\{\s*"(?:cells|nbformat|metadata)"\s*:')


def explain_file(file: IO[bytes], *, is_notebook: bool = False) -> list[Diagnosis]:
    """A log is streamed. A notebook is loaded whole, and so has a limit."""
    counted = _Counted(file)
    chunks = _decoded(counted)
    first = next(chunks)
    chunks = itertools.chain([first], chunks)
    if not (is_notebook or (_NOTEBOOK_START.match(first) and '"cell_type"' in first)):
        return diagnose_stream(chunks)
    counted.limit_to(LARGEST_NOTEBOOK_BYTES)
    try:
        return explain_notebook("".join(chunks))
    except MemoryError:
        raise UnreadableError("there is not enough memory here to load it") from None


class _Counted:
    """A file that refuses to be read past a limit: at once, unless it is a pipe."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._read_bytes = 0
        self._limit: int | None = None

    def limit_to(self, limit: int) -> None:
        self._limit = limit
        with contextlib.suppress(OSError):
            self._check(os.fstat(self._file.fileno()).st_size)

    def read(self, size: int) -> bytes:
        chunk = self._file.read(size)
        self._read_bytes += len(chunk)
        self._check(self._read_bytes)
        return chunk

    def _check(self, size: int) -> None:
        if self._limit and size > self._limit:
            raise UnreadableError(
                f"it is over {format_bytes(self._limit)}, our limit for a notebook;"
                " save the failing cell's output as text, and explain that"
            )


def _decoded(file: _Counted) -> Iterator[str]:
    head = file.read(_CHUNK_BYTES)
    decoder = codecs.getincrementaldecoder(_encoding(head))(errors="replace")
    text = decoder.decode(head)
    # A crash can leave a run of zeros in a log, but not throughout it.
    odd = len(_CONTROL.findall(text)) + len(re.findall("\0+", text))
    if head.startswith(_PACKED) or odd > max(2, len(text) / 30) or (text and not text.strip("\0")):
        raise UnreadableError("it is a binary file, not a log or a notebook")
    yield text
    while chunk := file.read(_CHUNK_BYTES):
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as a zero beside each letter.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 3 and min(even, odd) < len(head) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"
