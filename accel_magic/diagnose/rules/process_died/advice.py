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
    WORKER: ("read the worker's own output or log, which may hold its error", CHECK_RAM),
}
_FROM_A_FILE = needing(
    "put the workers' classes and functions in a `.py` file; in a script, start the work"
    ' under `if __name__ == "__main__":`',
    condition="on Windows, on macOS and from Python 3.14, ",
    afresh=True,
)


def _print_the_stack(function: str) -> Fix:
    # A fork may count it as on, though PyTorch has replaced its handlers.
    return Fix(
        FixKind.WORKERS_STACK,
        "put `import faulthandler; faulthandler.disable(); faulthandler.enable(2)` first in"
        f" {function}, which then prints the line of a crash",
    )


def _one_process(how: str) -> Fix:
    text = f"{how}: an error is then shown in full, though a crash would end the kernel"
    return Fix(FixKind.ONE_PROCESS, text)


_IN_THE_POOL = _print_the_stack("the function that the workers run")
LOADER_CRASHED = (_print_the_stack("the data set's `__getitem__`"),)
LOADER = (
    _one_process("give the `DataLoader` `num_workers=0`"),
    _FROM_A_FILE,
    CHECK_RAM,
    *LOADER_CRASHED,
)
JOBLIB = (_IN_THE_POOL, CHECK_RAM, _one_process("pass `n_jobs=1`"))
EXECUTOR = (_FROM_A_FILE, _IN_THE_POOL, CHECK_RAM, _one_process("call the function with no pool"))
DATASETS = (_IN_THE_POOL, CHECK_RAM, _one_process("leave out `num_proc`"))


def died(
    title: str,
    anchor: str,
    example: str,
    source: str,
    *,
    before: str = "",
    then: str = "",
    line: str = "",
    fixes: tuple[Advice, ...] = (),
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
        fixes=fixes or _FIXES[title],
    )
