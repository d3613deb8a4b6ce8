"""disk-full: a write found no space or quota left."""

from collections.abc import Iterator
from dataclasses import replace

from accel_magic.diagnose import disks
from accel_magic.diagnose.findings import Finding, Fix, FixKind, has
from accel_magic.diagnose.rule import Match, Rank, Rule, Sign
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.disks import Survey
from accel_magic.model.units import format_bytes

_ELSEWHERE = "write to a disk that has room; `%accel status` shows the free space of those in use"
_CHECKPOINTS = (
    "if checkpoints fill it, keep fewer: save each under the same name, or give a Trainer"
    " `save_total_limit=2`"
)
_CACHE = "if downloads fill it, set `HF_HOME` to a folder on a larger disk, before any import"
_MORE_QUOTA = "move files to storage that has another quota, or ask its administrator for more"
_UNUSABLE = "If a half-written file is left, it is unusable: write it again."
_ROLLED_BACK = "SQLite undoes the statement that failed, so the database stays usable."
_LIKELY = "a file could not be written to its end, likely because the disk or a quota is full"
_TOO_LARGE = "the disk has too little room for what was to be written"
_QUOTA = Sign(
    "",
    "",
    "",
    cause="quota",
    title="your quota on this disk is used up",
    finding="A quota limits your own bytes or files, however much room the disk has.",
    fixes=(_MORE_QUOTA, _CHECKPOINTS, _CACHE),
)
# Shared memory, semaphores, inotify's watches and cameras all borrow this error.
_NO_DISK = (
    r"(?i:\bshm|shared.memory|</torch_|inotify|watch limit|file watchers"
    r"|sem(?:lock|get|_open|aphore)|synchronize\.py|NCCL WARN|VIDIOC|cgroup)"
)
_SHARED_MEMORY = ("multiprocessing/synchronize.py", "multiprocessing/shared_memory.py")
_OTHER_REASON = r"Errno (?!28|122|69)\d|Permission denied|File too large|Input/output error"
_STREAM = "PyTorch 2.13, caffe2/serialize/inline_container.cc"


def _applies(match: Match, evidence: Evidence) -> bool:
    return not any(file.endswith(_SHARED_MEMORY) for file in evidence.failure.files[-1:])


def _resolve(match: Match, evidence: Evidence) -> Finding:
    finding, survey = match.finding, evidence.disks
    if survey and survey.disk and survey.disk.free_bytes is not None:
        return _on_its_disk(finding, survey, evidence.checkpoint_limit)
    found = [*finding.findings, *(_without_a_disk(survey) if survey else ())]
    title = finding.title
    if survey and not survey.disk and finding.cause is None:
        title = "a write failed for want of room, on a disk that is not known to be full now"
        title = title if match.certain else "a file could not be written to its end"
    return replace(finding, title=title, findings=(*found, *_what_is_left(finding, None)))


def _without_a_disk(survey: Survey) -> Iterator[str]:
    yield from disks.findings(survey)
    known = [disk for disk in survey.disks if disk.free_bytes is not None]
    if known and not survey.disk:
        rooms = ", ".join(f"`{d.path}` has {format_bytes(d.free_bytes)} free" for d in known)
        yield f"Now {rooms}. It may have been another disk, a quota, or a file larger than that."


