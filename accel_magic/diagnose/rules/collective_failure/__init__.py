"""collective-failure: the processes of a multi-device job could not exchange data."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.needs import sets
from accel_magic.diagnose.rule import Rule, Sign
from accel_magic.diagnose.rules.collective_failure import coordination, horovod, meeting
from accel_magic.diagnose.rules.collective_failure.common import (
    FIRST_ERROR,
    diverged,
    failed,
    late,
    lost,
)

_TORCH = "PyTorch, its library's strings"
_REPORTS = "PyTorch, public bug reports"
_NCCL = "NCCL, public bug reports"
_DEBUG = sets(
    "run again with `NCCL_DEBUG=INFO` in the environment, and read its first warning",
    "NCCL_DEBUG",
    "INFO",
)
RULE = Rule(
    page=Finding(
        code="collective-failure",
        title="the workers of a multi-device job could not exchange data",
        findings=(
            "Training on several devices runs a worker for each, and they share gradients through"
            " a library such as NCCL or Gloo. Every worker has to join every exchange.",
            "So this error is often an echo: one worker ran out of memory or raised an exception,"
            " and the rest failed waiting for it. Otherwise the link is at fault: a small"
            " `/dev/shm`, the wrong network interface, or direct transfers between cards.",
            "`NCCL_P2P_DISABLE=1` and `NCCL_IB_DISABLE=1` turn off the fast links, and"
            " `NCCL_SOCKET_IFNAME` chooses the interface.",
        ),
        fixes=(
            FIRST_ERROR,
            _DEBUG,
            "run on one device, to tell a fault in the code from one in the link",
        ),
    ),
    signs=(
        failed(
            "NCCL error",
            (
                "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:1270, internal error, NCCL"
                " version 2.21.5"
            ),
            _REPORTS,
            then=r" in(?::| /)|:| \d|\(\d",
        ),
        failed(
            "NCCL Error ",
            "RuntimeError: NCCL Error 2: unhandled system error",
            _REPORTS,
            then=r"\d",
        ),
        failed(
            "nccl",
            "ncclSystemError: System call (socket, malloc, munmap, etc) failed.",
            _NCCL,
            then=r"(?:(?:System|Internal|UnhandledCuda|Remote)Error|Invalid(?:Usage|Argument))\b",
        ),
        failed(
            "NCCL_ERROR_",
            "NcclError: NCCL_ERROR_SYSTEM_ERROR: unhandled system error",
            "CuPy, its source",
            then="UNHANDLED|SYSTEM|INTERNAL|INVALID|REMOTE",
        ),
        failed(
            "run with NCCL_DEBUG=",
            "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
            _NCCL,
            before=r"\(",
        ),
        failed(
            "NCCL WARN ",
            "node:71:94 [1] ibvwrap.c:106 NCCL WARN Call to ibv_reg_mr failed",
            _NCCL,
            then=(
                r"Call to (?!ibv_open_device|ibv_get_device)\w+ (?:failed|returned)|Cuda"
                r" failure|[Ss]ocket\w*|Connect to|Bootstrap ?: no|N[Ee][Tt](?:/\w+)? ?: (?:Got"
                r" completion|[Cc]onnection|peer|Call to)|(?:\[Proxy \w+ \d+\] )?Failed to execute"
                r"|Proxy Call to|failed to open CUDA IPC"
            ),
            unless="retrying",
            fixes=(
                FIRST_ERROR,
                (
                    sets(
                        "try with `NCCL_IB_DISABLE=1`, or name the network interface in"
                        " `NCCL_SOCKET_IFNAME`",
                        "NCCL_IB_DISABLE",
                        "1",
                    )
                ),
                _DEBUG,
            ),
        ),
        failed(
            "NCCL failure",
            "Exception in gpu_hist: NCCL failure :internal error",
            "XGBoost and nccl-tests, public bug reports",
            then=r" ?:| \S+:\d+ '",
        ),
        failed(
            " failed: ",
            "UnknownError: ncclAllReduce failed: unhandled system error",
            "Horovod, public bug reports",
            before=r"\bnccl[A-Z]\w+",
        ),
        failed(
            "NCCL operation ",
            "INTERNAL: NCCL operation ncclGroupEnd() failed: internal error",
            "JAX, public bug reports",
            then=r".{1,200}? failed",
        ),
        failed(
            "Error invoking NCCL",
            "UnknownError: Error invoking NCCL: unhandled system error",
            "TensorFlow, public bug reports",
        ),
        Sign(
            "Duplicate GPU detected",
            "Duplicate GPU detected : rank 2 and rank 0 both on CUDA device 3b000",
            _NCCL,
            title="two workers were given the same GPU",
            fixes=(
                "start no more workers on a machine than it has GPUs",
                "call `torch.cuda.set_device(local_rank)` first in each worker",
            ),
        ),
        late(
            "caught collective operation timeout",
            (
                "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=42,"
                " OpType=ALLREDUCE)"
            ),
            _REPORTS,
        ),
        late(
            "watchdog got stuck for",
            "ProcessGroupNCCL's watchdog got stuck for 600 seconds without making progress",
            "PyTorch, its NCCL process group",
        ),
        late(
            "Some NCCL operations have failed or timed out",
            "Some NCCL operations have failed or timed out.",
            _REPORTS,
        ),
        late(
            "monitoredBarrier",
            "RuntimeError: Rank 3 failed to pass monitoredBarrier in 5000 ms",
            _TORCH,
            before="(?:failed to pass|timed out in) ",
        ),
        late(
            "Timed out waiting ",
            (
                "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting"
                " 60000ms for recv operation"
            ),
            _TORCH,
            then=r"\d+ms for (?:recv|send)",
        ),
        lost(
            "NCCL communicator was aborted",
            "RuntimeError: NCCL communicator was aborted on rank 3.",
            _REPORTS,
        ),
        lost(
            "gloo/transport/",
            "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer",
            _TORCH,
            then=r"\S+ (?:Connection (?:closed|reset)|Read error|[Cc]onnect|Socket closed)",
        ),
        diverged(
            "Detected mismatch between collectives",
            "RuntimeError: Detected mismatch between collectives on ranks.",
            _TORCH,
        ),
        diverged(
            "a distributed collective mismatch",
            (
                "Received data size doesn't match expected size. Is there a distributed"
                " collective mismatch in your code?"
            ),
            _TORCH,
        ),
        Sign(
            "Expected to have finished reduction in the prior",
            "RuntimeError: Expected to have finished reduction in the prior iteration",
            _REPORTS,
            title="some parameters got no gradient, so the workers could not share them",
            fixes=(
                "pass `find_unused_parameters=True` to `DistributedDataParallel`",
                "or freeze or remove the layers that the loss does not use",
            ),
        ),
        failed(
            "torch.distributed.DistBackendError: ",
            "torch.distributed.DistBackendError: NCCL communicator was aborted",
            _REPORTS,
            then=r".{0,80}NCCL",
        ),
        lost(
            "Failed to meet rendezvous '",
            "RuntimeError: Failed to meet rendezvous 'save': Socket closed (14)",
            "torch_xla, public bug reports",
        ),
        late(
            "imeout at NCCL work: ",
            "[PG 0 Rank 2] Timeout at NCCL work: 81, last enqueued NCCL work: 83",
            _REPORTS,
        ),
        late(
            "detected by watchdog at work: ",
            "Exception (either an error or timeout) detected by watchdog at work: 81",
            _REPORTS,
        ),
        Sign(
            "Expected to mark a variable ready only once",
            "RuntimeError: Expected to mark a variable ready only once.",
            _TORCH,
            title="a parameter's gradient was offered to the other workers twice in one step",
            fixes=(
                "with gradient checkpointing, pass `use_reentrant=False`",
                "or pass `static_graph=True` to `DistributedDataParallel`",
            ),
        ),
        failed(
            "|CCL_ERROR| ",
            "|CCL_ERROR| internal_kvs.cpp:510 kvs_init: connection time (125) >= limit (120)",
            "oneCCL, public bug reports",
            fixes=(
                FIRST_ERROR,
                "check that the machines can reach one another on the interface in use",
            ),
        ),
        *meeting.SIGNS,
        *coordination.SIGNS,
        *horovod.SIGNS,
        Sign(
            "support faster communication broadband via P2P",
            "NotImplementedError: Using RTX 4000 series doesn't support faster communication"
            " broadband via P2P or IB.",
            "Accelerate, source and public bug reports",
            title="these cards cannot exchange data directly, and NCCL must be told so",
            fixes=(
                sets(
                    "set `NCCL_P2P_DISABLE=1` and `NCCL_IB_DISABLE=1` in `os.environ` first",
                    "NCCL_P2P_DISABLE",
                    "1",
                ),
            ),
        ),
        failed(
            "Error invoking NCCL: ",
            "UNKNOWN: Error invoking NCCL: unhandled cuda error",
            "TensorFlow, public reports",
        ),
    ),
    near_misses=(
        "Barrier timed out. Idle workers: 3",
        "Notes on an NCCL failure in training",
        "Coordination agent has successfully connected.",
        "RuntimeError: Socket Timeout",
        "RuntimeError: Address already in use",
        "How to debug an NCCL error in training",
        "node:12:12 [0] NCCL INFO NET/IB : No device found.",
        "node:12:12 [0] misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]",
        (
            "[W socket.cpp:601] The client socket has failed to connect to [localhost]:29500"
            " (errno: 99)."
        ),
        "ConnectionResetError: Connection closed by peer",
    ),
)
