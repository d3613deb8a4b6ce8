"""Our own tracebacks, for the file that `ACCEL_MAGIC_LOG` names."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import traceback


def log_path() -> str | None:
    chosen = os.environ.get("ACCEL_MAGIC_LOG")
    return os.path.abspath(os.path.expanduser(chosen)) if chosen else None


def log_error(part: str, error: BaseException) -> None:
    """Appends the error's traceback. Without source lines: formatting those imports modules."""
    if path := log_path():
        where = f"pid {os.getpid()}, {threading.current_thread().name}"
        lines = [
            f"{time.strftime('%Y-%m-%d %H:%M:%S')} accel_magic ({where}): a fault in {part}",
            "Traceback (most recent call last):",
            *(
                f'  File "{frame.f_code.co_filename}", line {number}, in {frame.f_code.co_name}'
                for frame, number in traceback.walk_tb(error.__traceback__)
            ),
            f"{type(error).__name__}: {error}\n",
        ]
        with contextlib.suppress(OSError), open(path, "ab") as file:
            file.write("\n".join(lines).encode(errors="replace"))
