"""The messages of libraries that check for NaN and infinity."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.wordings import IF_YOU_GET

CHECK_DATA = "check the inputs and labels for NaN and infinity"
LOWER_RATE = "make or load the model again, and train it with a tenth of the learning rate"
WIDER = "if it runs in float16, use bfloat16 or float32"
_LOAD_WIDER = Fix(
    FixKind.CAST, "if the model is in float16, which overflows, load it in bfloat16 or float32"
)
_TORCH, _TENSORFLOW = "PyTorch 2.13, ", "TensorFlow 2.22, "
_GUARD = (
    "keep what goes into a logarithm, a root, a power or a division away from zero, for example"
    " by adding 1e-6"
)

_sign = partial(Sign, unless=IF_YOU_GET)
_sampling = partial(
    _sign,
    cause="probabilities",
    title="the probabilities to sample from are NaN, infinite or negative",
    finding="The fault is earlier, in the scores that they were made from. Sampling only finds it,"
    " so `do_sample=False` would hide it and give nonsense.",
    fixes=(
        _LOAD_WIDER,
        "if you set `temperature`, keep it at 0.1 or more",
        "if the model is split over several GPUs, try it on one; if you trained it, check that"
        " its loss was never NaN",
    ),
)
_loss = partial(_sign, cause="loss", title="the loss is NaN or infinite")
_gradients = partial(_sign, cause="gradients", title="the gradients are NaN or infinite")
_operation = partial(
    _sign, title="`{_op}` gave NaN or infinity", fixes=(_GUARD, CHECK_DATA, LOWER_RATE)
)
_scale = partial(
    _gradients,
    title="the gradients overflow float16 even at the smallest loss scale",
    fixes=("train in bfloat16 or float32", LOWER_RATE, CHECK_DATA),
)
_image = partial(
    _sign,
    title="the image model gave NaN, which makes a black picture",
    fixes=("if it runs in float16, run it in bfloat16 or float32, above all its VAE",),
)

_PYTORCH = (
    _sampling(
        "probability tensor contains either",
        "RuntimeError: probability tensor contains either `inf`, `nan` or element < 0",
        _TORCH + "aten/src/ATen/native/Distributions.cpp",
        before=r"(?<!Assertion `)(?<!Assertion )",  # on a GPU, which is a device-side assert
    ),
    _sampling(
        "invalid multinomial distribution (encountering",
        "RuntimeError: invalid multinomial distribution (encountering probability entry < 0)",
        _TORCH + "aten/src/ATen/native/cpu/MultinomialKernel.cpp",
    ),
    _sign(
        "but found invalid values:",
        "ValueError: Expected parameter loc (Tensor of shape (2,)) of distribution Normal() to"
        " satisfy the constraint Real(), but found invalid values:\ntensor([nan, nan])",
        _TORCH + "torch/distributions/distribution.py",
        then=r" ?(?:Parameter containing: )?(?:tensor\([^)]{0,1200}?)?\bnan\b",
        cause="probabilities",
        title="a distribution was given NaN",
        finding="If a network gave these values, its input or its weights hold NaN already.",
    ),
    _sign(
        "has invalid values",
        "ValueError: The parameter loc has invalid values",
        "PyTorch 1.8, torch/distributions/distribution.py",
        before=r"The parameter (?:loc|logits) ",  # which may be anything but NaN
        cause="probabilities",
        title="a distribution was given NaN",
    ),
    _operation(
        "returned nan values in its",
        "RuntimeError: Function 'SqrtBackward0' returned nan values in its 0th output.",
        _TORCH + "torch/csrc/autograd/engine.cpp",
        before=r"(?:Function '(?P<_op>[\w:]+)' )?",
        cause="gradients",
        title="the backward pass gave NaN in `{_op}`",
        finding="Anomaly detection prints the forward line of that operation in a warning. If the"
        " loss was NaN already, or a gradient scaler is in use, the operation is not at fault.",
    ),
    _gradients(
        "is non-finite, so it cannot be clipped",
        "RuntimeError: The total norm of order 2.0 for gradients from `parameters` is non-finite,"
        " so it cannot be clipped.",
        _TORCH + "torch/nn/utils/clip_grad.py",
        fixes=(
            "with a gradient scaler, which skips such steps, pass `error_if_nonfinite=False`",
            CHECK_DATA,
            LOWER_RATE,
        ),
    ),
)

_TENSORFLOW_AND_JAX = (
    _sign(
        "Tensor had ",
        "InvalidArgumentError: logits : Tensor had NaN values [Op:CheckNumerics]",
        _TENSORFLOW + "core/kernels/check_numerics_op.cc",
        then=r"[-+]?(?:NaN|Inf)[-+,\w ]{0,20} values",
    ),
    _sign(
        " in summary histogram for",
        "InvalidArgumentError: Nan in summary histogram for: dense/kernel_0",
        _TENSORFLOW + "core/kernels/summary_op.cc",
        before="Nan|Infinity",
        title="the weights or values that TensorBoard was to draw are NaN or infinite",
    ),
    _operation(
        "Detected Infinity or NaN in output",
        '!!! Detected Infinity or NaN in output 0 of eagerly-executing op "Log"',
        _TENSORFLOW + "python/debug/lib/check_numerics_callback.py",
        then=r'(?: \d+ of [\w-]+ op "(?P<_op>\w+)")?',
    ),
    _loss(
        "NaN loss during training.",
        "NanLossDuringTrainingError: NaN loss during training.",
        _TENSORFLOW + "python/training/basic_session_run_hooks.py",
        before="Error: ",
    ),
    _loss(
        "Model diverged with loss = NaN",
        "ERROR:tensorflow:Model diverged with loss = NaN.",
        _TENSORFLOW + "python/training/basic_session_run_hooks.py",
    ),
    _loss(
        "Invalid loss, terminating training",
        "Batch 7: Invalid loss, terminating training",
        "Keras 3.16, callbacks/terminate_on_nan.py",
    ),
    _operation(
        "nvalid value (",
        "FloatingPointError: invalid value (nan) encountered in jit(log)",
        "JAX 0.10, _src/pjit.py",
        then=r"(?:nan|inf)\) encountered in (?:jit\()?(?P<_op>[\w<>]+)?",
    ),
    _operation(
        "nan generated by primitive",
        "JaxRuntimeError: nan generated by primitive: log.",
        "JAX 0.10, _src/checkify.py",
        then=r":? (?P<_op>\w+)",
    ),
)

_TRAINERS = (
    _loss(
        "is not finite. Previous best value",
        "Monitored metric val_loss = nan is not finite. Previous best value was 0.412.",
        "Lightning 2.6, pytorch/callbacks/early_stopping.py",
        title="training stopped, since the metric that it watches is NaN or infinite",
    ),
    _sign(
        "inf/nan detected, aborting",
        "ValueError: DebugUnderflowOverflow: inf/nan detected, aborting as there is no point",
        "transformers 5.27, debug_utils.py",
        fixes=(WIDER, CHECK_DATA, LOWER_RATE),
    ),
    _scale(
        "Current loss scale already at minimum",
        "Exception: Current loss scale already at minimum - cannot decrease scale anymore.",
        "DeepSpeed 0.14, runtime/fp16/loss_scaler.py",
    ),
    _scale(
        "Minimum loss scale reached",
        "FloatingPointError: Minimum loss scale reached (0.0001). Your loss is probably exploding.",
        "fairseq 0.12, optim/dynamic_loss_scaler.py",
    ),
    _loss(
        ", stopping training",
        "Loss is nan, stopping training",
        "torchvision 0.20, references/detection/engine.py",
        before=r"Loss is -?(?:nan|inf)",
    ),
    _sign(
        "Training has diverged",
        "FloatingPointError: Predicted boxes or scores contain Inf/NaN. Training has diverged.",
        "Detectron2 0.6, modeling/proposal_generator/proposal_utils.py",
        before=r"(?i:inf|nan)\. ",
    ),
    _sign(
        "probabilities contain NaN",
        "ValueError: probabilities contain NaN",
        "NumPy 2.4, random/mtrand.pyx",
        cause="probabilities",
        title="the probabilities to sample from hold NaN",
        fixes=(
            "check what they were made from: dividing by a sum of zero gives NaN, and so does a"
            " softmax whose `exp` overflows",
            f"if a network in training gave them, {LOWER_RATE}",
        ),
    ),
    _sign(
        "Encountered NaN.",
        "RuntimeError: Encountered NaN.",
        "fastText 0.9, src/densematrix.h",
        before=r"(?:Error|what\(\)): ",
        fixes=("train again with a tenth of the learning rate",),
    ),
    _image(
        " NaNs was produced in ",
        "NansException: A tensor with all NaNs was produced in VAE.",
        "Stable Diffusion web UI 1.9, modules/devices.py",
    ),
    _image(
        "invalid value encountered in cast",
        "diffusers/image_processor.py:90: RuntimeWarning: invalid value encountered in cast",
        "diffusers 0.30, image_processor.py",
        before=r"diffusers[/\\]\S*(?:image_processor|pil_utils)\.py:\d+: RuntimeWarning: ",
        rank=Rank.WARNING,
    ),
)

# Training loops check for themselves, each in its own words.
_LEAD = r"(?:error: |rank \d+[\w, .-]{0,60}: )?"
_WORDS = r"[\w/`#, -]{0,45}?"
_BAD = r"\b(?:nans?|inf|non-?finite|not finite)\b"
_WHAT = r"(?:loss(?:es)?|grad(?:ient)?s?|logits)\b"
_OWN_CHECKS = tuple(
    _sign(
        anchor,
        f"{start}{anchor}{example}",
        "Keras 3.16, callbacks/terminate_on_nan.py; Detectron2 0.6, engine/train_loop.py; others",
        before=r"(?<!Name)(?<!Key)(?<!Type)(?<!Syntax)(?<!Attribute)(?<!Import)",
        then=rf"(?i:{_LEAD}{_WORDS}{first}{_WORDS}{second})",
        rank=Rank.WEAK,
    )
    for start, anchor in (("Runtime", "Error: "), ("", "Exception: "))
    for first, second, example in (
        (_WHAT, _BAD, "Loss became infinite or NaN at iteration=12!"),
        (_BAD, _WHAT, "NaN or Inf loss encountered at batch 3."),
    )
)

# No finite loss follows before the next run begins.
_STAYS_SO = r"\b(?!(?:(?!Epoch 1/).)*?\b(?i:(?:train\w*_)?loss)\w*'? ?[:=] ?'?-?\d)"
_PRINTED = tuple(
    _loss(
        anchor,
        f"Epoch 3: {anchor}",
        "Keras 3.16, utils/progbar.py; tqdm 4.70, std.py; transformers 5.27, trainer_callback.py",
        before=r"(?<![\w/])(?<!(?i:val|est|lid|ion) )(?:train(?:ing)?[_/])?",
        then=_STAYS_SO,
        rank=Rank.WARNING,
        certain=False,
        title="the training loss is NaN, so the model is learning nothing",
    )
    for anchor in (
        *("loss: nan", "Loss: nan", "loss=nan", "loss = nan"),
        *("loss': nan", "loss': 'nan", "loss_step=nan"),
    )
)

SIGNS = (*_PYTORCH, *_TENSORFLOW_AND_JAX, *_TRAINERS, *_OWN_CHECKS, *_PRINTED)
