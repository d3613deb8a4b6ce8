"""unsupported-cpu: a package uses instructions that this processor lacks."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.needs import own_machine
from accel_magic.diagnose.rule import Rank, Rule, Sign
from accel_magic.diagnose.wordings import SHELL, reported, translated

_OTHER_BUILD = (
    "install a build made for this processor: conda-forge's, an older release, or one from source"
)
_EMULATED = own_machine(
    "on an Apple-silicon Mac, use an arm64 Python or Docker image; in a virtual machine, pass the"
    " host's CPU type through"
)
_FIND_IT = "find the package: `python -X faulthandler` shows the import or the line that crashed"


def _likely(
    anchor: str, example: str, source: str, *, before: str = "", then: str = "", line: str = ""
) -> Sign:
    return Sign(
        anchor,
        example,
        source,
        before=before,
        then=then,
        line=line,
        rank=Rank.WEAK,
        title="a package likely uses instructions that this processor lacks",
        finding="The processor met an instruction that it does not know, such as one from AVX or"
        " AVX2.",
        fixes=(_FIND_IT, _OTHER_BUILD, _EMULATED),
    )


def _polars(anchor: str, example: str) -> Sign:
    return Sign(
        anchor,
        example,
        "Polars, public bug reports",
        rank=Rank.WARNING,
        title="Polars needs instructions that this processor lacks, and will likely crash",
        fixes=(
            "install the build for older processors, as the warning names it (`polars-lts-cpu`)",
            _EMULATED,
        ),
    )


RULE = Rule(
    page=Finding(
        code="unsupported-cpu",
        title="a package was built for instructions that this processor lacks",
        findings=(
            "Ready-made packages use newer CPU instructions, such as AVX, for speed. On a processor"
            " without them the process is stopped at the first one, often during an import.",
            "Old and low-end processors lack them, and so do some virtual machines and x86 programs"
            " emulated on an Apple-silicon Mac. The GPU plays no part. On Linux,"
            " `grep -o 'avx[^ ]*' /proc/cpuinfo | sort -u` shows what is there.",
        ),
        fixes=(_OTHER_BUILD, _EMULATED),
    ),
    signs=(
        Sign(
            "instructions, but these aren't available",
            before=r"compiled to use (?P<_feature>\S+) ",
            rank=Rank.ROOT,
            title="the package needs {_feature} instructions, which this processor lacks",
            example="F cpu_feature_guard.cc:37] The TensorFlow library was compiled to use AVX2"
            " instructions, but these aren't available on your machine.",
            source="TensorFlow, libtensorflow_framework; dlib, its source",
        ),
        Sign(
            "jaxlib was built using",
            then=r" (?P<_feature>\S+) instructions",
            rank=Rank.ROOT,
            title="jaxlib needs {_feature} instructions, which this processor lacks",
            fixes=(_EMULATED, _OTHER_BUILD),
            example="RuntimeError: This version of jaxlib was built using AVX instructions, which"
            " your CPU and/or operating system do not support.",
            source="JAX, public bug reports",
        ),
        Sign(
            "NumPy was built with baseline optimizations",
            rank=Rank.ROOT,
            title="this NumPy needs instructions that the processor lacks",
            fixes=('install an older release: `%pip install "numpy<2.4"`', _EMULATED),
            example="RuntimeError: NumPy was built with baseline optimizations:\n(X86_V2) but your"
            " machine doesn't support:\n(X86_V2).",
            source="NumPy, its check of CPU features",
        ),
        Sign(
            "CPU does not support ",
            before=r"(?:ERROR|Error): ",
            then=r"(?P<_feature>AVX\w*)\b(?![,.] (?i:falling back|using))",
            title="the package needs {_feature} instructions, which this processor lacks",
            example="LLModel ERROR: CPU does not support AVX",
            source="GPT4All, public bug reports",
        ),
        Sign(
            "AVX is not support on your machine",
            title="this PaddlePaddle needs AVX instructions, which the processor lacks",
            fixes=("install PaddlePaddle's `noavx` build", _EMULATED),
            example="Error: AVX is not support on your machine, but you have installed paddlepaddle"
            " with avx core",
            source="PaddlePaddle, public bug reports",
        ),
        _polars("Missing required CPU features", "RuntimeWarning: Missing required CPU features."),
        _polars(
            "required CPU features were not detected",
            "The following required CPU features were not detected:\n    avx2, fma",
        ),
        Sign(
            "glibc error: CPU does not support",
            then=r" (?P<_feature>x86-64-v\d)",
            rank=Rank.ROOT,
            title="this system image needs {_feature} instructions, which the processor lacks",
            fixes=(_EMULATED, "use an image that is based on an older release of Linux"),
            example="Fatal glibc error: CPU does not support x86-64-v3",
            source="the C library, public bug reports",
        ),
        Sign(
            "This program was not built to run",
            before=r"Fatal Error: ",
            rank=Rank.ROOT,
            example="Fatal Error: This program was not built to run on the processor in your"
            " system.",
            source="Intel's compilers, public bug reports",
        ),
        _likely(
            "llegal instruction",
            "Illegal instruction: 4",
            "the shell",
            line=rf"{SHELL}[Ii]llegal instruction(?:: 4)?(?: *\( ?core dump.*| {{2,}}.*|\.)?",
        ),
        *translated(
            _likely("", "", ""),
            "Ungültiger Maschinenbefehl",
            "Instruction non permise",
            "Instrucción ilegal",
            "Istruzione non consentita",
            "Instrução ilegal",
            "Ongeldige instructie",
            "Otillåten instruktion",
            "Błędna instrukcja",
            "Yönerge kurald\u0131ş\u0131",
            "Недопустимая инструкция",
            "非法指令",
            "無效指令",
            "명령어가 잘못됨",
        ),
        _likely(
            "Illegal instruction",
            "Fatal Python error: Illegal instruction",
            "CPython's faulthandler, PyTorch and Open MPI",
            before=r"(?:Python error:|[Ss]ignal:|SIGILL,) |signal 4 \(",
        ),
        _likely(
            "nstruction (core dumped)",
            "import failed: Illegal instruction (core dumped)",
            "the shell",
            before=r"llegal [Ii]",
        ),
        _likely(
            "SIGILL: illegal instruction",
            "SIGILL: illegal instruction\nPC=0x7f0010002000 m=3 sigcode=2",
            "Go, through Ollama; public bug reports",
            then=r"(?= PC=| ?$)",
        ),
        _likely(
            "EXC_BAD_INSTRUCTION (SIGILL)",
            "Exception Type: EXC_BAD_INSTRUCTION (SIGILL)",
            "macOS, public crash reports",
            before="Exception Type: ",
        ),
        _likely(
            "illegal hardware instruction",
            "zsh: illegal hardware instruction  python train.py",
            "zsh",
            before=r"(?:zsh:|\d) ",
        ),
        *reported(
            _likely("", "132", ""),
            names="SIGILL|[Ii]llegal instruction",
            numbers="4",
            statuses=r"132|-1073741795|3221225501|0x[cC]000001[dD]|-4(?=\) local_rank| \(pid)",
        ),
        _likely(
            "Windows Error 0x",
            "OSError: [WinError -1073741795] Windows Error 0xc000001d",
            "Windows, public bug reports",
            then=r"(?i:c000001d)",
        ),
        _likely(
            "code",
            "Windows fatal exception: code 0xc000001d",
            "CPython's faulthandler and Cargo, public reports",
            before=r"fatal exception: |\(exit ",
            then=r":? 0x(?i:c000001d)",
        ),
        _likely(
            "ILLEGAL_INSTRUCTION_c000001d",
            "Value: ILLEGAL_INSTRUCTION_c000001d_python.exe!Unknown",
            "WinDbg, public bug reports",
        ),
        _likely(
            "Unhandled exception: illegal instruction",
            "Unhandled exception: illegal instruction in 32-bit code (0x10002000).",
            "Wine, public bug reports",
        ),
        _likely(
            "Illegal instruction` is detected",
            "FatalError: `Illegal instruction` is detected by the operating system.",
            "PaddlePaddle, public logs",
        ),
        _likely(
            "trap invalid opcode",
            "traps: python[4100] trap invalid opcode ip:7f0010002000 sp:7ffc00001000 error:0",
            "Linux's log, public bug reports",
            before=r"(?:python|llama)[\w.-]*\[\d+\] ",
        ),
    ),
    near_misses=(
        "[INFO] Signal 4 processed",
        "ERROR: CPU does not support AVX512, falling back to AVX2",
        "I cpu_feature_guard.cc:142] Your CPU supports instructions that this TensorFlow binary was"
        " not compiled to use: AVX2 FMA",
        "W cpu_feature_guard.cc:45] The TensorFlow library wasn't compiled to use SSE4.1"
        " instructions, but these are available on your machine and could speed up CPU"
        " computations.",
        "ValueError: Illegal instruction in the prompt template",
        "[<Signals.SIGINT: 2>, <Signals.SIGILL: 4>]",
    ),
)
