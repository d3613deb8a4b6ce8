"""tpu-unreachable: no TPU was found, or the connection to it was lost."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Match, Rule
from accel_magic.diagnose.rules.tpu_unreachable import connection, start
from accel_magic.diagnose.rules.tpu_unreachable.common import AGAIN, ATTACH, LOCAL
from accel_magic.diagnose.setup import remedies
from accel_magic.model.diagnosis import Evidence


def _resolve(match: Match, evidence: Evidence) -> Finding:
    setup = evidence.setup
    if setup is None or setup.tpu_chips:
        return match.finding
    return remedies.led_by(match.finding, remedies.choose_accelerator(setup, "a TPU"))


RULE = Rule(
    page=Finding(
        code="tpu-unreachable",
        title="the TPU could not be reached",
        findings=(
            "A session has a TPU only if one was chosen for it, and loses it when it is taken back"
            " or idle for too long.",
            "TPUs used to be separate machines with a network address. Now they are mostly part of"
            " the notebook's own machine (a TPU VM), so older code that looks for an address fails"
            " even though the TPU is there.",
            "When a remote TPU crashes, the notebook learns only that the connection ended. If that"
            " always happens at the same step, look at the size and the source of the input.",
        ),
        fixes=(ATTACH, LOCAL, AGAIN),
    ),
    signs=(*start.SIGNS, *connection.SIGNS),
    near_misses=(
        "IndexError: list index out of range\nNote that no TPU is available",
        "Unable to initialize backend 'tpu': NOT_FOUND: No ba16c7433 device found.",
        "TPU available: False, using: 0 TPU cores\nSSHException: Socket closed",
        "Unable to initialize backend 'tpu': UNAVAILABLE: No TPU Platform available.",
        "INFO:absl:Unable to initialize backend 'tpu': UNKNOWN: TPU initialization failed",
        'status = StatusCode.UNAVAILABLE\ndetails = "failed to connect to all addresses"',
        "paramiko.ssh_exception.SSHException: Socket closed",
        "Not connected to a TPU runtime. Using CPU/GPU strategy",
    ),
    resolve=_resolve,
)
