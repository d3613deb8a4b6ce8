"""The files of a black box. Their names and keys are a stored format."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from pathlib import Path

FORMAT = 1
RECORD_NAME = "record.json"
STACK_NAME = "stack"
LAST_STDERR_NAME = "stderr.end"
FIRST_CRASH_STATUS = 0xC0000000  # from here up, an exit status is one of Windows' own
_FOLDER_NAME = re.compile(r"[0-9a-f]{12}-[0-9a-f]{12}-[0-9a-f]{8}(\.gone)?")


def folders(state_folder: str) -> list[Path]:
    """This user's boxes, the newest first."""
    found = []
    with contextlib.suppress(OSError):
        for folder in Path(state_folder).iterdir():
            with contextlib.suppress(OSError):
                own = not hasattr(os, "getuid") or folder.lstat().st_uid == os.getuid()
                if own and _FOLDER_NAME.fullmatch(folder.name) and not folder.is_symlink():
                    record = folder / RECORD_NAME
                    found.append(((record if record.exists() else folder).stat().st_mtime, folder))
    return [folder for _, folder in sorted(found, reverse=True)]


def host_name() -> str:
    return os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")


def remove(folder: str) -> None:
    """Renamed first, so that the watcher cannot write into it again."""
    with contextlib.suppress(OSError):
        os.rename(folder, f"{folder}.gone")
        folder += ".gone"
    shutil.rmtree(folder, ignore_errors=True)
