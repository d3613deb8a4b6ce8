"""The advice and the patterns that the TPU's messages share."""

from __future__ import annotations

from accel_magic.diagnose.setup.installs import with_tensorflow_on_tpu

ATTACH = "check with `%accel status` that this session has a TPU, and switch to one if not"
LOCAL = with_tensorflow_on_tpu(
    'on a TPU VM, as hosted notebooks now are, use `TPUClusterResolver(tpu="local")`'
)
AGAIN = "start a new session, and run the notebook again from the top"
# gRPC's words are everybody's, so they count only beside a sign of a TPU.
OF_A_TPU = (
    r"(?<!using: 0 )\bTPU(?! available: F)|tpu_(?:worker|driver)|torch_xla|xla_client|:8470\b"
    r"|from (?:in|out)feed"
)
