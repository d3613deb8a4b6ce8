"""A stand-in `ioreg`, which prints what a Mac's does with `-a` for its IOAccelerator."""

import plistlib
from pathlib import Path


class Ioreg:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.answer, self._calls = self.folder / "answer.plist", self.folder / "calls"
        program = self.folder / "ioreg"
        program.write_text(f"#!/bin/sh\necho >> '{self._calls}'\nexec /bin/cat '{self.answer}'\n")
        program.chmod(0o755)

    def set(self, allocated, utilization, kind="AGXAcceleratorG15X"):
        statistics = {
            "In use system memory (driver)": 0,
            "Alloc system memory": allocated,
            "Tiler Utilization %": 3,
            "Device Utilization %": utilization,
            "In use system memory": allocated // 4,
        }
        service = {"IOObjectClass": kind, "model": "Apple M3 Pro", "gpu-core-count": 18}
        self.answer.write_bytes(plistlib.dumps([service | {"PerformanceStatistics": statistics}]))
        return self

    def calls(self):
        return len(self._calls.read_text())
