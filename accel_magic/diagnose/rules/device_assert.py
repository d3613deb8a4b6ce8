"""device-assert: a check inside a GPU kernel failed."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from accel_magic.diagnose.bad_values import judge
from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Match, Rule, Sign
from accel_magic.diagnose.wordings import NOT_PROSE, by_number
from accel_magic.model.diagnosis import Evidence

_LOCATE = (
    "run one batch with the model and data on the CPU, where the error names the bad value and"
    " the right line"
)
_REPORTS = "PyTorch, public bug reports"
_CUDA = "CUDA, driver_types.h and cuda.h; "


def _check(cause: str, words: str, condition: str, title: str, finding: str, fix: str) -> Sign:
    """A known assertion. The C library's own end in `' failed`, and ran on the CPU."""
    return Sign(
        "Assertion ",
        then=rf"`?[^`']{{0,120}}(?:{words})[^`']{{0,120}}?`? failed",
        example=f"kernel.cu:88: block: [4,0,0], thread: [17,0,0] Assertion `{condition}` failed.",
        source=_REPORTS,
        cause=cause,
        title=title,
        finding=finding,
        fixes=(fix, _LOCATE),
        breaks_context=True,
    )


def _resolve(match: Match, evidence: Evidence) -> Finding:
    """Names a value that is out of range, unless the card has said that another check failed."""
    finding = match.finding
    if "assertion" in finding.facts:
        return finding
    judged = filter(None, map(judge, evidence.checked))
    bad = next((bad for bad in judged if finding.cause in (None, bad.cause)), None)
    if bad is None:
        return finding
    return replace(
        finding,
        title=bad.title,
        cause=bad.cause,
        facts={**finding.facts, "bad_value": bad.value},
        findings=(bad.finding,),
        fixes=(bad.fix,),
    )


_error = partial(
    Sign,
    finding=(
        "This is nearly always a label or an index that is out of range. The GPU reports it late,"
        " so the line in the traceback may not be the one at fault."
    ),
    breaks_context=True,
)