def _on_its_disk(finding: Finding, survey: Survey, limit: int | None) -> Finding:
    disk, cause, title = survey.disk, finding.cause, finding.title
    assert disk and disk.free_bytes is not None
    found = [*finding.findings, *disks.findings(survey)]
    series = survey.written[0].series if survey.written else ()
    needed = finding.size("requested") or max((size for _, size in series), default=0)
    fixes = [*disks.fixes(survey, limit, needed)]
    # Some libraries write under another name and then remove that, which spares the old file.
    cut_short = survey.cut_short if disk.is_full or cause == "quota" or finding.facts else None
    if cause == "quota":  # the disk's free space is then of no use
        *own, _ = disks.fixes(survey._replace(disk=disk._replace(free_bytes=0)), limit, needed)
        fixes = [*own[:2], _MORE_QUOTA]
    elif disk.has_no_space:
        title = f"the disk at `{disk.path}` is full"
    elif disk.has_no_inodes:
        title, cause = f"the disk at `{disk.path}` can take no more files", "inodes"
    elif needed > disk.free_bytes:
        title = f"the disk at `{disk.path}` has too little room for another {format_bytes(needed)}"
    else:
        title = f"a write failed, though `{disk.path}` has {format_bytes(disk.free_bytes)} free now"
        found.append(
            "Either the file needed more than that and its room has been given back, or the limit"
            " is a quota or another disk."
        )
        found += [f"`{other.path}` is full." for other in survey.disks if other.is_full]
    return replace(
        finding,
        title=title,
        cause=cause,
        facts=finding.facts | disks.facts(disk),
        findings=(*found, *_what_is_left(finding, cut_short)),
        fixes=(*(f for f in finding.fixes if has([f], FixKind.SMALLER_REQUEST)), *fixes),
    )


def _what_is_left(finding: Finding, path: str | None) -> Iterator[str]:
    if finding.cause == "database":
        yield _ROLLED_BACK
    elif path:
        yield f"`{path}` is half-written and unusable: write it again."
    elif finding.cause != "too-large":
        yield _UNUSABLE


