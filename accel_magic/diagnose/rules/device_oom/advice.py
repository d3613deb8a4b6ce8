"""Words and patterns that several libraries' signs share."""

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.memory.general import SMALLER_BATCH as SMALLER_BATCH
from accel_magic.diagnose.parsers import ANY_SIZE

REQUESTED = rf"(?P<requested_bytes>{ANY_SIZE})"
TOTAL = rf"(?P<total_bytes>{ANY_SIZE})"
FREE = rf"(?P<free_bytes>{ANY_SIZE})"
ALLOCATED = rf"(?P<allocated_bytes>{ANY_SIZE})"

GPU_FULL = "the GPU ran out of memory"
NO_ROOM = "the GPU had no room for {requested_bytes} more"
ASKED_AND_FREE = "The request was for {requested_bytes}, and {free_bytes} was free."

LESS_DATA = Fix(
    FixKind.SMALLER_REQUEST,
    "put less on the GPU at once: work on a slice at a time, or use a narrower dtype",
)
WHO_HOLDS = "run `%accel status` to see whether another notebook or job holds the GPU's memory"
START_AFRESH = "restart the kernel, which releases what earlier cells left on the device"
ANY_LIBRARY = (
    WHO_HOLDS,
    Fix(FixKind.SMALLER_BATCH, "use a smaller batch, input or model"),
    START_AFRESH,
)
