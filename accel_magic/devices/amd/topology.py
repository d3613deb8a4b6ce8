"""The GPUs that ROCm can use, in its order, from the topology of its kernel driver, KFD."""

from __future__ import annotations

import collections
import os
import re
from typing import NamedTuple

from accel_magic.devices.procfs import field, names_in, read_integer, read_text
from accel_magic.model.readings import Card

KFD = "/sys/class/kfd/kfd"
# What PyTorch's ROCm wheels have code for. Any other chip may be there only to drive a screen.
_SUPPORTED = re.compile(r"gfx(90[068a]|94.|95.|1030|110[012]|115[01]|12..)")
_SMALLER_RDNA2 = re.compile(r"gfx103[124]")
_APUS = re.compile(r"gfx(801|90[29c]|1013|103[356]|1103|115.)")


class Node(NamedTuple):
    """A GPU, or one partition of a GPU."""

    card: Card
    gpu_id: int  # KFD's name for it
    render_node: str
    folder: str  # of its figures and sensors
    pools: tuple[str, ...]  # of "vram" and "gtt", those that ROCm allocates from
    total_bytes: int | None
    partition: bool
    accessible: bool


def nodes(root: str) -> list[Node]:
    """A node that a cgroup hides cannot be read, and so is left out with the CPUs."""
    base = f"{root}{KFD}/topology/nodes"
    folders = (f"{base}/{n}" for n in sorted(filter(str.isdecimal, names_in(base)), key=int))
    properties = {
        folder: text
        for folder in folders
        if read_integer(f"{folder}/gpu_id") and (text := read_text(f"{folder}/properties"))
    }
    sharers = collections.Counter(field(text, "unique_id ") for text in properties.values())
    return [
        _node(root, folder, text, board, sharers)
        for board, (folder, text) in enumerate(properties.items())
    ]


def may_open(path: str) -> bool:
    """Asked and not tried, since opening a card wakes it."""
    return os.access(path, os.R_OK | os.W_OK)


def _node(
    root: str, topology: str, properties: str, board: int, sharers: dict[int | None, int]
) -> Node:
    render = f"renderD{field(properties, 'drm_render_minor ')}"
    folder = f"{root}/sys/class/drm/{render}/device"
    unique = field(properties, "unique_id ")
    uuid = f"GPU-{unique:016x}" if unique else None
    partition = bool(unique) and sharers[unique] > 1
    target = field(properties, "gfx_target_version ")
    chip = f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}" if target else None
    heap = field(read_text(f"{topology}/mem_banks/0/properties"), "size_in_bytes ")
    pools, total = (("vram",), heap) if partition else _memory(folder, heap, chip or "")
    name = read_text(f"{folder}/product_name").strip("\0\n ")
    card = Card(
        uuid=uuid if uuid and not partition else render,
        name=f"AMD {chip} partition" if partition else name or f"AMD {chip or 'GPU'}",
        board=board,
        parent_uuid=uuid if partition else None,
        architecture=chip,
        supported=bool(_SUPPORTED.fullmatch(chip or "")),
        unified=pools != ("vram",),
        runs_as="10.3.0" if _SMALLER_RDNA2.fullmatch(chip or "") else None,
    )
    gpu_id, node = read_integer(f"{topology}/gpu_id") or 0, f"/dev/dri/{render}"
    return Node(card, gpu_id, node, folder, pools, total or None, partition, may_open(root + node))


def _memory(folder: str, heap: int | None, chip: str) -> tuple[tuple[str, ...], int | None]:
    """An APU's VRAM is what its firmware set aside, which the desktop alone can nearly fill."""
    vram, gtt = (number(f"{folder}/mem_info_{pool}_total") for pool in ("vram", "gtt"))
    if vram == 0:  # MI300A
        return (), heap
    if vram and gtt and heap and abs(heap - gtt) < min(abs(heap - vram), gtt / 100):
        return ("gtt",), heap
    if vram and gtt and vram < gtt and _APUS.fullmatch(chip):
        return ("vram", "gtt"), vram + gtt
    return ("vram",), vram or heap


def number(path: str) -> int | None:
    """Some of amdgpu's files are padded with NULs."""
    text = read_text(path).strip("\0\n ")
    return int(text) if text.isdecimal() else None
