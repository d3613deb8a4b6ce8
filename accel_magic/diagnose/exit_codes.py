"""The signals of a crash, and the statuses with which Windows ends a process in their place."""

from __future__ import annotations

FORCED = (1, 15)  # what Jupyter and Task Manager leave, and what psutil does
CONSOLE_CLOSED = 0xC000013A
ILLEGAL_INSTRUCTION = 0xC000001D
NO_MEMORY = (0xC0000017, 0xC000012D)
CRASH_SIGNALS = {
    "SIGSEGV": "crashed in native code (a segmentation fault)",
    "SIGABRT": "was aborted by a native library",
    "SIGBUS": "crashed on a bus error, as when `/dev/shm` is full or a mapped file shrinks",
    "SIGFPE": "crashed on an arithmetic fault in native code",
}
CRASHES = {
    0xC0000005: "crashed in native code (an access violation)",
    0xC0000006: "crashed on a mapped file that could not be read",
    0xC0000094: "crashed on a division by zero in native code",
    0xC00000FD: "crashed on a stack overflow",
    0xC0000374: "crashed in native code (a corrupted heap)",
    0xC0000409: "was aborted by a native library",
    0xC06D007E: "crashed when a DLL that it needed was not found",
    0xC06D007F: "crashed when a DLL lacked a function that it needed",
    0xE06D7363: "crashed on a C++ exception that nothing caught",
}


def format_status(status: int) -> str:
    """Windows' own are looked up in hexadecimal."""
    return f"0x{status:08X}" if status >= 2**31 else str(status)
