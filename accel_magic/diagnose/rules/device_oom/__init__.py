"""device-oom: a GPU or TPU had no room for an allocation."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding, Fix, FixKind
from accel_magic.diagnose.rule import Rule
from accel_magic.diagnose.rules.device_oom import (
    drivers,
    general,
    libraries,
    models,
    pytorch,
    tensorflow_xla,
)
from accel_magic.diagnose.rules.device_oom.resolve import resolve

RULE = Rule(
    page=Finding(
        code="device-oom",
        title="a GPU or TPU had no room for an allocation",
        findings=(
            "A GPU has its own memory, apart from the computer's RAM. In training it holds the"
            " weights, their gradients, the optimizer's state, and the activations of one batch."
            " Activations are often the largest part, and they grow with the batch size and the"
            " size of each input.",
            "The request that failed is usually just the last one, so the `cause` names what took"
            " the room. It is left out where the figures do not settle it.",
            "`workload-fills-device`: this process's live tensors and the request do not fit"
            " together. PyTorch has already given back what cache it could.",
            "`request-exceeds-device`: one tensor is larger than the card. Freeing memory cannot"
            " help. Look for a wrong shape, or split the work.",
            "`other-process`: another notebook or job holds a large part of the card, and the"
            " request would have fitted without it.",
            "`fragmentation`: PyTorch's cache holds a tenth of the card or more, enough for the"
            " request, but in small pieces. PyTorch adds its hint about fragmentation to every"
            " message, so the hint alone means nothing.",
            "In a live kernel there are three more. `left-over`: an earlier error's traceback,"
            " displayed results, or variables that this cell does not use. `growing`: something"
            " gained a little at every step. `preallocated`: TensorFlow or JAX took most of the"
            " card, and another framework found it full.",
        ),
        fixes=(
            Fix(
                FixKind.SMALLER_BATCH,
                "lower the batch size; gradient accumulation keeps the effective batch the same",
            ),
            "use mixed precision (`torch.autocast`), or gradient checkpointing, to shrink"
            " activations",
            "store `loss.item()` and not `loss`, which keeps its step's graph alive",
        ),
    ),
    signs=(
        *pytorch.SIGNS,
        *tensorflow_xla.SIGNS,
        *models.SIGNS,
        *libraries.SIGNS,
        *drivers.SIGNS,
        *general.SIGNS,
    ),
    near_misses=(
        "GPU error: out of memory? Try gradient checkpointing.",
        "Error: Not enough VRAM? Use quantization.",
        'RETRY_ON = ["cudaMalloc error out of memory"]',
        "failed to cudaMalloc 4096 bytes (error 999)",
        '    if "CUDA out of memory" in message:\nTypeError: argument is not iterable',
        "Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.27GiB with freed_by_count=0."
        " The caller indicates that this is not a failure, but this may mean that there could be"
        " performance gains if more memory were available.",
        "grpc.RpcError: RESOURCE_EXHAUSTED: Received message larger than max (5000000 vs. 4194304)",
        "['CUDA_SUCCESS', 'CUDA_ERROR_OUT_OF_MEMORY', 'CUDA_ERROR_DEINITIALIZED']",
        "    cudaErrorMemoryAllocation = 2,",
        "Returns CUDA_ERROR_OUT_OF_MEMORY if the pool is empty.",
        "On a GPU you may see the error: out of memory. Use a smaller batch.",
        "sqlite3.OperationalError: out of memory",
        "The model needs 24 GB, so a laptop has insufficient VRAM.",
        "ggml_cuda_host_malloc: failed to allocate 9000.00 MiB of pinned memory: out of memory",
        "Using CUDA. Lower the batch size if you run out of memory.",
        "AttributeError: module 'torch.cuda' has no attribute 'OutOfMemoryError'",
    ),
    resolve=resolve,
)
