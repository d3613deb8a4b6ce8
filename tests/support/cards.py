"""Scripted NVIDIA cards, played by nvml.c beneath the real pynvml.

A kernel imports this file too, so that a cell can change its card while it runs.
"""

import json
import os
import subprocess
from pathlib import Path

GIB, MIB = 2**30, 2**20
NOT_SUPPORTED, NO_PERMISSION, NOT_LOADED, NO_FUNCTION, LOST, MISMATCH = 3, 4, 9, 13, 15, 18
UNKNOWN_ERROR, HANG = 999, -1
NOT_AVAILABLE = 2**64 - 1
HOST_PID = 4_194_000  # as a driver in a container reports: no process here has it


def uuid(index):
    return f"GPU-{index}{'a1b2c3d4e5f6'[index:][:3]}c0de-0000-4000-8000-00000000000{index}"


def build_library(folder):
    source = Path(__file__).with_name("nvml.c")
    output = Path(folder, "libnvidia-ml.so.1")
    subprocess.run(["cc", "-shared", "-fPIC", "-O1", "-o", output, source], check=True)
    return folder


class Cards:
    def __init__(self, script=None):
        self._script = Path(script or os.environ["NVML_SCRIPT"])
        self._state = self._script.with_suffix(".json")

    def environment(self, library_folder):
        search = filter(None, [str(library_folder), os.environ.get("LD_LIBRARY_PATH")])
        return {"LD_LIBRARY_PATH": os.pathsep.join(search), "NVML_SCRIPT": str(self._script)}

    def install(self, *cards, fail=None):
        """A card is a dict of the fields below. `fail` maps part of a function's name to a code."""
        defaults = {
            "name": "Tesla T4",
            "board": -1,  # for a MIG instance, its board's position in `cards`
            "total": 15 * GIB,
            "reserved": 256 * MIB,
            "used": None,  # the processes' sum
            "utilization": 0,
            "temperature": 41,
            "power": 27,
            "slowdown": 0,  # the bits of its clock event reasons
            "processes": {},
            "fail": {},
        }
        cards = [{**defaults, "uuid": uuid(index), **card} for index, card in enumerate(cards)]
        self._write({"cards": cards, "fail": fail or {}})

    def count(self):
        return len(json.loads(self._state.read_text())["cards"])

    def set(self, index=0, **fields):
        state = json.loads(self._state.read_text())
        state["cards"][index].update(fields)
        self._write(state)

    def hold(self, size, index=0, **fields):
        """Make the calling process hold `size` bytes, beside whatever else is on the card."""
        processes = json.loads(self._state.read_text())["cards"][index]["processes"]
        self.set(index, processes={**processes, str(os.getpid()): size}, **fields)

    def _write(self, state):
        lines = [f"fail -1 {function} {code}" for function, code in state["fail"].items()]
        for index, card in enumerate(state["cards"]):
            used = sum(card["processes"].values()) if card["used"] is None else card["used"]
            lines.append(
                "card {0} {board} {uuid} {total} {reserved} {1} {utilization} {temperature} "
                "{power} {name}".format(index, used, **card)
            )
            lines.append(f"slowdown {index} {card['slowdown']}")
            lines += [f"process {index} {pid} {size}" for pid, size in card["processes"].items()]
            lines += [f"fail {index} {function} {code}" for function, code in card["fail"].items()]
        self._state.write_text(json.dumps(state))
        draft = self._script.with_suffix(".draft")
        draft.write_text("\n".join(lines) + "\n")
        draft.replace(self._script)
