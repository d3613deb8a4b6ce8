"""What only PyTorch itself can say about its build, asked in a process that may crash."""

from __future__ import annotations

import json
import subprocess
import sys

from accel_magic.model.setup import ProbeResult, Setup

TIMEOUT_S = 60
_MARK = "accel_magic probe:"
# None of these calls makes a CUDA context, so the probe takes no GPU memory.
_PROGRAM = f"""
import json, sys
sys.path[:] = sys.argv[1:]
import torch

def ask(question):
    try:
        return question()
    except Exception:
        return None

flags = ask(lambda: torch._C._cuda_getArchFlags().split())
flags = flags or ask(lambda: torch.cuda.get_arch_list())
built = ask(lambda: torch._C._cudnn.getCompileVersion())
loaded = ask(lambda: torch._C._cudnn.getRuntimeVersion())
print("\\n{_MARK}", json.dumps([flags, built, loaded]))
"""


def is_needed(setup: Setup) -> bool:
    torch = setup.installed.get("torch")
    return bool(torch and torch.cuda_version and setup.visible)


def record(setup: Setup, probed: ProbeResult) -> Setup:
    torch = setup.installed["torch"]
    torch = torch._replace(architectures=probed.architectures, cudnn_version=probed.cudnn_built)
    return setup._replace(installed={**setup.installed, "torch": torch}, torch_probe=probed)


def probe(timeout_s: float = TIMEOUT_S) -> ProbeResult:
    command = [sys.executable, "-c", _PROGRAM, *(p for p in sys.path if isinstance(p, str))]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_s, check=False
        )
    except subprocess.TimeoutExpired:
        return ProbeResult(failure=f"did not finish within {timeout_s:g} s", inconclusive=True)
    except OSError as error:
        return ProbeResult(failure=f"could not be started ({error.strerror})", inconclusive=True)
    _, found, answer = done.stdout.decode(errors="replace").rpartition(_MARK)
    if not found:
        code = done.returncode
        ending = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
        return ProbeResult(failure=ending, stderr=done.stderr.decode(errors="replace")[-20_000:])
    flags, *versions = json.loads(answer.splitlines()[0])
    built, loaded = (".".join(map(str, version)) if version else None for version in versions)
    return ProbeResult(tuple(flags or ()), built, loaded)
