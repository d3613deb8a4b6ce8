"""Workers and kernels whose parent found them gone."""

from accel_magic.diagnose.rules.process_died.advice import (
    CHECK_RAM,
    DATASETS,
    EXECUTOR,
    JOBLIB,
    KERNEL,
    LOADER,
    LOADER_CRASHED,
    STOPPED,
    WORKER,
    died,
)
from accel_magic.diagnose.tasks.deaths import PRINT_CRASHES

_NOT_AN_INTERRUPT = r"(?:1|15|Signals\.SIG(?:HUP|TERM))\b"

SIGNS = (
    died(
        WORKER,
        "is killed by signal: ",
        "RuntimeError: DataLoader worker (pid 640) is killed by signal: Aborted.",
        "PyTorch, libtorch_python",
        then=r"(?!Killed|Bus|Illegal)",
        fixes=LOADER_CRASHED,
    ),
    died(
        WORKER,
        "exited unexpectedly",
        "RuntimeError: DataLoader worker (pid(s) 640, 641) exited unexpectedly",
        "PyTorch, utils/data/dataloader.py",
        before=r"DataLoader worker \(pid.{0,200}\) |Pin memory thread ",
        fixes=LOADER,
    ),
    died(
        WORKER,
        "exited unexpectedly",
        "SparkException: Python worker exited unexpectedly (crashed)",
        "Spark, public logs",
        before="Python worker ",
    ),
    died(
        WORKER,
        "encountered in worker",
        "ERROR: Unexpected segmentation fault encountered in worker.",
        "PyTorch, libtorch_python",
        before=r"(?:segmentation fault|floating-point exception) ",
        fixes=LOADER_CRASHED,
    ),
    died(
        WORKER,
        "executor was unexpectedly terminated",
        "TerminatedWorkerError: A worker process managed by the executor was unexpectedly"
        " terminated.",
        "joblib, public bug reports",
        fixes=JOBLIB,
    ),
    died(
        WORKER,
        "terminated abruptly",
        "BrokenProcessPool: A process in the process pool was terminated abruptly while the"
        " future was running or pending.",
        "CPython, concurrent/futures/process.py",
        before=r"(?:pool was|child process) ",
        fixes=EXECUTOR,
    ),
    died(
        WORKER,
        "subprocesses has abruptly died",
        "RuntimeError: One of the subprocesses has abruptly died during map operation.",
        "Hugging Face datasets, its source",
        fixes=DATASETS,
    ),
    died(
        WORKER,
        "died unexpectedly",
        "RayActorError: The actor died unexpectedly before finishing this task.",
        "Ray and vLLM, public bug reports",
        then=r" before finishing|, shutting down (?:client|executor)",
    ),
    died(
        WORKER,
        "worker died or was killed while executing",
        "A worker died or was killed while executing a task",
        "Ray, its source",
    ),
    died(
        WORKER,
        "was killed by ",
        "distributed.nanny - WARNING - Worker process 640 was killed by unknown signal",
        "Dask, its source and public bug reports",
        before=r"WARNING - Worker process \d+ ",
        then=r"unknown signal|signal (?!(?:2|4|15)\b)\d",
    ),
    died(
        STOPPED,
        "death signal, shutting down workers",
        "Received 1 death signal, shutting down workers",
        "PyTorch, distributed/elastic/agent/server/api.py",
        before=rf"Received {_NOT_AN_INTERRUPT} ",
    ),
    died(
        STOPPED,
        "got signal: ",
        "SignalException: Process 640 got signal: 15",
        "PyTorch, distributed/elastic/multiprocessing/api.py",
        before=r"SignalException: Process \d+ ",
        then=_NOT_AN_INTERRUPT,
    ),
    died(
        KERNEL,
        "appears to have died",
        "The kernel for train.ipynb appears to have died. It will restart automatically.",
        "JupyterLab, its source",
        before=r"[Kk]ernel (?:for .{1,200} )?",
    ),
    died(
        KERNEL,
        "Kernel died",
        "nbclient.exceptions.DeadKernelError: Kernel died",
        "nbclient, client.py",
        before=r"(?<![Tt]he )(?<![Yy]our )(?<![Mm]y )",
    ),
    died(
        KERNEL,
        "Kernel crashed while executing",
        "The Kernel crashed while executing code in the current cell or a previous cell.",
        "VS Code's Jupyter extension, its source",
    ),
    died(
        KERNEL,
        "as kernel process died",
        "[error] Disposing session as kernel process died ExitCode: 3",
        "VS Code's Jupyter extension, its source",
    ),
    died(
        KERNEL,
        "KernelRestarter: restarting kernel",
        "KernelRestarter: restarting kernel (1/5), keep random ports",
        "jupyter_client, restarter.py",
    ),
    died(
        KERNEL,
        "session crashed for an unknown reason",
        "Your session crashed for an unknown reason.",
        "Colab's banner",
    ),
    died(
        KERNEL,
        "ernel has died",
        "The kernel has died, and the automatic restart has failed.",
        "Jupyter Notebook, public bug reports",
        then=r", and the automatic restart|\. ?It will restart",
    ),
    died(
        KERNEL,
        "Canceled future for execute_request",
        "Canceled future for execute_request message before replies were done",
        "VS Code's Jupyter extension, public bug reports",
    ),
    died(
        WORKER,
        "but all those workers died",
        "KilledWorker: Attempted to run task 'fit-1' on 4 different workers, but all those workers"
        " died while running it.",
        "Dask, public bug reports",
    )._replace(
        fixes=(
            'search the workers\' output for "memory budget": if it is there, raise'
            " their memory limit, or give each task less data",
            f"if it is not, they likely crashed: run `client.run({PRINT_CRASHES})` first, and they"
            " print the line",
        )
    ),
    died(
        WORKER,
        "Worker unexpectedly exits with a connection error",
        "Worker exit detail: Worker unexpectedly exits with a connection error code 2.",
        "Ray, public bug reports",
    ),
    died(
        WORKER,
        " died",
        "RuntimeError: Engine process (pid 640) died.",
        "vLLM, public bug reports",
        before=r"(?:Engine process \(pid \d+\)|Worker \w+ pid \d+)",
    ),
    died(
        KERNEL,
        "The Python kernel is unresponsive",
        "Fatal error: The Python kernel is unresponsive.",
        "Databricks, public logs",
        before="Fatal error: ",
    ),
    died(
        WORKER,
        "Worker exited prematurely: ",
        "WorkerLostError: Worker exited prematurely: exitcode 1",
        "Celery, public bug reports",
    ),
    died(
        WORKER,
        "background workers are no longer alive",
        "RuntimeError: One or more background workers are no longer alive.",
        "nnU-Net and batchgenerators, public bug reports",
        before=r"Error: (?:One or more|Some) ",
    ),
    died(
        WORKER,
        "model runner has unexpectedly stopped",
        "Error: model runner has unexpectedly stopped, this may be due to resource limitations",
        "Ollama, public bug reports",
    )._replace(fixes=("read Ollama's server log, which holds the reason", CHECK_RAM)),
    died(
        KERNEL,
        "Error: Kernel is dead",
        "Error: Kernel is dead",
        "VS Code's Jupyter extension, public bug reports",
        then=r"\b",
    ),
    died(
        KERNEL,
        "Runtime died. Automatically restarting",
        "Runtime died. Automatically restarting.",
        "Colab's older banner, public bug reports",
    ),
)
