"""What is printed when code asks a compiler or a runtime for a part that this release lacks."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.needs import LINUX, needing, on_linux
from accel_magic.diagnose.rule import Rank, Sign

_PYTHON = "Python 3.11, Python/ceval.c, Objects/moduleobject.c and importlib/_bootstrap.py"
_UPGRADE_CALLER = install(
    "upgrade the package that asks for it, the last one in the traceback, and restart"
)
_lacks = partial(Sign, rank=Rank.WEAK, certain=False, source=_PYTHON)
# Each package, its modules that users' own code seldom names, one of those, and what to do.
_PACKAGES = (
    (
        "triton",
        r"(?:\.[\w.]+)?",
        "triton.compiler",
        (
            needing(
                install(
                    "if PyTorch asks for it, install the `triton` release that your `torch` was"
                    " made for (`%pip check` names it), and restart"
                ),
                systems=LINUX,
                instead={"windows": "install the `triton-windows` made for your `torch`"},
            ),
            _UPGRADE_CALLER,
        ),
    ),
    (
        "jaxlib",
        r"\.[\w.]+",
        "jaxlib.xla_client",
        (
            install("install one version of `jax`, `jaxlib` and any `jax-cuda*`, and restart"),
            _UPGRADE_CALLER,
        ),
    ),
    (
        "torch_xla",
        r"(?:\.[\w.]+)?",
        "torch_xla.core",
        (
            install(
                "install the `torch` and `torch_xla` that the code was written for, and restart"
            ),
        ),
    ),
    (
        "torch",
        r"\.(?:library|_inductor|_dynamo|_subclasses)[\w.]*",
        "torch.library",
        (
            install(
                "install a release of the package that asks for it that was made for your"
                " `torch`, and restart"
            ),
            install("or upgrade `torch` and its extensions in one command, and restart"),
        ),
    ),
)


def _missing_names() -> list[Sign]:
    signs = []
    for package, modules, module, fixes in _PACKAGES:
        lacks = partial(
            _lacks,
            title=f"the installed `{package}` has no `{{_name}}`, likely as the code was written"
            " for another release",
            fixes=fixes,
        )
        signs += [
            lacks(
                f"' from '{package}",
                f"ImportError: cannot import name 'Options' from '{module}'",
                before=r"ImportError: cannot import name '(?P<_name>\w+)",
                then=rf"{modules}'",
            ),
            lacks(
                f"Error: module '{package}",
                f"AttributeError: module '{module}' has no attribute 'options'",
                then=rf"{modules}' has no attribute '(?P<_name>\w+)'(?!\. Did you mean)",
            ),
            lacks(
                f"Error: No module named '{package}",
                f"ModuleNotFoundError: No module named '{module}'",
                # Python adds a reason where a file of the user's hides the package.
                then=rf"(?=(?P<_name>\.[\w.]+)'(?!;)){modules}'",
            ),
        ]
    return signs


_on_tpu = partial(
    Sign,
    then=r" (?:t1v-)?n-[0-9a-f]+-w-\d",  # a TPU's host
    rank=Rank.WEAK,
    vendor="google",
    title="the software on the TPU's own machine has no `{_op}`",
    finding="It is likely of another version than the framework here, or lacks an add-on.",
    fixes=(
        install("use the version of the framework that came with this TPU, and restart"),
        "if the operation is an add-on's, as for `tensorflow_text`, run that step beforehand",
    ),
)

SIGNS = (
    _lacks(
        "Error: No module named 'triton.ops",
        "ModuleNotFoundError: No module named 'triton.ops'",
        source="bitsandbytes 0.45.0, triton/int8_matmul_mixed_dequantize.py",
        rank=Rank.ERROR,
        title="a package needs `triton.ops`, which Triton has dropped",
        fixes=(
            install(
                "if the traceback names bitsandbytes, `%pip install -U bitsandbytes` and restart"
            ),
            _UPGRADE_CALLER,
        ),
    ),
    *_missing_names(),
    _lacks(
        "Error: module 'torch' has no attribute '",
        "AttributeError: module 'torch' has no attribute 'xpu'",
        then=r"(?P<_name>xpu|mps|accelerator|float[48]_e\w+)'",
        title="this PyTorch is too old to have `torch.{_name}`",
        fixes=(
            install("upgrade `torch` and its extensions in one command, and restart"),
            install("or install an older release of the package that asks for it, and restart"),
        ),
    ),
    _lacks(
        "Error: target must be of GPUTarget type",
        "AssertionError: target must be of GPUTarget type",
        source="Triton 3.0, compiler/compiler.py",
        title="this Triton is likely too new for the PyTorch that calls it",
        fixes=_PACKAGES[0][3],
    ),
    _on_tpu(
        "function registered in binary running on",
        "NotFoundError: '_Example' is neither a type of a primitive operation nor a name of a"
        " function registered in binary running on n-0a1b2c3d-w-0.",
        "TensorFlow 2.6, core/distributed_runtime/eager/eager_service_impl.cc",
        before=r"'(?!__inference)(?P<_op>\w+)' is neither a type of .{1,60}",
    ),
    _on_tpu(
        "' in binary running on",
        "NotFoundError: Op type not registered 'Example' in binary running on n-0a1b2c3d-w-0.",
        "TensorFlow 2.6, core/framework/op.cc",
        before=r"Op type not registered '(?P<_op>\w+)",
    ),
    _lacks(
        "Memory kinds passed to jax.jit does not match",
        "ValueError: Memory kinds passed to jax.jit does not match memory kind on the respective"
        " arg. Got pjit memory kind: None, arg memory kind: tpu_hbm",
        source="JAX 0.4.21, _src/pjit.py",
        then=r".{1,120} memory kind: None",  # with two kinds named, it is `device-mismatch`
        vendor="google",
        title="only one side knows kinds of memory, likely as JAX's packages differ in version",
        fixes=(
            on_linux(install("reinstall JAX with its extra, such as `jax[tpu]`, and restart")),
            "create the arrays with `jax.device_put(x, sharding)`, in the function's sharding",
        ),
    ),
    _lacks(
        "wd(): incompatible function arguments",
        "TypeError: varlen_fwd(): incompatible function arguments.",
        source="pybind11 2.12, pybind11.h, for the kernels of FlashAttention and Mamba",
        before=r"TypeError: \w*[fb]",
        title="a compiled kernel refused its arguments, likely as its caller is of another release",
        fixes=(
            install("install the release of the kernel's package that its caller asks for"),
            _UPGRADE_CALLER,
        ),
    ),
)
