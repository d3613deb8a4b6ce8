"""Which notebook a black box belongs to, and where boxes are kept."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import platformdirs

if sys.platform == "linux":
    import fcntl

_GET_GENERATION = 0x80087601  # FS_IOC_GETVERSION
NO_KEY = "0" * 12
_DEFAULT_NAME = re.compile(r"Untitled\d*(?:\.ipynb)?")
_SHOWN, _SHOWN_BY_NAME = "shown", "shown-by-name"


def state_folder() -> str:
    if chosen := os.environ.get("ACCEL_MAGIC_STATE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    folder = platformdirs.user_state_dir("accel_magic", appauthor=False)
    if not os.path.isabs(folder):
        raise OSError("there is no home folder")
    return folder


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _file_identity(path: str) -> str:
    """It outlasts a rename within the folder, and Jupyter's saves, which write in place."""
    with open(path, "rb") as file:
        generation = b""  # Linux gives a deleted file's number to the next, with a new generation
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                generation = fcntl.ioctl(file, _GET_GENERATION, bytes(8))
        return f"{os.path.dirname(path)}\0{os.fstat(file.fileno()).st_ino}\0{generation.hex()}"


class Notebook(NamedTuple):
    """Digests of what identifies a notebook across restarts.

    A restarted kernel keeps its connection file, whatever the notebook is called by then. A new
    kernel has only the notebook's path, which passes to another notebook after a rename. So the
    file that it leads to counts, and the path alone only where that is no default name.
    """

    connection: str = NO_KEY
    file: str = NO_KEY
    name: str = NO_KEY

    @classmethod
    def of(cls, connection_file: str, session_name: str) -> Notebook:
        connection = _digest(os.path.abspath(connection_file)) if connection_file else NO_KEY
        if not session_name:
            return cls(connection)
        path = os.path.abspath(session_name)
        name = NO_KEY if _DEFAULT_NAME.fullmatch(os.path.basename(path)) else _digest(path)
        try:
            return cls(connection, _digest(_file_identity(path)), name)
        except OSError:
            return cls(connection, name=name)

    def new_folder_name(self) -> str:
        known_as = self.name if self.file == NO_KEY else self.file
        return f"{self.connection}-{known_as}-{os.urandom(4).hex()}"

    def unshown(self, folders: Iterable[Path]) -> list[Path]:
        """Its boxes that are still to be shown. Those with its connection file come first."""
        names = {self.file, self.name} - {NO_KEY}
        own = [
            folder
            for folder in folders
            if self._restarted_from(folder) or folder.name.split("-")[1] in names
            if not any((folder / mark).exists() for mark in (_SHOWN, self._mark(folder)))
        ]
        return sorted(own, key=self._restarted_from, reverse=True)

    def mark_shown(self, folder: Path) -> None:
        """A match by name is the less certain, so the restarted kernel still gets its turn."""
        (folder / self._mark(folder)).touch(0o600)

    def _mark(self, folder: Path) -> str:
        return _SHOWN if self._restarted_from(folder) else _SHOWN_BY_NAME

    def _restarted_from(self, folder: Path) -> bool:
        return folder.name.split("-")[0] == self.connection != NO_KEY
