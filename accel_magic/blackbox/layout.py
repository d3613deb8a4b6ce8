"""The files of a black box. Their names and keys are a stored format."""

from __future__ import annotations

import contextlib
import os
import shutil

FORMAT = 1
RECORD_NAME = "record.json"
STACK_NAME = "stack"
LAST_STDERR_NAME = "stderr.end"


def host_name() -> str:
    return os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")


def remove(folder: str) -> None:
    """Renamed first, so that the watcher cannot write into it again."""
    with contextlib.suppress(OSError):
        os.rename(folder, f"{folder}.gone")
        folder += ".gone"
    shutil.rmtree(folder, ignore_errors=True)
