"""host-oom: the computer's RAM had no room for an allocation."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule
from accel_magic.diagnose.rules.host_oom import kills, libraries, refusals
from accel_magic.diagnose.rules.host_oom.resolve import resolve

RULE = Rule(
    page=Finding(
        code="host-oom",
        title="the computer's RAM had no room for an allocation",
        findings=(
            "This is about ordinary RAM, so a larger GPU does not help. An array takes the product"
            " of its shape times the size of one value: 1 byte for uint8, 4 for float32 and 8 for"
            " float64.",
            "NumPy makes float64 unless told otherwise, so `images / 255` turns uint8 data into"
            " eight times as much. Most operations also make a copy, which needs room beside the"
            " original.",
            "Linux raises an error only when it refuses a request outright. Memory that fills"
            " little by little ends with the kernel being killed, and no error.",
        ),
        fixes=(
            "keep data in its narrowest dtype, and convert one batch at a time",
            "read large files in pieces (`chunksize` in pandas, `mmap_mode` in `np.load`)",
            "`del` arrays that you no longer need",
        ),
    ),
    signs=(*refusals.SIGNS, *libraries.SIGNS, *kills.SIGNS),
    near_misses=(
        "exit_code    137\nName: 3, dtype: int64",
        "Day 3: 12 Killed, 40 injured",
        "[1] Killed by Death",
        "[3] 12 killed in crash",
        "Getötet   412\nVerletzt  9000",
        "Morto (adj.)",
        "(train) Signal 9: buy",
        "Received signal 9/20",
        "An exit code of 137 typically has one cause.",
        "Retrying on exit code 137",
        "INFO - MemoryError",
        "warning: failed to munlock buffer: Cannot allocate memory",
        "The model requires more system memory (16 GB) than a laptop has.",
        "java.lang.OutOfMemoryError: Java heap space means that the heap is full",
        "=>> PBS: job killed: walltime 3700 exceeded limit 3600",
        "    except MemoryError:\n          ^\nSyntaxError: invalid syntax",
        "W cpu_allocator_impl.cc:83] Allocation of 188160000 exceeds 10% of free system memory.",
        "tcmalloc: large alloc 8589934592 bytes == 0x7f0000000000 @ 0x7f10 0x5450\nEpoch 1/3",
        "If a job is killed by signal 9, ask for more RAM.",
        "OSError: libgomp.so.1: cannot allocate memory in static TLS block",
        "Ucciso il processo, riprova.",
        "MemoryError: Integer overflow in ysize",
        "ERROR 10:15:02 [core.py:70]     except MemoryError:",
        "srun: Job step aborted\nsrun: error: node7: task 0: Killed",
        "KeyError: 'Killed'",
        "   Year  Killed\n0  1999      12",
        "3    Killed\nName: outcome, dtype: object",
        '"OOMKilled": false,',
        "A pod that is OOMKilled is started again.",
        "Exit code 137 means that the process received a signal.",
        "Process finished with exit code 0",
    ),
    resolve=resolve,
)
