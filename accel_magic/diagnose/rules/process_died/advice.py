"""Titles and fixes that the signs share."""

from accel_magic.diagnose.findings import Advice, Fix, FixKind, doctor
from accel_magic.diagnose.needs import LINUX, needing, own_machine
from accel_magic.diagnose.rule import Rank, Sign

DOCTOR = doctor("run `%accel doctor`: libraries that do not match each other are a common cause")
FIND_THE_LINE = Fix(
    FixKind.FIND_THE_LINE,
    "run the code as a script with `python -X faulthandler`, which shows the line that crashed",
)
CHECK_RAM = "check with `%accel status` whether RAM is nearly full"
CRASH = "the process crashed in native code, and the message does not say why"
ABORT = "a native library stopped the process"
KERNEL = "the kernel died, and the message does not say why"
WORKER = "a worker process died, and the message does not say why"
STOPPED = "something outside the job told it to stop"
_FIXES: dict[str, tuple[Advice, ...]] = {
    STOPPED: (
        needing(
            own_machine(
                "if a terminal or SSH session closed, start the job inside `tmux` next time"
            ),
            systems=(*LINUX, "macos"),
        ),
        own_machine("on a cluster, check the job's time and memory limits"),
    ),
    CRASH: (FIND_THE_LINE, DOCTOR),
    ABORT: (
        "read the last lines before it: the library usually prints its reason",
        FIND_THE_LINE,
        DOCTOR,
    ),
    KERNEL: (
        "try with less data: running out of RAM is the most common cause",
        FIND_THE_LINE,
        DOCTOR,
    ),
    WORKER: (
        "run it in one process (`num_workers=0`, `n_jobs=1`), so that the real error is shown",
        CHECK_RAM,
        needing(
            "put the workers' classes and functions in a `.py` file; in a script, start the work"
            ' under `if __name__ == "__main__":`',
            condition="on Windows, on macOS and from Python 3.14, ",
            afresh=True,
        ),
    ),
}


def died(
    title: str,
    anchor: str,
    example: str,
    source: str,
    *,
    before: str = "",
    then: str = "",
    line: str = "",
) -> Sign:
    return Sign(
        anchor,
        example,
        source,
        before=before,
        then=then,
        line=line,
        rank=Rank.SYMPTOM,
        title=title,
        fixes=_FIXES[title],
    )
