"""Stand-in AMD cards: KFD's topology, amdgpu's sysfs files and the device nodes, under one root.

A kernel imports this file too, so that a cell can change its card while it runs.
"""

import os
from pathlib import Path

GIB, MIB = 2**30, 2**20
KFD = "sys/class/kfd/kfd"
# The sizes of a Strix Point: a carve-out that the desktop nearly fills, beside its share of RAM.
APU = {"target": 110500, "vram": 512 * MIB, "used": 491 * MIB, "gtt": 15 * GIB, "heap": 15 * GIB}
SCREEN_ONLY = {**APU, "target": 100306, "heap": 512 * MIB, "unique": 0, "name": None}


class AmdCards:
    def __init__(self, root=None):
        self.root = Path(root or Path(os.environ["FAKE_SYS"]).parent)

    def write(self, path, text):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.new")
        draft.write_text(f"{text}\n")
        draft.replace(path)

    def install(self, *cards):
        self.write("dev/kfd", "")
        self.write(f"{KFD}/topology/nodes/0/gpu_id", 0)
        self.write(f"{KFD}/topology/nodes/0/properties", "cpu_cores_count 16\nsimd_count 0")
        for index, card in enumerate(cards):
            self._add(index, **card)
        return self

    def _add(
        self, index, name="Radeon RX 7900 XTX", target=110000, unique=None, vram=24 * GIB, **sizes
    ):
        node = f"{KFD}/topology/nodes/{index + 1}"
        unique = 0xA0B1C2D3E4F50000 + (index << 56) if unique is None else unique
        self.write(f"{node}/gpu_id", 5000 + index)
        self.write(
            f"{node}/properties",
            f"cpu_cores_count 0\nsimd_count 192\ngfx_target_version {target}\nvendor_id 4098\n"
            f"drm_render_minor {128 + index}\nunique_id {unique}",
        )
        heap = sizes.get("heap", vram)
        self.write(f"{node}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {heap}")
        self.write(f"dev/dri/renderD{128 + index}", "")
        files = {
            "mem_info_vram_total": vram,
            "mem_info_vram_used": f"{sizes.get('used', 0)}\n\0\0",
            "mem_info_gtt_total": sizes.get("gtt", 31 * GIB),
            "mem_info_gtt_used": 0,
            "gpu_busy_percent": 0,
            "hwmon/hwmon3/temp1_input": 52000,
            "hwmon/hwmon3/power1_average": 31000000,
            "hwmon/hwmon3/power1_cap": 303000000,
            "power/control": "on",
            "power/runtime_status": "active",
        }
        self.set(index, files | ({"product_name": name} if name else {}))

    def folder(self, index):
        return self.root / f"sys/class/drm/renderD{128 + index}/device"

    def set(self, index, files):
        for name, text in files.items():
            self.write(self.folder(index) / name, text)

    def list_process(self, pid, size, index=0):
        self.write(f"{KFD}/proc/{pid}/vram_{5000 + index}", size)

    def hold(self, size, index=0, utilization=0):
        """Make the calling process hold `size` bytes, as the card's only user."""
        if not hasattr(self, "_kfd"):
            self._kfd = os.open(self.root / "dev/kfd", os.O_RDONLY)
        self.list_process(os.getpid(), size, index)
        self.set(index, {"mem_info_vram_used": size, "gpu_busy_percent": utilization})