RULE = Rule(
    page=Finding(
        code="device-assert",
        title="a check inside a GPU kernel failed",
        findings=(
            "GPU code checks its inputs as CPU code does, but it cannot raise an exception. It"
            " prints the condition that failed, and stops. The usual causes are a class label or"
            " a token id that is too large, a probability outside 0 to 1, and NaN.",
            "The GPU works behind Python, so the error appears at some later line. The same code"
            " on the CPU gives an ordinary exception at the right one. So does the GPU, with"
            " `CUDA_LAUNCH_BLOCKING=1` set before the framework is imported.",
            "Afterwards the process cannot use the GPU again. Even corrected code gives the same"
            " error until the kernel is restarted.",
        ),
        fixes=(
            "check that labels run from 0 to the number of classes minus 1, and that token ids"
            " are below the size of the embedding",
            _LOCATE,
        ),
    ),
    signs=(
        _error(
            "device-side assert triggered",
            "RuntimeError: CUDA error: device-side assert triggered",
            _REPORTS,
            before=NOT_PROSE,
        ),
        _error(
            "cudaErrorAssert",
            "CUDARuntimeError: cudaErrorAssert",
            _CUDA + "CuPy's format",
            then=r"(?!\w)",
        ),
        _error(
            "CUDA_ERROR_ASSERT",
            "[710] Call to cuCtxSynchronize results in CUDA_ERROR_ASSERT",
            _CUDA + "Numba's format",
            then=r"(?!\w)",
        ),
        _error(
            "cuda runtime error (",
            "RuntimeError: cuda runtime error (59)",
            _REPORTS,
            then=r"(?:59|710)\)",
        ),
        _check(
            "label-out-of-range",
            r"\bt < n_classes|cur_target < n_classes(?=`)",
            "t >= 0 && t < n_classes",
            "a class label is outside the range of the model's outputs",
            (
                "With N outputs, the loss accepts labels from 0 to N - 1. Labels that start at"
                " 1, or a mask that holds 255, are outside that."
            ),
            (
                "compare `labels.min()` and `labels.max()` with the size of the last layer,"
                " then renumber the labels or widen the layer"
            ),
        ),
        _check(
            "lookup-out-of-range",
            r"srcIndex < srcSelectDimSize|vectorized gather kernel",
            "srcIndex < srcSelectDimSize",
            "an index is outside the table that it looks up, likely an embedding",
            (
                "A token id is too large for the vocabulary, or the input is longer than the"
                " model has positions for."
            ),
            (
                "compare `input_ids.max()` with the embedding's size and the input's length"
                " with the model's limit; after adding tokens, call"
                " `model.resize_token_embeddings(len(tokenizer))`"
            ),
        ),
        _check(
            "index-out-of-range",
            r'index out of bounds(?="|: )',
            'idx_dim >= 0 && idx_dim < index_size && "index out of bounds"',
            "a tensor of indices points outside the tensor that it indexes",
            (
                "Indexing, `gather`, `scatter` and `one_hot` all need each index to be below"
                " the size of its dimension."
            ),
            "compare the smallest and largest index with the size of that dimension",
        ),
        _check(
            "not-a-probability",
            r"(?:input|target)_val >= zero|input >= 0\.",
            "input_val >= zero && input_val <= one",
            "binary cross-entropy was given a value outside 0 to 1",
            "`BCELoss` takes probabilities. Raw scores fail its check, and so does NaN.",
            (
                "pass raw scores to `BCEWithLogitsLoss` instead, and check outputs and targets"
                " with `isnan().any()`"
            ),
        ),
        Sign(
            "Assertion ",
            (
                "block: [2,0,0], thread: [9,0,0] Assertion `probability tensor contains either"
                " `inf`, `nan` or element < 0` failed."
            ),
            _REPORTS,
            then=r"`?probability tensor contains",
            cause="not-a-probability",
            title="the probabilities to sample from are NaN, infinite or negative",
            finding=(
                "The model's outputs had likely overflowed before sampling, as they can in float16."
            ),
            fixes=(
                "load the model in bfloat16 or float32, and keep `temperature` well above 0",
                "check the weights and the logits with `isnan().any()`",
            ),
            breaks_context=True,
        ),
        Sign(
            "Assertion ",
            "mine.cu:31: step: block: [1,0,0], thread: [5,0,0] Assertion `n > 0` failed.",
            _REPORTS,
            before=r"thread: \[\d+, ?\d+, ?\d+\],? ",
            then=r"`?(?P<assertion>.{1,200}?)`? failed",
            finding="The condition that did not hold is `{assertion}`.",
            fixes=(_LOCATE,),
            breaks_context=True,
        ),
        Sign(
            "Device-side assertion `",
            "mine.hip:31: step: Device-side assertion `n > 0' failed.",
            "HIP, its assert handler",
            then=r"(?P<assertion>.{1,200}?)' failed",
            finding="The condition that did not hold is `{assertion}`.",
            breaks_context=True,
        ),
        *by_number(_error, 710),
        Sign(
            "Assertion `",
            "Error: kernels/gpu/loss_kernel.cu:57 Assertion `label < depth` failed. The"
            " label is too large",
            "PaddlePaddle, public bug reports",
            before=r"Error: \S+\.cu(?:\.h)?:\d+ ",
            then=r"(?P<assertion>[^`]{1,200})` failed",
            finding="The condition that did not hold is `{assertion}`.",
            breaks_context=True,
        ),
    ),
    near_misses=(
        "If you get CUDA error 710, run it on the CPU.",
        "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.",
        "Device-side assertion tracking was not enabled by user.",
        "RuntimeError: Assertion `cur_target >= 0 && cur_target < n_classes' failed.",
        "A wrong label is the usual cause of the `device-side assert triggered` error.",
        "IndexError: Target 12 is out of bounds.",
    ),
    resolve=_resolve,
)
