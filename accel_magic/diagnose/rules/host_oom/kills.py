"""Processes that were stopped from outside, because RAM ran out."""

from accel_magic.diagnose.findings import Advice, Fix, FixKind
from accel_magic.diagnose.needs import own_machine
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.tasks.room import KEEP_APART
from accel_magic.diagnose.wordings import JOB, TASK, ZSH, reported, translated

_USE_LESS = (
    "keep data in its narrowest dtype (`images / 255` makes float64), and convert a batch at a"
    " time",
    Fix(FixKind.RELEASE, "load the data a piece at a time, and `del` what you no longer need"),
)
_FEWER_WORKERS = Fix(
    FixKind.FEWER_WORKERS,
    "use fewer worker processes (`num_workers`, `n_jobs`): each needs RAM of its own",
)
_USUAL = (*_USE_LESS, _FEWER_WORKERS)
_SLURM = (
    own_machine(
        "ask for more RAM with `--mem`; `sacct -o JobID,MaxRSS,ReqMem` shows what was used"
    ),
    *_USE_LESS,
)
_CONTAINER = (
    own_machine("raise the container's memory limit, or choose a larger server"),
    *_USE_LESS,
)
_RAY = ("run fewer tasks at once, by giving each a larger `num_cpus`", *_USE_LESS)
_DASK = (
    "use smaller partitions or chunks",
    "start fewer workers, each with a larger `memory_limit`",
)
_SLURM_TITLE = "Slurm stopped the job for using more RAM than it had asked for"
_LIKELY = "the process was killed from outside, likely because RAM ran out"
_WHY_LIKELY = (
    "Linux ends the largest process this way when RAM is full."
    " A time limit or `kill -9` looks the same."
)
_OTHER_KILLER = r"TIME LIMIT|PREEMPTION|[Tt]imed out after|forcefully exiting"


def _certain(
    anchor: str,
    example: str,
    source: str,
    title: str,
    fixes: tuple[Advice, ...] = _USUAL,
    *,
    before: str = "",
    then: str = "",
) -> Sign:
    sign = Sign(anchor, example, source, before=before, then=then, title=title, fixes=fixes)
    return sign._replace(elsewhere=fixes in (_SLURM, _RAY, _DASK))


def _likely(
    anchor: str, example: str, source: str, *, before: str = "", then: str = "", line: str = ""
) -> Sign:
    return Sign(
        anchor,
        example,
        f"{source}, public bug reports",
        before=before,
        then=then,
        line=line,
        certain=False,
        unless=_OTHER_KILLER,
        rank=Rank.WEAK,
        title=_LIKELY,
        finding=_WHY_LIKELY,
        fixes=_USUAL,
    )


