"""Crashes in native code, as shells, runtimes and launchers report them."""

from accel_magic.diagnose.needs import LINUX, needing
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.process_died.advice import (
    ABORT,
    CRASH,
    DOCTOR,
    FIND_THE_LINE,
    died,
)
from accel_magic.diagnose.wordings import SHELL, ZSH, reported, translated

_TAIL = r"(?:: \d+)?(?: *\(core dumped\).*| {2,}.*)?"
_FATAL = r"(?:SIG(?:SEGV|ABRT|BUS|FPE)|Segmentation fault|Aborted|Floating point exception)"


SIGNS = (
    died(
        CRASH,
        "Segmentation fault",
        "Segmentation fault (core dumped)",
        "the shell",
        line=rf"{SHELL}Segmentation fault{_TAIL}",
    ),
    died(
        CRASH,
        "segmentation fault",
        "zsh: segmentation fault  python train.py",
        "zsh",
        line=rf"{ZSH}segmentation fault.*",
    ),
    died(
        ABORT,
        "Abort",
        "Aborted (core dumped)",
        "the shell",
        line=rf"{SHELL}Abort(?:ed| trap){_TAIL}",
    ),
    died(ABORT, "abort", "zsh: abort      python train.py", "zsh", line=rf"{ZSH}abort\b.*"),
    Sign(
        "Bus error",
        line=rf"{SHELL}Bus error{_TAIL}",
        rank=Rank.SYMPTOM,
        title="the process touched memory that was no longer there",
        finding="This often means that shared memory or a disk is full, or a mapped file was"
        " cut short.",
        fixes=(
            needing(
                "check for room with `df -h /dev/shm .`; in Docker, raise `--shm-size`",
                hosted="check for room with `!df -h /dev/shm .`",
                systems=LINUX,
                instead=dict.fromkeys(("windows", "macos"), "check that the disk has room"),
            ),
            FIND_THE_LINE,
        ),
        example="Bus error (core dumped)",
        source="the shell",
    ),
    died(
        CRASH,
        "(core dumped)",
        "Floating point exception (core dumped)",
        "the shell",
        before=r"(?<![Ii]nstruction) ",
        then=r"(?![,`'\"]? (?:is|means|errors?) )",
    ),
    died(
        CRASH,
        "Fatal Python error: ",
        "Fatal Python error: Segmentation fault",
        "CPython's faulthandler",
        then=rf"{_FATAL}|Bus error",
    ),
    died(
        CRASH,
        "Windows fatal exception: ",
        "Windows fatal exception: access violation",
        "CPython's faulthandler, public bug reports",
        then=r"access violation|stack overflow"
        r"|code 0x(?:c0000(?:005|374|409)|c06d007[ef]|80000003)",
    ),
    died(
        CRASH,
        "EXC_BAD_ACCESS (",
        "* thread #2, stop reason = EXC_BAD_ACCESS (code=2, address=0x40)",
        "LLDB and macOS, public bug reports",
        then=r"code=\d+, address=0x|SIGSEGV\)",
    ),
    died(
        CRASH,
        "(): ",
        "free(): invalid pointer",
        "the C library, libc.so",
        before=r"\b(?:free|malloc|realloc|munmap_chunk|mremap_chunk|malloc_consolidate)",
        then=r"invalid (?:pointer|size|next|old size|chunk size)|unaligned|memory corruption"
        r"|mismatching|too many chunks|\w+ double linked list",
    ),
    died(
        ABORT,
        " detected ***",
        "*** stack smashing detected ***: terminated",
        "the C library, libc.so",
        before=r"\*\*\* (?:stack smashing|buffer overflow)",
    ),
    died(
        ABORT,
        ": terminating ",
        "libc++abi: terminating due to uncaught exception of type std::runtime_error",
        "the C++ library on macOS, public bug reports",
        before=r"libc\+\+abi(?:\.dylib)?",
        then=r"(?:with|due to) uncaught",
    ),
    died(CRASH, "bus error", "zsh: bus error  python train.py", "zsh", line=rf"{ZSH}bus error.*"),
    died(
        CRASH,
        "double free ",
        "double free or corruption (!prev)",
        "the C library, libc.so",
        then=r"or corruption \(|detected in tcache",
    ),
    died(
        CRASH,
        "corrupted ",
        "malloc(): corrupted top size",
        "the C library, libc.so",
        then=r"top size|size vs\. prev_size|double-linked list|unsorted chunks",
    ),
    died(
        CRASH,
        " received at time=",
        "*** SIGSEGV received at time=1700000000 on cpu 1 ***",
        "Abseil, through Ray; public bug reports",
        before=_FATAL,
    ),
    died(
        ABORT,
        "terminate called ",
        "terminate called after throwing an instance of 'std::system_error'",
        "the C++ library, public bug reports",
        then="after throwing",
    ),
    died(
        ABORT,
        "LLVM ERROR: Cannot select",
        "LLVM ERROR: Cannot select: intrinsic %llvm.example",
        "LLVM, through Triton; public bug reports",
    ),
    died(
        ABORT,
        "Check failure stack trace",
        "*** Check failure stack trace: ***",
        "glog, public bug reports",
    ),
    *reported(
        died(CRASH, "", "139", ""),
        names=r"SIGSEGV|SIGABRT|SIGBUS|SIGFPE|SIGTRAP|[Ss]egmentation fault|[Aa]borted"
        r"|Floating point exception|bus error",
        numbers="11|6|7|8",
        # Aborts, bus errors, arithmetic faults and segfaults; then Windows' codes for the like.
        statuses=r"13[4569]|-(?:6|7|8|11)|-10737(?:41819|40791|41571|40940)"
        r"|32212(?:25477|26505|25725|26356)|0x[cC]0000(?:005|409|374|0[fF][dD])",
    ),
    died(
        CRASH,
        "is detected by the operating system",
        "FatalError: `Segmentation fault` is detected by the operating system.",
        "PaddlePaddle, public bug reports",
        before=r"(?:Segmentation fault|Process abort signal)`? ",
    ),
    died(
        CRASH,
        " received by PID ",
        "*** SIGABRT (@0x3e800001f40) received by PID 8000 (TID 8000) from PID 8000; stack trace:",
        "glog, through PaddlePaddle and libtpu; public bug reports",
        before=rf"\*\*\* {_FATAL}(?: \(@0x\w+\))?",
    ),
    died(
        CRASH,
        "*** caught segfault ***",
        " *** caught segfault ***\naddress 0x18, cause 'memory not mapped'",
        "R, public bug reports",
    ),
    *translated(
        died(CRASH, "", "", ""),
        "Speicherzugriffsfehler",
        "Erreur de segmentation",
        "Violación de segmento",
        "Errore di segmentazione",
        "Falha de segmentação",
        "Falta de segmentação",
        "Segmentatiefout",
        "Segmenteringsfel",
        "Naruszenie ochrony pamięci",
        "Parçalama ar\u0131zas\u0131",
        "Ошибка сегментирования",
        "段错误",
        "程式記憶體區段錯誤",
        "세그멘테이션 오류",
        "Bus-Zugriffsfehler",
        "Erreur du bus",
        "总线错误",
    ),
    # The word for "Aborted" is an everyday one, so only the note after it is sought.
    *(
        died(
            CRASH,
            note,
            f"({note})",
            "bash's translations",
            line=rf".*[(\uff08]{note}[)\uff09](?: ?[!-~].*| {{2,}}.*)?",
        )
        for note in (
            "Speicherabzug geschrieben",
            "`core' generado",
            "core dump creato",
            "imagem do núcleo gravada",
            "zrzut pamięci",
            "образ памяти сброшен на диск",
            "核心已转储",
            "核心已傾印",
            "コアダンプ",
            "코어 덤프됨",
        )
    ),
    died(
        CRASH,
        "]: segfault at ",
        "python3[4100]: segfault at 10 ip 00007f0010002000 sp 00007ffc00001000 error 4",
        "Linux's log, public bug reports",
        then=r"\w+ ip ",
    ),
    died(
        CRASH,
        " PC=0x",
        "SIGSEGV: segmentation violation\nPC=0x7f0010002000 m=3 sigcode=1",
        "Go, through Ollama; public bug reports",
        before=r"SIGSEGV: segmentation violation|SIGABRT: abort",
    ),
    Sign(
        "OSError: exception: access violation ",
        then=r"(?:reading|writing) 0x",
        rank=Rank.SYMPTOM,
        title="a native library crashed, and the message does not say why",
        finding="Windows turned the crash into an exception, but the library may be left broken.",
        fixes=(
            "restart the kernel, and import that library before others such as pandas",
            DOCTOR,
        ),
        example="OSError: exception: access violation reading 0x0000000000000010",
        source="ctypes on Windows, through LightGBM and llama.cpp; public bug reports",
    ),
)
