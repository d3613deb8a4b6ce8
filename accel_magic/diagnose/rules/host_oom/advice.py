"""Words and patterns that several libraries' signs share."""

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.memory.general import SMALLER_BATCH
from accel_magic.diagnose.parsers import ANY_SIZE

REQUESTED = rf"(?P<requested_bytes>{ANY_SIZE})"
NO_ROOM = "the computer's RAM had no room for {requested_bytes} more"
RELEASE = Fix(FixKind.RELEASE, "`del` data that you no longer need, or restart the kernel")
LARGER_PAGING_FILE = Fix(
    FixKind.MORE_RAM,
    "enlarge the paging file: System Properties, Advanced, Performance, Virtual memory",
)
ON_THE_CPU = (
    SMALLER_BATCH,
    RELEASE,
    "if this was meant to run on a GPU, `%accel doctor` checks the set-up",
)
