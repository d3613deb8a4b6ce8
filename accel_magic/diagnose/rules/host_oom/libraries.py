"""Requests for RAM that were refused, as other libraries say it."""

from accel_magic.diagnose.needs import sets
from accel_magic.diagnose.parsers import ANY_SIZE
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.host_oom.advice import NO_ROOM, ON_THE_CPU, RELEASE, REQUESTED

_SMALLER_MODEL = (
    "use a shorter context (`n_ctx`, or `num_ctx` in Ollama)",
    "choose a smaller model, or a more strongly quantized one",
)

SIGNS = (
    Sign(
        "Failed to allocate memory for requested buffer",
        then=r" of size (?P<requested_bytes>\d+)",
        before=r"_nchwc.{0,200}",  # a layout that only the CPU provider uses
        title=NO_ROOM,
        fixes=ON_THE_CPU,
        example="Name:'12_nchwc' Status Message: Failed to allocate memory for requested buffer of"
        " size 805306368",
        source="ONNX Runtime, public bug reports",
    ),
    Sign(
        "Failed to allocate",
        before=r"\(-4(?:: ?Insufficient memory)?\) |OpenCV Error: Insufficient memory \(",
        then=rf"(?: {REQUESTED})?",
        title=NO_ROOM,
        fixes=(
            "keep fewer images in RAM: resize each as you read it, or load one batch at a time",
            RELEASE,
        ),
        example="cv2.error: alloc.cpp:73: error: (-4:Insufficient memory) Failed to allocate"
        " 36000000 bytes",
        source="OpenCV, public bug reports",
    ),
    Sign(
        "C error: out of memory",
        before=r" ",
        title="pandas ran out of RAM while reading the file",
        fixes=(
            "read only the columns that you need (`usecols`), with narrow types (`dtype`)",
            "read the file in pieces with `chunksize`",
            RELEASE,
        ),
        example="pandas.errors.ParserError: Error tokenizing data. C error: out of memory",
        source="pandas, public bug reports",
    ),
    Sign(
        "memory allocation of ",
        then=r"(?P<requested_bytes>\d+) bytes failed",
        title=NO_ROOM,
        example="memory allocation of 8589934592 bytes failed",
        source="Rust, in which Polars and tokenizers are written; public bug reports",
    ),
    Sign(
        "requires more system memory",
        then=rf" \({REQUESTED}\)(?! than (?!is\b))"
        rf"(?: than is available \((?P<free_bytes>{ANY_SIZE}))?",
        title="the model needs {requested_bytes} of RAM, which is more than is free",
        fixes=(
            "choose a smaller model, or a more strongly quantized one",
            "close other notebooks and programs",
        ),
        example="model requires more system memory (11.2 GiB) than is available (6.5 GiB)",
        source="Ollama, public bug reports",
    ),
    Sign(
        "Error: Out of Host Memory",
        title="OpenCL could not get the RAM that it asked for",
        example="LightGBMError: Out of Host Memory",
        source="LightGBM, public bug reports",
    ),
    Sign(
        "OpenBLAS",
        then=r": malloc failed| error: [Mm]emory allocation still failed",
        title="NumPy's linear algebra library could not get RAM for its threads",
        fixes=(
            sets(
                'set `os.environ["OPENBLAS_NUM_THREADS"] = "1"` before any import',
                "OPENBLAS_NUM_THREADS",
                "1",
            ),
            RELEASE,
        ),
        example="OpenBLAS error: Memory allocation still failed after 10 retries, giving up.",
        source="OpenBLAS, its source and public bug reports",
    ),
    Sign(
        "to allocate CPU buffer",
        before=r"(?:failed|unable) ",
        then=r"(?: of size (?P<requested_bytes>\d+))?",
        near=r"ggml|alloc_tensor_range|loading model|CPU buffer of size \d",
        title="the model and its cache do not fit in the computer's free RAM",
        finding="llama.cpp asked for {requested_bytes}.",
        fixes=_SMALLER_MODEL,
        example="alloc_tensor_range: failed to allocate CPU buffer of size 12884901888",
        source="llama.cpp, public logs",
    ),
    Sign(
        "insufficient memory (attempted to allocate ",
        before=r"ggml_\w+: ",
        then=REQUESTED,
        title=NO_ROOM,
        fixes=_SMALLER_MODEL,
        example="ggml_aligned_malloc: insufficient memory (attempted to allocate 40960.00 MB)",
        source="llama.cpp, public bug reports",
    ),
    Sign(
        "cpu_buffer_type_alloc_buffer: failed to allocate",
        then=r"(?: buffer of size (?P<requested_bytes>\d+))?",
        title=NO_ROOM,
        fixes=_SMALLER_MODEL,
        example="ggml_backend_cpu_buffer_type_alloc_buffer: failed to allocate buffer of size"
        " 42949672960",
        source="llama.cpp, public bug reports",
    ),
    Sign(
        "bad_malloc: Failed to allocate ",
        then=REQUESTED,
        title=NO_ROOM,
        fixes=("use `xgboost.QuantileDMatrix`, or train on a sample of the rows", RELEASE),
        example="XGBoostError: bad_malloc: Failed to allocate 17179869184 bytes.",
        source="XGBoost, its source",
    ),
    Sign(
        "Failed to allocate ",
        then=r"CPU Memory|host memory",
        before=r": ",
        rank=Rank.WEAK,
        title="the framework could not get the RAM that it asked for",
        fixes=ON_THE_CPU,
        example="MXNetError: Failed to allocate CPU Memory",
        source="MXNet, public bug reports; TensorFlow, libtensorflow_framework",
    ),
    Sign(
        "Out of Memory Error: ",
        then=r"(?:failed to|could not) (?:allocate|pin) (?:data|block)"
        rf"(?: of size {REQUESTED})?",
        title="DuckDB reached its limit on RAM",
        fixes=(
            "use fewer threads (`SET threads`), or raise `memory_limit` if there is room",
            RELEASE,
        ),
        example="Out of Memory Error: failed to allocate data of size 256.0 MiB (7.9"
        " GiB/8.0 GiB used)",
        source="DuckDB, public logs",
    ),
    Sign(
        "cannot allocate vector of size ",
        then=r"(?P<requested_bytes>\d+(?:\.\d+)? [KMG])[Bb]",
        title=NO_ROOM,
        fixes=("work on fewer rows or columns at once, or use a sparse matrix",),
        example="Error: cannot allocate vector of size 12.5 Gb",
        source="R, public bug reports",
    ),
    Sign(
        "java.lang.OutOfMemoryError: ",
        then=r"Java heap space(?! (?:is|means)\b)|GC overhead",
        title="Java reached the limit that was set on its share of RAM",
        fixes=(
            "in Spark, raise `spark.driver.memory` or `spark.executor.memory` before it starts",
            "bring less into one process: avoid `collect` and `toPandas` on large tables",
        ),
        example="java.lang.OutOfMemoryError: Java heap space",
        source="Java, through Spark; public bug reports",
    ),
    Sign(
        "libgomp: Out of memory allocating ",
        then=REQUESTED,
        title=NO_ROOM,
        example="libgomp: Out of memory allocating 68719476736 bytes",
        source="GNU OpenMP, public bug reports",
    ),
    Sign(
        "error: can't allocate region",
        before=r"(?:\(size=(?P<requested_bytes>\d+)\) failed \(error code=\d+\) )?\*\*\* ",
        rank=Rank.WEAK,
        title=NO_ROOM,
        example="python(700) malloc: *** mmap(size=8589934592) failed (error code=12)\n*** error:"
        " can't allocate region",
        source="macOS, public bug reports",
    ),
    Sign(
        "in object store because it is full",
        then=r"(?:\. Object size is (?P<requested_bytes>\d+) bytes)?",
        title="Ray's object store, its share of RAM, is full",
        fixes=(
            "`del` object references that you no longer need; `ray memory` lists them",
            "raise `object_store_memory` in `ray.init`",
        ),
        example="ObjectStoreFullError: Failed to put object 00ff in object store because it is"
        " full. Object size is 800000000 bytes.",
        source="Ray, public bug reports",
    ),
)
