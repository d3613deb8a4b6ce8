"""Which value to convert, and whether the model may be converted at all."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from accel_magic.diagnose.findings import Advice, Finding, FixKind, has, without
from accel_magic.diagnose.rule import Match
from accel_magic.diagnose.rules.precision_mismatch.dtypes import FLOATS, HALVES, are_mixed
from accel_magic.diagnose.rules.precision_mismatch.signs import keep_in_float32
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.workload import Workload

_PACKED = (
    "if the 8-bit side is a quantized weight, call its layer and do not use its `.weight`; to add"
    " or merge weights, load the model without quantization"
)
_UNPACK = "or load the model in float16 or bfloat16 throughout"


def applies(match: Match, evidence: Evidence) -> bool:
    return "dtypes" not in match.finding.facts or are_mixed(_dtypes(match.finding))


def resolve(match: Match, evidence: Evidence) -> Finding:
    finding, workload = match.finding, evidence.workload or Workload()
    if {"int8", "float8"} & set(_dtypes(finding)):
        return replace(finding, fixes=(_PACKED, _UNPACK))
    if finding.cause == "scaler":
        return _for_scaler(finding, workload)
    inputs = list(_inputs(evidence, workload)) if has(finding.fixes, FixKind.CAST) else []
    fixes: list[Advice] = [*inputs, *_autocast(finding, evidence, workload)]
    fixes += without(finding.fixes, FixKind.AUTOCAST, *([FixKind.CAST] if inputs else []))
    return replace(finding, fixes=tuple(fixes), findings=(*finding.findings, *_weights(workload)))


def _dtypes(finding: Finding) -> list[str]:
    dtypes = finding.facts.get("dtypes")
    return dtypes if isinstance(dtypes, list) else []


def _weights(workload: Workload) -> Iterator[str]:
    if (model := workload.model) and model.dtypes:
        name = f"`{model.name}`" if model.name else "the model"
        yield f"The weights of {name} are {' and '.join(model.dtypes)}."


def _for_scaler(finding: Finding, workload: Workload) -> Finding:
    """Never the whole model: a quantized one refuses, and a frozen one doubles for nothing."""
    if not (workload.model and workload.model.name):
        return finding
    fix = keep_in_float32(workload.model.name)
    if workload.mixed_precision is False:
        fix += "; then run the forward pass inside `torch.autocast`"
    return replace(finding, fixes=(fix, *without(finding.fixes, FixKind.CAST)))


def _inputs(evidence: Evidence, workload: Workload) -> Iterator[str]:
    """Where all weights have one dtype, the stray is whatever the line gives them in another."""
    model = workload.model
    in_loss = any(call.module == "torch.nn.modules.loss" for call in evidence.failure.calls)
    if not model or len(model.dtypes) != 1 or in_loss:
        return
    (dtype,) = model.dtypes
    strays = [n for n, given in workload.inputs.items() if given in FLOATS and given != dtype]
    if strays and dtype in FLOATS:
        casts = " and ".join(f"`{name}.to(torch.{dtype})` for `{name}`" for name in strays)
        yield f"on that line, write {casts}"


def _autocast(finding: Finding, evidence: Evidence, workload: Workload) -> Iterator[str]:
    dtypes = _dtypes(finding)
    # It leaves float64 alone.
    if not has(finding.fixes, FixKind.AUTOCAST) or workload.mixed_precision or "float64" in dtypes:
        return
    half = next(dtype for dtype in dtypes if dtype in HALVES)
    if workload.library == "transformers":
        if half == "bfloat16":
            yield "pass `bf16=True` in the Trainer's arguments"
        elif workload.model and workload.model.name:  # else its scaler would fail next
            widen = keep_in_float32(workload.model.name)
            yield f"pass `fp16=True` in the Trainer's arguments, and {widen}"
        return
    kinds = {p.device.partition(":")[0] for p in evidence.failure.placements if p.kind != "sharded"}
    known = len(kinds) == 1
    block = f'`with torch.autocast("{kinds.pop() if known else "cuda"}", dtype=torch.{half}):`'
    yield f"run the model inside {block}" + (
        "" if known else ', with "cpu" or "mps" if it is there'
    )
