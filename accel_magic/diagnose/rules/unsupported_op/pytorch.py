"""The messages of PyTorch itself."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import doctor
from accel_magic.diagnose.needs import sets
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.unsupported_op.common import ON_CPU, UPGRADE, bfloat16
from accel_magic.diagnose.wordings import EXTENSIONS

_TORCH = "PyTorch, its library's strings"
_REPORTS = "PyTorch, public bug reports"
_HAS_GPU = doctor("run `%accel doctor` if it should have run on a GPU")
_mps = partial(
    Sign,
    source=_REPORTS,
    title="Apple's GPU backend cannot run this operation",
    fixes=(UPGRADE, ON_CPU),
    unless="UserWarning|fall back to run on",
)
_mps_dtype = partial(
    _mps,
    title="Apple's GPU backend does not have this dtype",
    fixes=('convert to float32 before moving to the device, as in `x.float().to("mps")`', UPGRADE),
)
_fft = partial(
    Sign,
    source=_REPORTS,
    title="the GPU cannot take this Fourier transform in 16-bit floats",
    fixes=("pass `x.float()` to the transform, outside any `autocast` block",),
)

SIGNS = (
    _mps(
        "implemented for the MPS device",
        (
            "NotImplementedError: The operator 'aten::linalg_eig' is not currently"
            " implemented for the MPS device."
        ),
        before=r"(?:operator '(?P<_op>[^']{1,80})' is not \w+ )?",
        title="Apple's GPU backend does not have `{_op}`",
        fixes=(
            (
                sets(
                    'restart the kernel, and set `os.environ["PYTORCH_ENABLE_MPS_FALLBACK"] ='
                    ' "1"` before importing `torch`',
                    "PYTORCH_ENABLE_MPS_FALLBACK",
                    "1",
                )
            ),
            UPGRADE,
            ON_CPU,
        ),
    ),
    _mps_dtype(
        "the MPS framework doesn't support float64",
        "TypeError: Cannot convert a float64 Tensor to MPS"
        " as the MPS framework doesn't support float64.",
    ),
    _mps_dtype(
        "convert a MPS Tensor to float64",
        (
            "TypeError: Cannot convert a MPS Tensor to float64 dtype as the MPS framework"
            " doesn't support float64."
        ),
    ),
    _mps_dtype(
        "to the MPS backend but it does not have",
        (
            "TypeError: Trying to convert Float8_e5m2 to the MPS backend but it does not"
            " have support for that dtype."
        ),
    ),
    _mps_dtype("BFloat16 is not supported on MPS", "TypeError: BFloat16 is not supported on MPS"),
    _mps(
        "supported on MPS",
        "RuntimeError: Conv3D is not supported on MPS",
        before=r"Error: .{0,120}(?:not|only)(?: \w+)? ",
        then=r"(?! now, (?:then )?device pinned)",  # a DataLoader's warning
    ),
    _mps(
        "not supported at the MPS device",
        "NotImplementedError: Output channels > 65536 not supported at the MPS device.",
    ),
    _mps(
        "MPS does not support ",
        "RuntimeError: MPS does not support cumsum op with int64 input",
        before="Error: .{0,80}",
    ),
    _mps(
        "MPS device does not support ",
        "RuntimeError: MPS device does not support mm for non-float inputs",
        before="Error: .{0,80}",
    ),
    _mps(
        "Adaptive pool MPS: ",
        "RuntimeError: Adaptive pool MPS: input sizes must be divisible by output sizes.",
    ),
    Sign(
        "\" not implemented for '",
        'RuntimeError: "_amp_foreach_non_finite_check_and_unscale_cuda" not implemented for'
        " 'BFloat16'",
        _REPORTS,
        before=r'"_amp_foreach_non_finite_check\w{0,40}',
        then="BFloat16'",
        title="a gradient scaler, which is for float16, was given bfloat16 gradients",
        fixes=(
            "train in bfloat16 without a `GradScaler`: in a Trainer, `bf16=True` and `fp16=False`",
            "on a card without bfloat16, such as a T4, keep the trained weights in float32:"
            " `p.data = p.data.float()` for each that has `requires_grad`",
        ),
    ),
    Sign(
        "\" not implemented for '",
        "RuntimeError: \"addmm_impl_cpu_\" not implemented for 'Half'",
        _TORCH,
        before=r'"(?P<_op>[^"]{1,80})',
        then=r"(?P<_dtype>Half|BFloat16|ComplexHalf|Float8\w*)'",
        unless=r"nll_loss\w*_index",
        title="PyTorch has no `{_op}` for the dtype `{_dtype}` on this device",
        fixes=(
            "use float32 here, with `model.float()` or `x.float()`",
            "if the model is meant to be on a GPU, check that it has been moved there",
            UPGRADE,
        ),
    ),
    Sign(
        "\" not implemented for '",
        "NotImplementedError: \"baddbmm_cuda\" not implemented for 'Int'",
        "PyTorch 2.11, on an H200",
        before=r'"(?P<_op>(?!nll_loss)\w{1,60}_(?:cuda|mps|xpu))',
        then=r"(?P<_dtype>\w+)'",
        title="PyTorch has no `{_op}` for the dtype `{_dtype}`",
    ),
    Sign(
        "Could not run '",
        (
            "NotImplementedError: Could not run 'aten::mm' with arguments from the"
            " 'QuantizedCUDA' backend."
        ),
        _TORCH,
        then=(
            rf"(?!aten::empty|{EXTENSIONS}::\w+'.{{21}}'CUDA')(?P<_op>[^']{{1,80}})'"
            r" with arguments from the '(?P<_backend>\w*(?:CUDA|MPS|XLA|XPU|HIP|CPU)\w*)'"
        ),
        rank=Rank.WEAK,
        title="PyTorch has no `{_op}` for `{_backend}` tensors",
        fixes=(
            (
                "move its inputs to a device that the error lists, and make sparse or"
                " quantized ones plain"
            ),
            UPGRADE,
        ),
    ),
    Sign(
        "does not have a deterministic implementation",
        "RuntimeError: cumsum_cuda_kernel does not have a deterministic implementation",
        _REPORTS,
        before=r"RuntimeError: .{1,80}",
        title="an operation has no repeatable version on this device",
        fixes=("call `torch.use_deterministic_algorithms(True, warn_only=True)`", ON_CPU),
    ),
    Sign(
        "RuntimeError: No available kernel.",
        "RuntimeError: No available kernel. Aborting execution.",
        _REPORTS,
        rank=Rank.WEAK,
        title="none of the permitted attention kernels fits this card and input",
        fixes=(
            ("remove the `sdpa_kernel` or `sdp_kernel` block, so that the plain kernel is allowed"),
            "use float16 inputs",
        ),
    ),
    bfloat16(
        "CUDA Device does not support bfloat16",
        "RuntimeError: Current CUDA Device does not support bfloat16.",
        "PyTorch, amp/autocast_mode.py",
        fixes=("use `torch.float16` in `autocast`",),
    ),
    Sign(
        "Required aspect fp64 is not supported",
        "RuntimeError: Required aspect fp64 is not supported on the device",
        "PyTorch on XPU, public bug reports",
        title="this Intel GPU does not have float64",
    ),
    Sign(
        "_STATUS_NOT_SUPPORTED",
        "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_SUPPORTED",
        _REPORTS,
        before="CU(?:DNN|BLAS|SPARSE)|HIPBLAS",
        unless=r"Plan failed with|Warning|cudnn_status:|[Ff]alling back",
        rank=Rank.WEAK,
        title="a GPU maths library does not take this input's size, layout or dtype",
        fixes=("try a smaller batch", "pass `x.contiguous()`, in float32", UPGRADE),
    ),
    Sign(
        "implemented for the XPU device",
        "NotImplementedError: The operator 'aten::linalg_eig' is not currently"
        " implemented for the XPU device.",
        "PyTorch on XPU, public bug reports",
        before=r"operator '(?P<_op>[^']{1,80})' is not \w+ ",
        title="Intel's GPU backend does not have `{_op}`",
        fixes=(UPGRADE, ON_CPU),
    ),
    Sign(
        "Unsupported dtype ",
        "RuntimeError: Unsupported dtype Half",
        _REPORTS,
        before=r"RuntimeError(?:: |\(['\"])",
        then=r"(?P<_dtype>Half|BFloat16|torch\.float16)\b",
        rank=Rank.WEAK,
        title="this operation does not take `{_dtype}` on this device",
    ),
    _fft(
        "cuFFT doesn't support tensor of type",
        "RuntimeError: cuFFT doesn't support tensor of type: BFloat16",
        then=": (?:BFloat16|Half)",
    ),
    _fft(
        "powers of two when computing in half precision",
        "RuntimeError: cuFFT only supports dimensions whose sizes are powers of two when"
        " computing in half precision, but got a signal size of[30, 50]",
    ),
    Sign(
        "You are likely triggering this with tensor backend",
        "NotImplementedError: convolution_overrideable not implemented. You are likely"
        " triggering this with tensor backend other than CPU/CUDA/MKLDNN",
        _TORCH,
        title="PyTorch has no convolution for the device that this input is on",
        fixes=("check that the model and its input are on the same device", UPGRADE, ON_CPU),
    ),
    Sign(
        "User specified an unsupported autocast device_type '",
        "RuntimeError: User specified an unsupported autocast device_type 'mps'",
        _REPORTS,
        then=r"(?P<_device>mps|xpu|xla)'",
        title="this PyTorch has no mixed precision for `{_device}`",
        fixes=(UPGRADE, "turn mixed precision off, or remove the `autocast` block"),
    ),
    Sign(
        "AutocastCPU only support Bfloat16",
        "RuntimeError: Currently, AutocastCPU only support Bfloat16 as the autocast_cpu_dtype",
        _REPORTS,
        title="on the CPU, this PyTorch has mixed precision in bfloat16 only",
        fixes=("use `torch.bfloat16` in `autocast`, or turn mixed precision off", _HAS_GPU),
    ),
    Sign(
        "Error: Not implemented on the CPU",
        "RuntimeError: Not implemented on the CPU",
        "PyTorch extensions, public bug reports",
        title="a compiled extension has this operation for the GPU only",
        fixes=("move the model and its inputs to the GPU", _HAS_GPU),
    ),
    Sign(
        "Double type is not supported on this platform",
        "error: Double type is not supported on this platform.",
        "PyTorch on XPU, public bug reports",
        title="this Intel GPU does not have float64",
    ),
    Sign(
        "CPU not supported",
        "RuntimeError: CPU not supported",
        "PyTorch extensions, public bug reports",
        before=r"(?:RuntimeError:|report a bug to PyTorch\.) ",
        then=r"(?! (?:by|for|on)\b)",
        title="a compiled extension has this operation for the GPU only",
        fixes=("move the model and its inputs to the GPU", _HAS_GPU),
    ),
    Sign(
        "cutlassF: no kernel found to launch",
        "RuntimeError: cutlassF: no kernel found to launch!",
        _REPORTS,
        title="this GPU has no attention code for this dtype, most often bfloat16",
        finding="A T4, P100 or V100 has float16, but not bfloat16.",
        fixes=("load the model in `torch.float16` or `torch.float32`", UPGRADE),
    ),
    Sign(
        "is not supported for torch.Generator",
        "RuntimeError: Device type MPS is not supported for torch.Generator() api.",
        "PyTorch, torch/csrc/Generator.cpp",
        before=r"Error: Device type (?!CUDA)\w+ ",
        title="this PyTorch has no random generator for this device",
        fixes=('use `torch.Generator("cpu")`, and move what it makes to the device', UPGRADE),
    ),
    Sign(
        "`fused=True` requires all the params",
        "RuntimeError: `fused=True` requires all the params to be floating point Tensors",
        "PyTorch, torch/optim",
        before="Error: ",
        title="the fused optimizer does not work on these parameters' device or dtype",
        fixes=(
            "if the model belongs on a GPU, move it there before making the optimizer",
            'otherwise leave out `fused=True`; in transformers, pass `optim="adamw_torch"`',
        ),
    ),
    Sign(
        "StorageSharing.cpp",
        "cuda runtime error (801) : operation not supported at StorageSharing.cpp:247",
        _REPORTS,
        before=r"operation not supported (?:on this OS )?at \S*",
        title="this system, most often Windows, cannot share GPU tensors between processes",
        fixes=("pass `num_workers=0`", "or send tensors on the CPU, and move them afterwards"),
    ),
)