SIGNS = (
    _certain(
        "tried to allocate more memory than is available",
        "Your notebook tried to allocate more memory than is available.",
        "Kaggle's banner",
        "the notebook used all of Kaggle's RAM, and was restarted",
    ),
    _certain(
        "Notebook Out of Memory",
        "Notebook Out of Memory",
        "Kaggle's status for a submission",
        "the submission used all of Kaggle's RAM on the hidden test set",
        then=r"(?! errors? )",
    ),
    _certain(
        "after using all available RAM",
        "Your session crashed after using all available RAM",
        "Colab's banner",
        "the notebook used all of Colab's RAM, and was restarted",
    ),
    _certain(
        "kill event",
        "slurmstepd: error: Detected 2 oom_kill events in StepId=5150.batch.",
        "Slurm, public bug reports",
        _SLURM_TITLE,
        _SLURM,
        before=r"Detected \d+ oom[-_]",
    ),
    _certain(
        "memory limit",
        "slurmstepd: error: Exceeded job memory limit",
        "Slurm, public bug reports",
        _SLURM_TITLE,
        _SLURM,
        before=r"Exceeded (?:job|step) |(?:Job|Step) [\d.]+ exceeded (?:virtual )?",
    ),
    _certain(
        ": Out Of Memory",
        "srun: error: node7: task 0: Out Of Memory",
        "Slurm, public bug reports",
        _SLURM_TITLE,
        _SLURM,
        before=r"tasks? [\d,-]+",
    ),
    _certain(
        "State: OUT_OF_MEMORY",
        "Job ID: 5150\nState: OUT_OF_MEMORY (exit code 0)",
        "Slurm's seff, public bug reports",
        _SLURM_TITLE,
        _SLURM,
        then=r" \(exit code \d",
    ),
    _certain(
        ", OUT_OF_MEMORY",
        "Slurm Job_id=5150 Name=train Failed, Run time 01:20:45, OUT_OF_MEMORY",
        "Slurm's mail, clusters' public guides",
        _SLURM_TITLE,
        _SLURM,
        before=r"Failed, Run time [\d:-]+",
    ),
    _certain(
        "has gone over ",
        "Job has gone over cgroup memory limit of 8192 megabytes.",
        "HTCondor, its source",
        "HTCondor stopped the job for using more RAM than it had asked for",
        ("raise `request_memory` in the submit file", *_USE_LESS),
        then=r"(?:cgroup )?memory limit of \d",
    ),
    _certain(
        " memory limits",
        "Container killed by YARN for exceeding memory limits. 9.1 GB of 9 GB physical"
        " memory used.",
        "YARN, public bug reports",
        "YARN stopped the container for going over its limit on memory",
        (
            "in Spark, raise `spark.executor.memoryOverhead`, which Python's share comes from",
            *_USE_LESS,
        ),
        before=r"killed by YARN for exceeding(?: physical)?|\] is running beyond"
        r" (?:physical|virtual)",
    ),
    _certain(
        "ran out of memory and exited with",
        "The replica workerpool0-0 ran out of memory and exited with a non-zero status of 137.",
        "Vertex AI, its documentation",
        "the Vertex AI job used all of its machine's RAM",
        ("choose a `machine_type` with more RAM", *_USE_LESS),
        before=r"The replica .{1,60}",
    ),
    _certain(
        "Container killed due to memory usage",
        "OutOfMemoryError: Container killed due to memory usage",
        "AWS Batch and ECS, public logs",
        "the container was stopped for going over its limit on RAM",
        _CONTAINER,
    ),
    _certain(
        "TERM_MEMLIMIT: job killed",
        "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.",
        "LSF, public job logs",
        "LSF stopped the job for using more RAM than it had asked for",
        (own_machine("ask for more RAM when you submit the job"), *_USE_LESS),
    ),
    _certain(
        "PBS: job killed: ",
        "=>> PBS: job killed: mem 9437184kb exceeded limit 8388608kb",
        "PBS and Torque, clusters' public guides",
        "PBS stopped the job for using more memory than it had asked for",
        (own_machine("ask for more RAM when you submit the job"), *_USE_LESS),
        then=r"v?mem ",
    ),
    _certain(
        "Please use an instance type with more memory",
        "ClientError: Please use an instance type with more memory, or reduce the size of job data"
        " processed on an instance.",
        "SageMaker, public job logs",
        "the SageMaker job used all of its machine's RAM",
        ("choose an `instance_type` with more RAM", *_USE_LESS),
    ),
    _certain(
        "OOMKilled",
        "Last State: Terminated\n  Reason: OOMKilled\n  Exit Code: 137",
        "Kubernetes and Docker, public bug reports",
        "the container was stopped for going over its limit on RAM",
        _CONTAINER,
        before=r"(?<! is )(?<! be )(?<! gets )(?<! an )",
        then=r"(?!\"?\s?[:=] ?[Ff]alse|\}\}|' is not| (?:is|means|errors?) )",
    ),
    _certain(
        "The node ",
        "The node was low on resource: memory.",
        "Kubernetes, public bug reports",
        "Kubernetes removed the pod because its machine ran short of RAM",
        ("raise the pod's memory request, so that it is placed where there is room", *_USE_LESS),
        then=r"was low on resource: \[?memory|had condition: \[MemoryPressure",
    ),
    _certain(
        "of memory: Kill",
        "Out of memory: Killed process 4242 (python3) total-vm:31457280kB",
        "Linux's log",
        "Linux killed a process because RAM ran out",
        then=r"(?:ed)? process",
    ),
    _certain(
        "invoked oom-killer",
        "python3 invoked oom-killer: gfp_mask=0x100cca",
        "Linux's log",
        "Linux killed a process because RAM ran out",
    ),
    _certain(
        "killed due to",
        "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
        "Ray, public bug reports",
        "Ray stopped a worker because the machine's RAM was nearly full",
        _RAY,
        then=r" (?:the node running low on memory|memory pressure)",
    ),
    _certain(
        "System memory low at node",
        "System memory low at node with IP 10.0.0.2.",
        "Ray, public bug reports",
        "Ray stopped a task because the machine's RAM was nearly full",
        _RAY,
    ),
    _certain(
        "Failed with result 'oom-kill'",
        "jupyter.service: Failed with result 'oom-kill'.",
        "systemd, public logs",
        "Linux killed a process because RAM ran out",
    ),
    _certain(
        "% of the memory on node",
        "RayOutOfMemoryError: More than 95% of the memory on node head is used (23.1 / 24.0 GB).",
        "Ray in older releases, public bug reports",
        "Ray stopped a task because the machine's RAM was nearly full",
        _RAY,
        before=r"More than \d+",
    ),
    _certain(
        "% memory budget",
        "distributed.nanny - WARNING - Worker exceeded 95% memory budget. Restarting",
        "Dask, distributed's source",
        "Dask restarted a worker that went over its share of RAM",
        _DASK,
        before=r"exceeded \d+",
    ),
    Sign(
        " worth of input dependencies",
        "MemoryError: Task 'finalize-1' has 7.45 GiB worth of input dependencies, but worker"
        " tcp://10.0.0.2:40313 has memory_limit set to 3.00 GiB.",
        "Dask, distributed/scheduler.py",
        before=r"has (?P<input_bytes>[\d.]+ \w+)",
        then=r", but worker \S+ has memory_limit set to (?P<limit_bytes>[\d.]+ \w+)",
        title="a Dask task needs {input_bytes} of input at once, and its worker may hold"
        " {limit_bytes}",
        finding="The scheduler refused it. Smaller chunks do not help: one task gets them all.",
        fixes=(KEEP_APART,),
        elsewhere=True,
    ),
    _likely(
        "Killed",
        "Killed",
        "the shell",
        line=r"(?:\^C|.*(?:[\d\]]|\.\.\.)|.*(?:it/s|s/it|B/s)[^\]]{0,200}\] )?Killed(?:: 9)?",
    ),
    _likely(
        "Killed",
        "run.sh: line 4: 31337 Killed                  python train.py",
        "bash",
        line=rf"{JOB}Killed\b.*",
    ),
    _likely(
        "Killed", "srun: error: node7: task 0: Killed", "Slurm", line=rf"{TASK}Killed"
    )._replace(
        # Slurm also kills the tasks that are left when a job ends for another reason.
        unless=rf"{_OTHER_KILLER}|CANCELLED|step aborted|failed node|: (?:Segm|Exited|Abort)",
        elsewhere=True,
    ),
    _likely(
        "killed",
        "zsh: killed     python train.py",
        "zsh",
        line=rf"{ZSH}killed\b(?! (?:in|by|and|after)\b).*",
    ),
    *reported(_likely("", "137", ""), names="SIGKILL|[Kk]illed", numbers="9", statuses="137|-9"),
    *translated(
        _likely("", "", ""),
        "Getötet",
        "Processus arrêté",
        "Ucciso",
        "Morto",
        "Unicestwiony",
        "Geëlimineerd",
        "Dödad",
        "Süreç durduruldu",
        "Убито",
        "已杀死",
        "強制結束",
        "強制終了",
        "죽었음",
    ),
    _likely(
        "Terminado (killed)",
        "Terminado (killed)",
        "the shell in Spanish",
        line=rf"{JOB}?Terminado \(killed\).*",
    ),
    _likely(
        "tcmalloc: large alloc ",
        "tcmalloc: large alloc 8589934592 bytes == 0x7f0000000000 @ 0x7f10 0x5450\n^C",
        "Colab, which shows a kill as ^C",
        then=r"\d+ bytes ==? 0x\w+ @(?: 0x\w+)* \^C(?!.{0,1000}KeyboardInterrupt)",
    ),
    _certain(
        "-kernel: Out-of-memory detected!",
        "python-kernel: Out-of-memory detected!",
        "Backend.AI, source and public bug reports",
        "the session used all of its container's RAM",
        _CONTAINER,
    ),
)
