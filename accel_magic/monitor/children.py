"""The watcher's records of children, completed with what only the kernel knows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from accel_magic.devices.numbering import hidden_id
from accel_magic.model.children import Child
from accel_magic.model.readings import HOST


def numbered(children: Iterable[Child], ids: Mapping[str, str]) -> tuple[Child, ...]:
    """With each card under its id, in place of its UUID."""

    def by_id(sizes: Mapping[str, int]) -> dict[str, int]:
        return {
            HOST if key == HOST else ids.get(key) or hidden_id(key): size
            for key, size in sizes.items()
        }

    return tuple(
        child._replace(peak_bytes=by_id(child.peak_bytes), last_bytes=by_id(child.last_bytes))
        for child in children
    )
