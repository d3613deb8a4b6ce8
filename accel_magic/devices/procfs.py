"""Small readers for Linux's /proc and /sys. Each gives nothing where the file is missing."""

from __future__ import annotations

import os
import sys


def read_text(path: str) -> str:
    if sys.platform != "linux" and path.startswith(("/proc/", "/sys/")):  # Wine shows its host's
        return ""
    # Unbuffered os calls: these run many times a second, and open() costs three times as much.
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return ""
    try:
        chunks = []
        while chunk := os.read(descriptor, 16384):
            chunks.append(chunk)
        return b"".join(chunks).decode(errors="replace")
    except OSError:
        return ""
    finally:
        os.close(descriptor)


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:  # another user's process, or one that has just ended
        return []


def link_target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def read_integer(path: str) -> int | None:
    text = read_text(path).strip()
    return int(text) if text.isdigit() else None


def children_of(pid: int, proc: str = "/proc") -> set[int]:
    tasks = f"{proc}/{pid}/task"
    return {int(c) for t in names_in(tasks) for c in read_text(f"{tasks}/{t}/children").split()}


def stat_fields(pid: int) -> list[str]:
    """Those of /proc/PID/stat that follow the command's name, which may itself hold spaces."""
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()


def field(text: str, name: str) -> int | None:
    """The number on the line that starts with `name`, in bytes where it is given in kB."""
    _, found, rest = f"\n{text}".partition(f"\n{name}")
    words = rest.partition("\n")[0].split()
    if not found or not words or not words[0].isdigit():
        return None
    return int(words[0]) * (1024 if words[1:] == ["kB"] else 1)
