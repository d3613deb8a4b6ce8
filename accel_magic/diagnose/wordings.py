"""What the rules share: the ways in which any library, shell or launcher words an error."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from accel_magic.diagnose.findings import Advice
from accel_magic.diagnose.rule import Rank, Sign, Vendor

# Prose puts an article before the error's name, and a program does not.
NOT_PROSE = r"""(?<!\b[Tt]he )(?<!\b[Tt]he [`"'])(?<!\b[Aa] )(?<!\b[Aa] [`"'])(?<!\babout )"""
# As an `unless`: advice that quotes the error.
IF_YOU_GET = r"\b(?i:if|when) you (?:get|see|hit|encounter|run into)\b[^.]{0,30}(?:[`\"']|[Ee]rror)"
# Patterns see a text's lines joined. A capital where no name would stand likely began a new one.
_NOT_AFTER = "".join(
    rf"(?<!\b(?i:{words}))"
    for words in ("a", "an|of|in|on|by|or|to|at", "the|for|and|but|use", "this|your|with", "using")
)
SAME_LINE = rf"(?!(?= [A-Z][a-z]+[ :](?![A-Z][a-z]))(?<!,){_NOT_AFTER})"
# Not a mistake in Python itself, nor a measure such as "Test Error: 0.12".
_OF_A_LIBRARY = r"(?<!Name)(?<!Key)(?<!Syntax)(?<!Division)(?<!UnboundLocal)"
_NOT_A_MEASURE = r"(?!\d+\.\d+%? )"
# For wordings that are common in prose: within the first sentence of an exception's message, and
# not just inside a quotation.
RAISED = (
    rf"(?:{_OF_A_LIBRARY}(?<!Import)(?<!Attribute)(?<!NotFound)Error|Exception|what\(\)): "
    rf"{_NOT_A_MEASURE}(?![^\"]{{0,140}}(?<!\S)\"[^\"]*\Z|[^']{{0,140}}(?<!\S)'[^']*\Z)"
    rf"(?:(?!\. |# | (?:The|Note) |(?i:warn)){SAME_LINE}.){{0,140}}"
)
# CUDA's own messages reach us through every library. As a `before`, this notes which, if it can.
PRINTED_BY = (
    r"(?:(?:(?P<_torch>RuntimeError: CUDA error|AcceleratorError|THC|torch[/\\]cuda)"
    r"|(?P<_jax>jaxlib|JaxRuntimeError)|(?P<_tensorflow>(?<!org_)tensorflow[./]|implicit init)"
    r"|(?P<framework>cupy|numba|catboost|xgboost|onnxruntime|bitsandbytes)).{0,200})?"
)
# Packages that add operations to PyTorch, and have builds with no code for a GPU.
EXTENSIONS = r"(?:torchvision|torchaudio|xformers|fbgemm|pyg)"
# PyTorch's warning and TensorFlow's log line, after which both use the CPU.
CARRIES_ON = r"CUDA initialization: |failed call to cuInit"
# TensorFlow's two lines on the driver's version, which come before its verdict on them.
DRIVER_HALVES_DIFFER = (
    r"libcuda reported version is: (?P<loaded_version>\d+\.\d+\.\d+) .{0,900}?"
    r"kernel reported version is: (?!(?P=loaded_version))(?P<expected_version>\d+\.\d+\.\d+)"
)
# The start of a message, short of a new sentence, a quoted name, or a condition such as "if".
LEAD = (
    r"(?:b['\"]|(?!['\"]))"
    r"(?:(?!\. |: |\b(?i:if|when|unless|whether|sure|ensure|test\w*|no longer)\b"
    rf"|(?:not|n't) (?:need|require)){SAME_LINE}.){{0,90}}?"
)
_GOES_ON = (
    r"(?!.{0,130}(?i:\b(?:using|will use|(?:fall(?:ing|s)? ?back|defaulting|switching) to"
    r"|(?:running|training|continuing|will run) (?:on|in|with)) (?:the )?cpu))"
)
# Around a number: advice about the error, or a measure of how far two results differ.
_NOT_ABOUT = (
    r"(?<!\bget )(?<!\bsee )(?<!\b[Ff]ix )(?<!\b[Ff]ixed )(?<!\b[Mm]ax )(?<!\b[Mm]ean )(?<!\bvs )"
)
_NOT_A_MENTION = (
    r"\b(?![.,/]\d|[%?]| (?:is|means|indicates|usually|typically|often|(?:out )?of \d+)\b)"
)
# Ollama tries every library that it finds, and one that works is enough.
_NONE_WORKED = r"\A(?!.*inference compute.{1,100}library=(?i:cuda|rocm|metal|vulkan))"
_BY_NUMBER = (
    ("nitialization failure with error", "Cuda i", "", "TensorRT"),
    ("CUDA error", "", NOT_PROSE + _NOT_ABOUT, "CatBoost and llama.cpp"),
    ("cudaGetDeviceCount returned", "", "", "CUDA samples' deviceQuery"),
    ("library init failure:", "cuda driver ", r"(?:cuda driver|cudart) ", "Ollama"),
)

# What a shell puts before a signal's name: a script's line (in any language), or a job.
JOB = (
    r"(?:[^:\uff1a]*[:\uff1a].*(?:\d ?|\u884c)[:\uff1a] *\d+ +"
    r"|\[\d+\](?:[+-] +| {2,}| +\d+ +)(?:\d+ +)?)"
)
TASK = r".*srun: error: .*tasks? [\d,-]+: "
SHELL = rf"(?:{JOB}|{TASK}|.*[\d\]])?"  # or else nothing, or a progress bar
ZSH = r"(?:zsh:|\[\d+\] +(?:[+-] +)?\d+) +"
# That a core was dumped, or the command: neither a sentence nor a row of figures.
_NOTE = r"(?: *[(\uff08][^)\uff09]{5,40}[)\uff09](?: ?[!-~].*)?| {2,}(?![\d ]).*)?"
_ENDED = (
    r"(?:(?:erminated|illed|xited|\bdied|nterrupted|ailed|rashed) (?:with|by|on|due to)"
    r"|[Rr]eceived|[Cc]aught(?: target)?|[Ff]atal|terminated:|unexpectedly:) s|(?:[\])] |Caught )S"
)
_NOT_A_LABEL = r"(?<![\])] Signal )(?<![\])] Signal: )"  # as in "[INFO] Signal 4 loaded"
_STATUS = (
    r"(?:(?<!\bon )(?<!_on_)[Ee]xit[ _]?|Exception |[Ee]xited with |(?:with |\()return ?"
    r"|was sent |non-zero )"
)
_NOT_A_ROW = r"(?!(?<=_code) -?\d)"  # of a table with a column `exit_code`
_SUPPOSING = r"\b(?:[Ii]f|[Ww]hen) (?:an?|the|your|it) (?:\w+ ){1,6}(?:signal|code|status)"
_VENDORS: dict[str, Vendor] = {
    "mps": "apple",
    "xpu": "intel",
    "hip": "amd",
    "rocm": "amd",
    "xla": "google",
    "mtia": "other",
}


def vendor_named(groups: Mapping[str, str]) -> Vendor | None:
    """A sign's `vendor`, where its group `_kind` is a kind of device such as "MPS"."""
    return _VENDORS.get(groups.get("_kind", "").lower())


def said_by(framework: str) -> Callable[[Mapping[str, str]], dict[str, object]]:
    """A sign's `derive`, for a message that only one framework prints."""
    return lambda _: {"framework": framework}


def printed_by(groups: Mapping[str, str]) -> dict[str, object]:
    names = [name for name in ("torch", "jax", "tensorflow") if f"_{name}" in groups]
    return {"framework": names[0]} if names else {}


def cuda_version(number: str) -> str:
    """12020 is 12.2."""
    major, rest = divmod(int(number), 1000)
    return f"{major}.{rest // 10}"


def raised(
    pattern: str, message: str, *, title: str = "", fixes: tuple[Advice, ...] = (), unless: str = ""
) -> Iterator[Sign]:
    """A complaint that projects each word in their own way, so it counts only as an error's text.

    The signs are weak, so that a library's own reason comes first.
    """
    for start, anchor in (("Runtime", "Error: "), ("", "Exception: "), ("", "ERROR: ")):
        yield Sign(
            anchor,
            f"{start}{anchor}{message}",
            "many projects, public bug reports",
            before=_OF_A_LIBRARY,
            then=rf"{_NOT_A_MEASURE}(?=(?:{pattern})){_GOES_ON}",
            unless=unless,
            rank=Rank.WEAK,
            title=title,
            fixes=fixes,
        )


def numbered(*numbers: int, title: str = "", fixes: tuple[Advice, ...] = ()) -> Iterator[Sign]:
    """One of CUDA's errors, where a library gives only its number."""
    for anchor, start, before, library in _BY_NUMBER:
        yield Sign(
            anchor,
            f"{start}{anchor} {numbers[0]}",
            f"{library}, public bug reports",
            before=before,
            then=rf"[:=(# ]{{1,3}}(?:{'|'.join(map(str, numbers))})(?!:\d){_NOT_A_MENTION}",
            near=_NONE_WORKED if library == "Ollama" else "",
            rank=Rank.WEAK,
            title=title,
            fixes=fixes,
        )


def by_number(kind: partial[Sign], *numbers: int) -> tuple[Sign, ...]:
    """CUDA's errors, from libraries that give the number and no name."""
    number = rf" ?(?:\(|: |code:? )?(?:{'|'.join(map(str, numbers))}){_NOT_A_MENTION}"
    others = (
        kind(
            anchor,
            example.format(numbers[0]),
            f"{library}, public bug reports",
            then=number,
            before=before,
        )
        for anchor, example, library, before in (
            (
                "CUDA error",
                "Myelin (CUDA error {} launching a kernel.)",
                "TensorRT",
                NOT_PROSE + _NOT_ABOUT,
            ),
            ("Cuda error", "OSError: (External) Cuda error({})", "PaddlePaddle", NOT_PROSE),
            ("failed with error", "cuda execution failed with error {}", "spconv", "cuda \\w+ "),
        )
    )
    return (*others, unnamed_by_numba(kind, *numbers))


def unnamed_by_numba(kind: partial[Sign], *numbers: int) -> Sign:
    """Numba has no name for some of CUDA's errors, and puts the number before or after."""
    number = rf"(?:{'|'.join(map(str, numbers))})"
    return kind(
        "results in UNKNOWN_CUDA_ERROR",
        f"CudaAPIError: [{numbers[0]}] Call to cuCtxSynchronize results in UNKNOWN_CUDA_ERROR",
        source="Numba, public bug reports",
        near=rf"\[{number}\] Call to \w+ results in UNKNOWN|UNKNOWN_CUDA_ERROR \({number}\)",
    )


def reported(like: Sign, *, names: str, numbers: str, statuses: str) -> Iterator[Sign]:
    """Signs for a launcher's report of a signal or of an exit status.

    They are copies of `like`, whose example is a status. Each argument is an alternation that
    starts with plain text.
    """
    like = like._replace(unless="|".join(filter(None, [like.unless, _SUPPOSING])))
    name, number = names.split("|")[0], numbers.split("|")[0]
    yield like._replace(
        anchor="ignal",
        example=f"ProcessExitedException: process 0 terminated with signal {name}",
        source="PyTorch, Go, gdb, fish, Open MPI and others; public bug reports",
        before=_ENDED,
        then=rf":? (?:(?:\d+[:,]? ?\(?)?(?:{names})"
        rf"|{_NOT_A_LABEL}(?:Some\()?(?:{numbers}){_NOT_A_MENTION})",
    )
    yield like._replace(
        anchor="SIG",
        example=f"Command 'python train.py' died with <Signals.{name}: {number}>.",
        source="Python's subprocess, joblib, torchrun and Gunicorn; public bug reports",
        before=r"died with <Signals\.|workers are \{[^}]{0,200}|[Ss]ignal \d+(?:: ?| \()|was sent ",
        then=rf"(?<=SIG)(?:{names.replace('SIG', '')})",
    )
    for word in ("code", "Code", "status"):
        yield like._replace(
            anchor=word,
            example=f"Process finished with exit {word} {like.example}",
            source="PyCharm, Docker, Kubernetes, torchrun, DeepSpeed and others; public reports",
            before=_STATUS,
            then=rf"{_NOT_A_ROW}(?: of)? ?[:=]? ?(?:-?\d+ \((?=0x))?"
            rf"(?:{statuses}){_NOT_A_MENTION}",
        )


def translated(like: Sign, *names: str) -> Iterator[Sign]:
    """Signs for a shell's line in other languages."""
    for name in names:
        yield like._replace(
            anchor=name,
            example=name,
            source="the C library's translations",
            line=f"{SHELL}{name}{_NOTE}",
        )
