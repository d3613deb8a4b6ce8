"""checkpoint-needs-device: a saved file names a device that this process does not have."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Finding, Fix, FixKind, doctor
from accel_magic.diagnose.rule import Rank, Rule, Sign
from accel_magic.model.changes import TO_THE_CPU

_SOURCE = "PyTorch, serialization.py"
_MAP = Fix(
    FixKind.MAP_LOCATION,
    'load it with `torch.load(path, map_location="cpu")`, then move the model to your device',
    change=TO_THE_CPU,
)

_saved = partial(Sign, title="the file was saved from `{_device}`, which this process cannot use")
_orbax = partial(
    Sign,
    source="Orbax, its source and public bug reports",
    finding="Unless it is given a target, Orbax puts each array back where it was when saved.",
    fixes=(
        "pass `restore` a target tree whose arrays have shardings on this machine's devices",
        doctor("if this machine should have those devices, run `%accel doctor`"),
    ),
)

RULE = Rule(
    page=Finding(
        code="checkpoint-needs-device",
        title="the file was saved from a device that this process does not have",
        findings=(
            "PyTorch saves each tensor with the name of its device, and puts it back there on"
            " loading. The file is sound: `map_location` says where to put the tensors instead.",
            "`pickle.load` and `joblib.load` have no such option. Move a model to the CPU before"
            " pickling it, or save its `state_dict()` with `torch.save`.",
        ),
        fixes=(
            _MAP,
            doctor(
                "if this machine should have that device, run `%accel doctor` to see why it is"
                " missing"
            ),
            "for a file made by `pickle` or `joblib`, save it again with the model on the CPU",
        ),
    ),
    signs=(
        _saved(
            "Attempting to deserialize object on a ",
            (
                "RuntimeError: Attempting to deserialize object on a XPU device but"
                " torch.xpu.is_available() is False."
            ),
            _SOURCE,
            then=r"(?P<_device>\w+) device",
        ),
        Sign(
            "Attempting to deserialize object on ",
            (
                "RuntimeError: Attempting to deserialize object on CUDA device 3 but"
                " torch.cuda.device_count() is 2."
            ),
            _SOURCE,
            then=r"\w+ device (?P<_index>\d+)(?: but \S+ is (?P<_count>\d+))?",
            title="the file was saved from device {_index}, which this process does not have",
            finding="Devices are numbered from 0, and this process sees {_count}.",
            fixes=(_MAP,),
        ),
        _saved(
            "know how to restore data location of",
            (
                "RuntimeError: don't know how to restore data location of"
                " torch.storage.UntypedStorage (tagged with xla:1)"
            ),
            _SOURCE,
            then=r"(?: \S+ \(tagged with (?P<_device>[^)]{1,30})\))?",
            fixes=(
                _MAP,
                (
                    "if you passed `map_location`, give it a name that PyTorch knows, such as"
                    " `cuda` and not `gpu`"
                ),
            ),
        ),
        _saved(
            "Storage device not recognized",
            "RuntimeError: Storage device not recognized: mps",
            "PyTorch, public bug reports",
            then=r"(?:: (?P<_device>\w+))?",
        ),
        _orbax(
            "was not found in jax.local_devices()",
            "ValueError: Device cuda:2 was not found in jax.local_devices().",
            before=r"Device[ =][^{}]{1,100} ",
        ),
        _orbax(
            "Topology mismatch detected. The checkpoint was saved",
            "ValueError: Topology mismatch detected. The checkpoint was saved with a different"
            " topology than the current one.",
            title="the checkpoint was saved from another set of devices",
        ),
        Sign(
            "' with arguments from the 'XLA",
            "RuntimeError: Could not run 'aten::empty_strided' with arguments from the"
            " 'XLA' backend.",
            "torch_xla and Lightning, public bug reports",
            before=r"'aten::empty(?:_strided|\.memory_format)",
            rank=Rank.WEAK,
            title="a tensor was sent to a TPU without `torch_xla`, likely by a file saved from one",
            fixes=(
                "on the TPU machine, save it again with `xm.save`, which writes CPU tensors",
                Fix(
                    FixKind.MAP_LOCATION,
                    'or try `torch.load(path, map_location="cpu")` with a recent PyTorch',
                ),
                "if this machine has a TPU, import `torch_xla` first",
            ),
        ),
        Sign(
            "supported devices include CPU",
            "RuntimeError: supported devices include CPU and CUDA, however got MPS",
            "PyTorch, its library's strings and public bug reports",
            then=r".{1,40} however got (?P<_device>\w+)",
            title="TorchScript cannot load a file straight onto `{_device}`",
            fixes=(
                Fix(
                    FixKind.MAP_LOCATION,
                    'load it with `torch.jit.load(path, map_location="cpu")`, then move it to'
                    " your device",
                ),
            ),
        ),
    ),
    near_misses=(
        "WARNING: Topology mismatch detected; automatically converting.",
        "RuntimeError: Error(s) in loading state_dict for Net: Missing key(s)",
        "Attempting to deserialize object on disk",
    ),
)