RULE = Rule(
    page=Finding(
        code=disks.CODE,
        title="a disk has no space left",
        findings=(
            "Checkpoints, downloaded models and unpacked data fill a disk. A disk can also run out"
            " of inodes, of which each file takes one, and a quota can end before the disk does.",
            "On Kaggle, /kaggle/working holds about 20 GB. Other folders have more room, and are"
            " not kept.",
            "A file that was being written at that moment is cut short and unusable.",
        ),
        fixes=(_ELSEWHERE, _CHECKPOINTS, _CACHE),
    ),
    signs=(
        Sign(
            "No space left on device",
            # As a program prints it, and not as a sentence quotes it.
            before=r"(?:[\]:;,=] ['\"]?|\(|failed with |[Ee]rror \d* ?)",
            unless=_NO_DISK,
            example="OSError: [Errno 28] No space left on device: '/kaggle/working/model.pt'",
            source="C's ENOSPC, as in CPython 3.11, Objects/exceptions.c; Arrow, safetensors,"
            " h5py, TensorFlow and pip pass it on",
        ),
        Sign(
            "no space left on device",
            before=r"\S: |ENOSPC: ",
            unless=_NO_DISK,
            example="write /data/shard-3.tar: no space left on device",
            source="Go 1.22, syscall/zerrors_linux_amd64.go",
        ),
        Sign(
            "not enough space on the disk",
            before=r"[\]:;] There is ",
            example="OSError: [WinError 112] There is not enough space on the disk",
            source="Windows' ERROR_DISK_FULL, as in CPython 3.11, Python/errors.c",
        ),
        Sign(
            "[WinError 112]",  # its words are in the system's language
            example="OSError: [WinError 112] Espace insuffisant sur le disque",
            source="CPython 3.11, Objects/exceptions.c",
        ),
        _QUOTA._replace(
            anchor="quota exceeded",
            before=r"(?:[\]:;,=] ['\"]?|\(|failed with )[Dd]is[kc] ",
            unless=_NO_DISK,
            example="OSError: [Errno 122] Disk quota exceeded",
            source="C's EDQUOT, as in CPython 3.11, Objects/exceptions.c",
        ),
        _QUOTA._replace(
            anchor="[Errno 122] Quota exceeded",
            example="OSError: [Errno 122] Quota exceeded",
            source="musl 1.2, src/errno/__strerror.h",
        ),
        Sign(
            "unexpected pos ",
            before=r"inline_container\.cc:\d+\] \. ",
            then=r"\d+ vs \d+",
            unless=_OTHER_REASON,
            rank=Rank.WEAK,
            certain=False,
            title=_LIKELY,
            example="RuntimeError: [enforce fail at inline_container.cc:672] . unexpected pos 576"
            " vs 534",
            source=_STREAM,
        ),
        Sign(
            "PytorchStreamWriter failed writing",
            then=r".{0,200}: file write failed",
            unless=_OTHER_REASON,
            rank=Rank.WEAK,
            certain=False,
            title=_LIKELY,
            example="RuntimeError: PytorchStreamWriter failed writing file data/3: file write"
            " failed",
            source=_STREAM,
        ),
        Sign(
            "basic_ios::clear: iostream error",
            before=r"RuntimeError: ",
            rank=Rank.SYMPTOM,
            certain=False,
            title=_LIKELY,
            example="RuntimeError: basic_ios::clear: iostream error",
            source=_STREAM,
        ),
        Sign(
            "Not enough free space to write",
            then=r" (?P<requested_bytes>\d+) bytes",
            title=_TOO_LARGE,
            finding="NumPy needed {requested_bytes}.",
            example="OSError: Not enough free space to write 16777216 bytes after offset 128",
            source="NumPy 2.4, _core/src/multiarray/convert.c",
        ),
        Sign(
            " requested and ",
            before=r"OSError: \d+",
            then=r"\d+ written",
            rank=Rank.WEAK,
            certain=False,
            title=_LIKELY,
            example="OSError: 2097152 requested and 1048560 written",
            source="NumPy 2.4, _core/src/multiarray/convert.c",
        ),
        Sign(
            "Not enough disk space. Needed:",
            then=r"(?: (?P<requested_bytes>[\d.]+ [KMGT]iB))?",
            cause="too-large",
            title=_TOO_LARGE,
            finding="The data set needs {requested_bytes}.",
            fixes=(
                Fix(
                    FixKind.SMALLER_REQUEST,
                    "pass `streaming=True` to `load_dataset`, which then stores nothing",
                ),
                "pass `load_dataset` a `cache_dir` on a disk that has room",
            ),
            example="OSError: Not enough disk space. Needed: 41.20 GiB (download: 12.00 GiB,"
            " generated: 29.20 GiB)",
            source="datasets 5.2, builder.py",
        ),
        Sign(
            "Not enough free disk space to download the file",
            then=r"(?:\. The expected file size is: (?P<_size>[\d.]+) MB)?",
            derive=lambda groups: {"requested_bytes": round(float(groups["_size"]) * 1e6)},
            rank=Rank.WARNING,
            cause="too-large",
            title=_TOO_LARGE,
            finding="The download needs {requested_bytes}.",
            fixes=(_CACHE, _ELSEWHERE),
            example="UserWarning: Not enough free disk space to download the file. The expected"
            " file size is: 4976.70 MB. The target location /root/.cache/huggingface/hub only has"
            " 812.40 MB free disk space.",
            source="huggingface_hub 2.8, file_download.py",
            foresees="error",
        ),
        Sign(
            "database or disk is full",
            before=r"(?:Error|\)|:) ?\(?['\"]?",
            unless=r"History will not be written|history saving thread",  # IPython's own
            cause="database",
            title="SQLite found no room, on the database's disk or for its temporary files",
            fixes=(_ELSEWHERE,),
            example="sqlite3.OperationalError: database or disk is full",
            source="SQLite 3, src/main.c",
        ),
    ),
    near_misses=(
        "OSError: [Errno 28] inotify watch limit reached",
        "inotify_add_watch(/data) failed: No space left on device",
        "Error: ENOSPC: System limit for number of file watchers reached",
        "VIDIOC_STREAMON: No space left on device",
        'If you see "No space left on device", clear the cache first.',
        "google.api_core.exceptions.ResourceExhausted: 429 Quota exceeded for requests a minute",
        "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central"
        " directory",
        "OSError: [Errno 27] File too large\nRuntimeError: [enforce fail at"
        " inline_container.cc:672] . unexpected pos 576 vs 534",
        "The history saving thread hit an unexpected error (OperationalError('database or disk is"
        " full')).History will not be written to the database.",
    ),
    resolve=_resolve,
    applies=_applies,
)
