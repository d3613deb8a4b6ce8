"""process-died: a process crashed, and nothing in the text says why."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Match, Rule
from accel_magic.diagnose.rules.process_died import crashes, workers
from accel_magic.diagnose.rules.process_died.advice import (
    CHECK_RAM,
    DOCTOR,
    FIND_THE_LINE,
)
from accel_magic.diagnose.workers import not_found
from accel_magic.model.diagnosis import Evidence


def _resolve(match: Match, evidence: Evidence) -> Finding:
    """A worker's own error often goes to a terminal, but what it was handed can settle it."""
    if evidence.handover and evidence.handover.from_cells:
        return not_found(evidence.handover.from_cells, evidence)
    return match.finding


RULE = Rule(
    page=Finding(
        code="process-died",
        title="a process died, and the message does not say why",
        findings=(
            "Frameworks do their work in native code. A fault there ends the whole process at once,"
            " so Python has no chance to show a traceback.",
            "The usual causes are RAM running out, libraries that were built for other versions of"
            " each other, and a bug in one operation. The lines printed just before the end are the"
            " best evidence.",
        ),
        fixes=(FIND_THE_LINE, CHECK_RAM, DOCTOR),
    ),
    signs=(*crashes.SIGNS, *workers.SIGNS),
    near_misses=(
        "[3/10] Signal 8 loaded",
        "Received signal 7 of 20",
        "段错误 (segmentation fault) 是一种常见的错误",
        "異常終了時のメモリ内容(コアダンプ)を調べます。",
        "Error: Kernel is deadlocked",
        "Check whether the kernel has died before you run it again.",
        "Process finished with exit code 1",
        "Aborted!",
        "Abgebrochen",
        "Received signal 15, saving a checkpoint",
        "Received signal 6.5 dB above the noise floor",
        "requests.HTTPError: status code 139",
        "Received 2 death signal, shutting down workers",
        "Exit code 139 is what a container reports after a crash.",
        "If the Kernel died, run the cells again.",
        "ConnectionError: ('Connection aborted.', RemoteDisconnected('Remote end closed"
        " connection'))",
        "Segmentation faults are covered in the next lesson",
        "Windows fatal exception: code 0x8001010d",
    ),
    resolve=_resolve,
)
