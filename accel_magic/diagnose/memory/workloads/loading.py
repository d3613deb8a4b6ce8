"""Loading weights. No batch exists yet, so no advice here is about one."""

from __future__ import annotations

from collections.abc import Iterator

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.memory.shortage import Shortage
from accel_magic.diagnose.memory.workloads.plan import Plan
from accel_magic.diagnose.setup.installs import with_bitsandbytes
from accel_magic.model.changes import TO_THE_CPU, Keyword
from accel_magic.model.readings import HOST
from accel_magic.model.units import format_bytes
from accel_magic.model.workload import Weights

_HALF = ("float16", "bfloat16")
_FIRST_WITH_BFLOAT16 = (8, 0)


def plan(shortage: Shortage, weights: Weights) -> Plan:
    room = _room(shortage, weights)
    what = f"{format_bytes(weights.bytes)} of weights do" if weights.bytes else "the weights do"
    findings = ["It failed while the weights were being loaded, before any data."]
    if room is not None:
        findings.append(f"There is room for {format_bytes(room)}.")
    smaller = f", of at most {format_bytes(room * 4 // 5)}" if room else ""
    fixes = [*_ways(shortage, weights, room), _fix(f"use a smaller model{smaller}")]
    return Plan(f"{what} not fit {shortage.place}", fixes, findings)


def _fix(text: str, change: Keyword | None = None) -> Fix:
    return Fix(FixKind.SMALLER_MODEL, text, change=change)


def _room(shortage: Shortage, weights: Weights) -> int | None:
    """A model that is being moved counts with the part of it that has arrived."""
    model = shortage.workload.model
    moving = weights.loader == "to" and model and shortage.device != HOST
    arrived = [h.bytes for h in shortage.holders if moving and model and h.name == model.name]
    return shortage.room and shortage.room + sum(arrived) if shortage.is_live else None


def _ways(shortage: Shortage, weights: Weights, room: int | None) -> Iterator[Fix]:
    on_host, size = shortage.device == HOST, weights.bytes
    wide = on_host or (shortage.capability or (0, 0)) >= _FIRST_WITH_BFLOAT16
    half = "torch.bfloat16" if wide else "torch.float16"

    def takes(share: int) -> str | None:
        """None if that would not fit either."""
        if size and room is not None and size // share > room:
            return None
        return f", which takes {format_bytes(size // share)}" if size else ""

    in_half = None if weights.dtype in _HALF or weights.quantized else takes(2)
    if weights.loader == "torch.load":
        if not on_host:
            yield _fix(
                'pass `map_location="cpu"` to `torch.load`, and then call `load_state_dict`',
                TO_THE_CPU,
            )
        elif weights.can_map and not weights.mapped:
            yield _fix(
                "pass `mmap=True` to `torch.load`, which reads the file only as it is used",
                Keyword(("load",), "mmap", "True"),
            )
    elif weights.loader == "from_pretrained":
        if in_half is not None:
            effect = "The weights are rounded to half precision, so results will differ."
            yield _fix(
                f"load it in half precision, with `{weights.dtype_keyword}={half}`{in_half}",
                Keyword(("from_pretrained",), weights.dtype_keyword, half, effect),
            )
        in_4_bits = (
            None if on_host or weights.quantized else takes(4 if weights.dtype in _HALF else 8)
        )
        if in_4_bits is not None:
            config = "quantization_config=BitsAndBytesConfig(load_in_4bit=True)"
            yield with_bitsandbytes(_fix(f"load it in 4 bits, with `{config}`{in_4_bits}"))
    elif in_half is not None and weights.loader == "to":
        model = shortage.workload.model
        name = model.name if model and model.name else "model"
        yield _fix(f"convert it to half precision first, with `{name}.to({half})`{in_half}")
    elif in_half is not None:
        yield _fix(f"build it in half precision, after `torch.set_default_dtype({half})`{in_half}")
