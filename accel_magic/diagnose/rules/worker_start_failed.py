"""worker-start-failed: a worker process could not be given the code that it was to run."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial

from accel_magic.diagnose import workers
from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Match, Rank, Rule, Sign
from accel_magic.diagnose.systems import system_of
from accel_magic.model.diagnosis import Evidence

_LAUNCHING = re.compile(r"multiprocess(?:ing)?[/\\]popen_(?:spawn|forkserver)")
_SENDING = re.compile(
    r"multiprocess(?:ing)?[/\\](?:reduction|pool|queues)\.py|futures[/\\](?:process|_base)\.py"
)
_THREADS = re.compile(r"futures[/\\]thread\.py")
_ANY_FRAME = re.compile(r"Traceback|File \S")
_RECEIVING = r"multiprocess(?:ing)?[/\\](?:spawn|queues)\.py"
_IN_A_WORKER = 'File "/env/multiprocessing/spawn.py", line 132, in _main\n'
_AT_LAUNCH = 'File "/env/multiprocessing/popen_spawn_posix.py", line 47, in _launch\n'
_TO_A_FILE = (
    "put the classes and functions that workers run at the top level of a `.py` file, as"
    " `%%writefile` does, and import them from there"
)
_NOT_SENT = "cannot be passed between processes"
_BY_NAME = "Python sends a function or class by its name, and this has none that a worker can find."

_missing = partial(Sign, cause="not-found", title="a worker process cannot find `{name}`")
# `pickle.dump` and `torch.save` say these too.
_unsent = partial(Sign, certain=False, unless="Error sending result")
_local = partial(
    _unsent,
    then=r"(?:'|<function |<class '(?:\w+\.)?)"
    r"(?:[\w.]{1,80}\.<locals>\.){1,3}(?P<name>\w+|<lambda>)",
    cause="not-importable",
    title=f"`{{name}}` is defined inside a function, and so {_NOT_SENT}",
    finding=_BY_NAME,
)


def _applies(match: Match, evidence: Evidence) -> bool:
    """Where workers show in the traceback, or a message was pasted without one."""
    failure, cause = evidence.failure, match.finding.cause
    if match.certain:
        return True
    frames = "\n".join([*failure.files, failure.text])
    if cause == "no-globals":  # a mistyped name gives the same error
        if evidence.setup:
            return bool(evidence.handover and evidence.handover.from_cells)
        afresh = failure.origin == "exception" or system_of(failure.text) in ("windows", "macos")
        return bool(afresh and workers.BY_VALUE.search(frames))
    is_bare = failure.origin == "text" and not _ANY_FRAME.search(failure.text)
    if is_bare and "name" in match.finding.facts:
        return True
    if cause == "not-found":
        return False  # a worker's own traceback has the surer sign
    sending = cause is not None and _SENDING.search(frames) and not _THREADS.search(frames)
    return bool(sending or _LAUNCHING.search(frames))


def _resolve(match: Match, evidence: Evidence) -> Finding:
    finding, handover = match.finding, evidence.handover
    name, from_cells = finding.facts.get("name"), handover.from_cells if handover else ()
    if finding.cause == "not-found" or (finding.cause is None and from_cells):
        # The worker stopped at the first, and would stop at the next.
        names = list(dict.fromkeys([*([str(name)] if name else []), *from_cells]))
        return workers.not_found(names, evidence)
    if finding.cause == "not-importable":
        is_lambda = name == "<lambda>"
        first = (
            "replace the lambda with a function of your own, made with `def`"
            if is_lambda
            else f"define `{name}` outside any function, with what it needs as arguments"
        )
        if handover is None or handover.afresh:
            also = f" with {workers.listed(from_cells)}" * bool(from_cells)
            first += f"; put it{also} in a `.py` file, as `%%writefile` does, and import from there"
        title = f"a lambda {_NOT_SENT}" if is_lambda else finding.title
        return replace(finding, title=title, fixes=(first, *workers.other_ways(evidence)))
    if finding.cause == "not-picklable" and not (handover and not handover.to_loader):
        return replace(finding, fixes=(*finding.fixes, *workers.other_ways(evidence)))
    return finding


RULE = Rule(
    page=Finding(
        code=workers.CODE,
        title="a worker process could not be given what it was to run",
        findings=(
            "A loader or a pool sends functions and classes to its workers by name, and objects as"
            " copies. A lambda, or anything defined inside a function, has no name to look up.",
            "On Windows and macOS, and on Linux from Python 3.14, a worker starts afresh. It can"
            " import from a file, but has nothing that a cell defined, so it ends at once. Its own"
            " error may show only in the terminal that runs Jupyter.",
        ),
        fixes=(_TO_A_FILE, f"or, if they are a loader's workers, {workers.NO_WORKERS}"),
    ),
    signs=(
        _missing(
            "t get attribute '",
            then=r"(?P<name>\w+)[\w.]*' on <module '__(?:mp_)?main__'",
            near=_RECEIVING,
            example=f"{_IN_A_WORKER}AttributeError: Can't get attribute 'Scans' on <module"
            " '__main__' (built-in)>",
            source="CPython 3.11 and 3.13, Modules/_pickle.c",
        ),
        _missing(
            "main__' has no attribute '",
            then=r"(?P<name>\w+)",
            near=_RECEIVING,
            example=f"{_IN_A_WORKER}AttributeError: module '__main__' has no attribute 'Scans'",
            source="CPython 3.14, Modules/_pickle.c",
        ),
        _missing(
            "t get attribute '",
            then=r"(?P<name>\w+)' on <module '__main__' \((?:built-in|<class)",
            certain=False,
            example="AttributeError: Can't get attribute 'work' on <module '__main__' (built-in)>",
            source="CPython 3.11 and 3.13, Modules/_pickle.c",
        ),
        _unsent(
            "t pickle <function ",
            then=r"(?:[\w.]{1,80}\.)?(?P<name><lambda>)",
            cause="not-importable",
            finding=_BY_NAME,
            example="PicklingError: Can't pickle <function <lambda> at 0x7f60fe1e05c0>",
            source="CPython 3.11 to 3.14, Modules/_pickle.c",
        ),
        _local(
            "t pickle local object ",
            example="AttributeError: Can't pickle local object 'main.<locals>.collate'",
            source="CPython 3.11 and 3.14, Modules/_pickle.c",
        ),
        _local(
            "t get local object ",
            example="AttributeError: Can't get local object 'main.<locals>.collate'",
            source="CPython 3.13, Modules/_pickle.c",
        ),
        _unsent(
            "cannot pickle '",
            then=r"(?P<_kind>[\w.]+)' (?:object|instances)",
            cause="not-picklable",
            title=f"a `{{_kind}}` object {_NOT_SENT}",
            fixes=(
                "make that object in the worker: inside the function that it runs, or in a data"
                " set's `__getitem__` in place of its `__init__`",
            ),
            example=f"{_AT_LAUNCH}TypeError: cannot pickle '_thread.lock' object",
            source="CPython 3.11 to 3.14, Objects/typeobject.c",
        ),
        _unsent(
            "BrokenPipeError",
            rank=Rank.WEAK,
            title="a worker process ended as it was starting",
            example=f"{_AT_LAUNCH}BrokenPipeError: [Errno 32] Broken pipe",
            source="CPython 3.11, multiprocessing/popen_forkserver.py",
        ),
        Sign(
            "NameError: name '",
            then=r"(?P<name>\w+)' is not defined",
            certain=False,
            cause="no-globals",
            title="a worker process was sent your function, but not the `{name}` that it uses",
            finding="Workers that start afresh have none of the notebook's variables or imports.",
            fixes=(
                "give the function a last parameter `{name}={name}`, which travels with it; do the"
                " same for each other variable that it uses, and move its imports inside it",
                "or leave out `num_proc`",
            ),
            example='File "C:\\env\\site-packages\\multiprocess\\pool.py", line 774, in get\n'
            "NameError: name 'tokenizer' is not defined",
            source="datasets 4, utils/py_utils.py, with multiprocess 0.70",
        ),
        Sign(
            "cannot find context for 'fork",
            before="ValueError: ",
            title="this system cannot fork, so its workers must start afresh",
            fixes=(f'ask for `"spawn"` instead, and {_TO_A_FILE}', "or use no workers"),
            example="ValueError: cannot find context for 'fork'",
            source="CPython 3.11, multiprocessing/context.py",
        ),
        Sign(
            "finished its bootstrapping phase",
            before="process has ",
            cause="no-main-guard",
            title="each worker ran the whole script again, and tried to start workers of its own",
            fixes=('in the script, move what starts the work under `if __name__ == "__main__":`',),
            example="RuntimeError: An attempt has been made to start a new process before the"
            " current process has finished its bootstrapping phase.",
            source="CPython 3.11, multiprocessing/spawn.py",
        ),
    ),
    near_misses=(
        "AttributeError: Can't get attribute 'Net' on <module '__main__'>",
        'File "/env/torch/serialization.py", line 9, in load\n'
        "AttributeError: Can't get attribute 'Net' on <module '__main__' (built-in)>",
        'File "/env/torch/serialization.py", line 9, in save\n'
        "AttributeError: Can't pickle local object 'make.<locals>.hook'",
        "AttributeError: module '__main__' has no attribute '__file__'",
        "TypeError: cannot pickle '_thread.lock' object",
        "BrokenPipeError: [Errno 32] Broken pipe",
        "NameError: name 'tokenizer' is not defined",
    ),
    resolve=_resolve,
    applies=_applies,
)
