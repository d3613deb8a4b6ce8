"""Logs that wrap each line in JSON, as Kaggle's download, Docker and structured loggers do."""

from __future__ import annotations

import json
import re

_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_PAIR = rf'"[\w@.]+"\s*:\s*(?:{_STRING}|[-+.\w]+)\s*'
# An object of plain values anywhere, or any object that has a line to itself.
_RECORD = re.compile(
    rf"(?:[\[,]\s*)?(\{{\s*{_PAIR}(?:,\s*{_PAIR})+\}}|^\{{\".*\}}(?=\r?$))\s*(?:\]\s*)?", re.M
)
# The key of what a stream was sent, line ends and all, and the key that names the stream.
_WRITES = {"data": "stream_name", "log": "stream"}
_MESSAGES = ("message", "msg", "textPayload")
# What tells a logger's record from a row of data that has a "message".
_LOGGERS = {"time", "timestamp", "@timestamp", "ts", "asctime", "level", "levelname", "severity"}


def unwrapped(text: str) -> str:
    """The text, with what was printed in place of each record."""
    may_be = any(f'"{key}"' in text for key in (*_WRITES, *_MESSAGES))
    return _RECORD.sub(_printed, text) if may_be else text


def _printed(found: re.Match[str]) -> str:
    try:
        record = json.loads(found[1])
    except (ValueError, RecursionError):
        return found[0]
    for key, stream in _WRITES.items():
        if stream in record and isinstance(record.get(key), str):
            return str(record[key])
    for key in _MESSAGES:
        if isinstance(record.get(key), str) and not _LOGGERS.isdisjoint(record):
            # A logger keeps a traceback beside its message.
            others = (v for k, v in record.items() if k != key and isinstance(v, str) and "\n" in v)
            return "".join(f"{part.rstrip()}\n" for part in (record[key], *others))
    return found[0]
