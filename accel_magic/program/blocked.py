"""The pipe or the lock file that the main thread waits for."""

from __future__ import annotations

import ctypes
import os
import sys

from accel_magic.devices.procfs import link_target, read_text
from accel_magic.model.stall import LockFile
from accel_magic.program.frames import Frames, library_variables
from accel_magic.program.stacks import module_of

# Linux's names for where a thread waits.
_ON_FILE_LOCK = ("lock_inode_wait", "lock_file_wait", "setlk", "flock")
_ON_PIPE = ("pipe_", "unix_stream_", "sock_alloc_send")
_FAMILY_BYTES = 2  # an address that is no longer than this has no name


def on_private_pipe() -> bool:
    """Safe on any thread. A `Connection` may also lead to a server, which has an address."""
    descriptor = _descriptor_if(_ON_PIPE)
    if descriptor is None:
        return False
    if link_target(f"/proc/self/fd/{descriptor}").startswith("pipe:"):
        return True
    libc = ctypes.CDLL(None)  # wrapping it in a `socket` could make it non-blocking
    for read_address in (libc.getsockname, libc.getpeername):
        address, size = ctypes.create_string_buffer(128), ctypes.c_uint(128)
        if read_address(descriptor, address, ctypes.byref(size)) or size.value > _FAMILY_BYTES:
            return False
    return True


def on_locked_file() -> LockFile | None:
    """That of a blocking `flock` or `lockf`. Safe on any thread."""
    descriptor = _descriptor_if(_ON_FILE_LOCK)
    path = "" if descriptor is None else link_target(f"/proc/self/fd/{descriptor}")
    return LockFile(path) if path else None


def polled_file(frames: Frames) -> LockFile | None:
    """In a look: the one that filelock, or PyTorch's build of an extension, keeps trying."""
    for frame in reversed(frames):
        module, path = module_of(frame.f_code), None
        is_marker = module == "torch.utils.file_baton"
        if is_marker:
            path = getattr(library_variables(frame).get("self"), "lock_file_path", None)
        elif module.partition(".")[0] == "filelock":
            path = library_variables(frame).get("lock_filename")
        if isinstance(path, str):
            return LockFile(os.path.realpath(path), is_marker)
    return None


def _descriptor_if(places: tuple[str, ...]) -> int | None:
    """The first argument of the system call, if that waits in one of `places`."""
    if sys.platform != "linux":
        return None
    call, place = read_text("/proc/self/syscall").split(), read_text("/proc/self/wchan")
    return int(call[1], 16) if len(call) > 3 and any(name in place for name in places) else None
