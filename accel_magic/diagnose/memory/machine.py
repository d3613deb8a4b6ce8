"""What bounds memory beside the RAM itself: Windows' page file, and WSL's limit."""

from __future__ import annotations

from accel_magic.model.machine import Machine
from accel_magic.model.units import format_bytes

_LEAST_PAGE_FILE_SHARE = 0.01  # of RAM; the commit limit is never exactly its size
_ENLARGE = (
    "enlarge the page file, on a disk with room: System Properties, Advanced, Performance"
    " Settings, Advanced, Virtual memory"
)
_RAISE_WSL = (
    "if Windows has RAM to spare, raise `memory=` under `[wsl2]` in `%UserProfile%\\.wslconfig`;"
    " it applies after `wsl --shutdown`, which ends every kernel"
)


def other_limit(machine: Machine | None, limit: int | None, needed: int = 0) -> dict[str, str]:
    """The finding, with its fix, where one of them is in the way of `needed` more bytes."""
    if machine is None:
        return {}
    ram = format_bytes(machine.ram_bytes)
    if machine.set_by_wsl and limit == machine.ram_bytes:
        return {f"The {ram} is WSL's limit, by default half of the computer's RAM.": _RAISE_WSL}
    used, most = machine.commit_bytes, machine.commit_limit_bytes
    if not (used and most and (machine.commit_is_full or used + needed > most)):
        return {}
    page_file = most - machine.ram_bytes
    has_one = page_file > _LEAST_PAGE_FILE_SHARE * machine.ram_bytes
    beside = f"a page file of {format_bytes(page_file)}" if has_one else "no page file"
    finding = (
        f"Windows has promised programs {format_bytes(used)} of the {format_bytes(most)} that it"
        f" can, with {ram} of RAM and {beside}."
    )
    return {finding: _ENLARGE}
