"""Google Drive and network file systems, from which many small files come slowly."""

from __future__ import annotations

import contextlib
import os
import pathlib
from collections.abc import Iterable

from accel_magic.devices.mount_table import MOUNTINFO, mounts

_REMOTE_FUSE = ("drive", "google-drive", "sshfs", "gcsfuse", "rclone", "s3fs", "blobfuse")
_SLOW_TYPES = ("nfs", "cifs", "smb", *(f"fuse.{name}" for name in _REMOTE_FUSE))


class SlowMounts:
    """False where there are none."""

    def __init__(self, table: str = MOUNTINFO) -> None:
        self._points = [
            mount.point
            for mount in mounts(table)
            if mount.type.startswith(_SLOW_TYPES) and mount.type != "nfsd" and mount.point != "/"
        ]

    def __bool__(self) -> bool:
        return bool(self._points)

    def being_read(self, values: Iterable[object]) -> str | None:
        """The mount that a path among `values` lies on. No file there is touched."""
        for value in values:
            if (type(value) is list or type(value) is tuple) and value:
                value = value[0]
            if type(value) is pathlib.PosixPath or (type(value) is str and "/" in value[:4096]):
                with contextlib.suppress(OSError, ValueError):
                    path = os.path.abspath(value) + "/"
                    if point := next((p for p in self._points if path.startswith(f"{p}/")), None):
                        return point
        return None
