"""Disks, and what a kernel has written to them."""

from typing import Literal, NamedTuple

from accel_magic.model.units import MIB

Use = Literal["working folder", "temporary files", "model cache", "pip's cache", "home", "output"]
CACHES: tuple[Use, ...] = ("model cache", "pip's cache")


class Place(NamedTuple):
    """A folder that a kernel writes to. A relative path starts at its working folder."""

    use: Use
    path: str
    variable: str | None = None  # that moves it

    def decides(self, path: str) -> bool:
        """Whether that file would go elsewhere if this place did."""
        inside = path.removeprefix(self.path)
        if self.use == "temporary files":
            return inside[1:].startswith(("tmp", "pip-")) and inside != path
        return self.use in CACHES and inside[:1] in "/\\" and inside != path


class Disk(NamedTuple):
    """One file system. Its figures are None while it does not answer."""

    path: str  # where it is mounted
    total_bytes: int | None = None
    free_bytes: int | None = None
    free_inodes: int | None = None  # None where it has no such limit
    places: tuple[Place, ...] = ()  # those that lie on it
    in_ram: bool = False
    read_only: bool = False

    @property
    def has_no_space(self) -> bool:
        if self.free_bytes is None or not self.total_bytes:
            return False
        return self.free_bytes < min(16 * MIB, self.total_bytes / 100)

    @property
    def has_no_inodes(self) -> bool:
        return self.free_inodes is not None and self.free_inodes < 4

    @property
    def is_full(self) -> bool:
        return (self.has_no_space or self.has_no_inodes) and not self.read_only


class Written(NamedTuple):
    """Files that belong together, and are no older than the kernel."""

    kind: Literal["trainer", "lightning", "checkpoints", "cache", "files"]
    path: str  # for a series of checkpoints, a pattern
    bytes: int
    files: int
    series: tuple[tuple[str, int], ...] = ()  # whole checkpoints and their sizes, oldest first
    unfinished: tuple[str, int] | None = None  # a Trainer's last one
    optimizer_bytes: int = 0  # in each of a Trainer's
    place: Place | None = None  # the cache or the temporary folder that it is in


class Survey(NamedTuple):
    """The disks, and a closer look at the one that a failed or running cell wrote to."""

    disks: tuple[Disk, ...]
    disk: Disk | None = None
    written: tuple[Written, ...] = ()  # there, the largest first
    complete: bool = True  # the search ended before its deadline
    cut_short: str | None = None  # the file that the failed write left
    # While the disk is being filled:
    bytes_per_s: float | None = None
    taken_bytes: int = 0  # by the cell
