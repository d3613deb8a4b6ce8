"""stalled: a notice under a running cell, from `diagnose/stall.py`. No message shows it."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule

RULE = Rule(
    Finding(
        code="stalled",
        title="the cell waits for something that is doing nothing",
        severity="warning",
        findings=(
            "The cell is waiting for a loader, a pool, a queue, a lock or other ranks, and none of"
            " this kernel's processes is working. Such a wait seldom ends, and the kernel keeps its"
            " memory and its devices meanwhile.",
            "A `multiprocessing.Pool` waits for ever for the task of a worker that died. A forked"
            " worker gets a copy of every lock, and one that was held is never released. A"
            " collective waits until every rank has made the same call.",
        ),
        fixes=(
            "interrupt the cell, and do the same work in one process to see where it stops:"
            " `num_workers=0` for a `DataLoader`, `n_jobs=1` for joblib",
            "use `concurrent.futures.ProcessPoolExecutor` in place of a `Pool`: it raises an error"
            " when a worker dies",
            "give the wait a `timeout`, so that it fails and does not use up the session",
        ),
    )
)
