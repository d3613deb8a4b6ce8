"""duplicate-openmp: two copies of the OpenMP runtime met in one process."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.needs import sets
from accel_magic.diagnose.rule import Rank, Rule, Sign

_ONE_SOURCE = (
    "make a new environment, and install NumPy, your framework and the rest from one source: all"
    " from pip, or all from conda-forge"
)

RULE = Rule(
    page=Finding(
        code="duplicate-openmp",
        title="two packages each brought their own copy of OpenMP",
        findings=(
            "OpenMP is the library that spreads numerical work over the CPU's cores. NumPy with"
            " MKL, PyTorch, LightGBM and others may each ship one, and a process can safely hold"
            " only one.",
            "The second copy stops the process as soon as it starts, so a notebook shows just a"
            " dead kernel. Mixing conda's packages with pip's is the usual cause.",
        ),
        fixes=(
            _ONE_SOURCE,
            sets(
                'as a stopgap, set `os.environ["KMP_DUPLICATE_LIB_OK"] = "TRUE"` before any import;'
                " it can crash or give wrong results",
                "KMP_DUPLICATE_LIB_OK",
                "TRUE",
            ),
        ),
    ),
    signs=(
        Sign(
            "already initialized",
            before=r"Initializing (?P<_second>lib\S*omp\S*), but found (?P<_first>\S+) ",
            rank=Rank.ROOT,
            finding="`{_first}` was already running when another package loaded `{_second}`.",
            example="OMP: Error #15: Initializing libomp.dll, but found libiomp5md.dll already"
            " initialized.",
            source="Intel's and LLVM's OpenMP, public bug reports",
        ),
        Sign(
            "OMP: Error #15",
            then=r"(?!\d)",
            example="OMP: Error #15: Initializing libomp.dylib",
            source="Intel's and LLVM's OpenMP, public bug reports",
        ),
        Sign(
            "multiple copies of the OpenMP runtime",
            example="OMP: Hint This means that multiple copies of the OpenMP runtime have been"
            " linked into the program.",
            source="Intel's and LLVM's OpenMP, public bug reports",
        ),
        Sign(
            "is incompatible with libgomp",
            title="MKL is set to use Intel's OpenMP, but GNU's is already loaded",
            fixes=(
                sets(
                    'set `os.environ["MKL_THREADING_LAYER"] = "GNU"` before any import',
                    "MKL_THREADING_LAYER",
                    "GNU",
                ),
                "import numpy before torch",
                _ONE_SOURCE,
            ),
            example="Error: mkl-service + Intel(R) MKL: MKL_THREADING_LAYER=INTEL is incompatible"
            " with libgomp.so.1 library.",
            source="mkl-service, public bug reports",
        ),
        Sign(
            "Found Intel OpenMP",
            then=r" \('libiomp'\) and LLVM",
            rank=Rank.WARNING,
            finding="Intel's and LLVM's are both loaded, which can cause random crashes or hangs.",
            fixes=(_ONE_SOURCE,),
            example="RuntimeWarning: Found Intel OpenMP ('libiomp') and LLVM OpenMP ('libomp')"
            " loaded at the same time.",
            source="threadpoolctl, its source",
            foresees="error",
        ),
    ),
    near_misses=(
        "OMP: Info #276: omp_set_nested routine deprecated, please use omp_set_max_active_levels"
        " instead.",
        "ValueError: the logger is already initialized",
    ),
)
