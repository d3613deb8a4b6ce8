"""Notebooks that run out of memory, for RAM and for a card alike.

The cells place their work with the variable `device`. `room_mib` is what is left after `setup`.
"""

import json
import re
from dataclasses import dataclass

QUIET = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": "1048576",  # or one case's freed blocks are room for the next
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "HF_HUB_OFFLINE": "1",
}
_CAPS = {
    "cpu": "__import__('resource').setrlimit(9, (__import__('psutil').Process().memory_info().vms"
    " + {room}, -1))",
    "cuda": "torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + {room})"
    " / torch.cuda.mem_get_info()[1])",
}
_LIFTS = {
    "cpu": "__import__('resource').setrlimit(9, (-1, -1))",
    "cuda": "torch.cuda.set_per_process_memory_fraction(1.0)",
}


@dataclass(frozen=True)
class Case:
    setup: str
    cell: str
    says: str = ""  # a pattern for the title and the evidence
    first: str = ""  # for the first fix
    never: str = "no_grad|in a loop"  # for the title and every fix
    done: str | None = None  # what is true after our retry; None where there must be none
    room_mib: int = 300
    maps_a_file: bool = False  # its retry does, which takes address space and no RAM


def cap(kernel, room_mib, device="cpu"):
    kernel.run("%accel free")
    kernel.run(_CAPS[device].format(room=room_mib << 20))


def fail(kernel, case, device="cpu"):
    kernel.run(_LIFTS[device])
    kernel.run(f"device = {device!r}\n{case.setup}")
    cap(kernel, case.room_mib, device)
    cell = kernel.execute(case.cell)
    assert not cell.ok, "it fits"
    print(cell.reply["ename"], cell.reply["evalue"][:200], cell.text, sep="\n")
    return cell


def check_advice(cell, case):
    (found,) = [found for found in cell.diagnoses if found["severity"] == "error"]
    assert re.search(case.says, " ".join([found["title"], *found["evidence"]]))
    assert re.search(case.first, found["fixes"][0])
    assert not re.search(case.never, " ".join([found["title"], *found["fixes"]]))


def check_retry(kernel, cell, case):
    retry = json.loads(kernel.run("%accel fix --json").stdout)
    print(kernel.run("%accel fix").text)
    assert (retry is not None) == (case.done is not None) == ("%accel fix" in cell.text)
    if retry:
        kernel.run(_LIFTS["cpu"] if case.maps_a_file else "pass")
        kernel.run(retry["code"])
        kernel.run(f"assert {case.done}")


def names_in(kernel):
    return {name for name in kernel.evaluate("dir()") if name[0] != "_"}


def forget(kernel, kept, device="cpu"):
    """Leaves the kernel as its imports did, for the next case."""
    kernel.run(_LIFTS[device])
    kernel.run(" ".join(["%accel free", *(names_in(kernel) - kept)]))


def play(kernel, imports, cases, subtests, device="cpu"):
    kernel.run(imports)
    kept = names_in(kernel)
    for name, case in cases.items():
        with subtests.test(name):
            cell = fail(kernel, case, device)
            check_advice(cell, case)
            check_retry(kernel, cell, case)
        forget(kernel, kept, device)
