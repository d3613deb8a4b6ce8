"""tpu-local-files: a remote TPU was asked for a file on the notebook's own disk."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rank, Rule, Sign

RULE = Rule(
    page=Finding(
        code="tpu-local-files",
        title="the TPU is another machine, and cannot use this one's files",
        findings=(
            "A remote TPU runs the input pipeline and writes checkpoints itself. It reaches Google"
            " Cloud Storage, but not the notebook's disk or a mounted Drive.",
            "Libraries also use local folders unasked: for TensorFlow Hub's models, for datasets"
            " that they download, and for logs. A TPU VM has no such limit.",
        ),
        fixes=(
            "keep data, checkpoints and logs in a Cloud Storage bucket, and use `gs://` paths",
            'to save or load a model locally, pass `experimental_io_device="/job:localhost"` in its'
            " options",
            "read a small dataset into memory, and use `tf.data.Dataset.from_tensor_slices`",
        ),
    ),
    signs=(
        Sign(
            "[local]",
            before=r"scheme \\?['\"]?",
            then=r"\\?['\"]? not implemented(?: \(file: '(?P<_file>[^']{1,300})')?",
            rank=Rank.ROOT,
            finding="It was asked for `{_file}`.",
            example="UnimplementedError: File system scheme '[local]' not implemented"
            " (file: 'data/a.tfrec')",
            source="TensorFlow, public bug reports",
        ),
    ),
    near_misses=("UnimplementedError: File system scheme 's3' not implemented (file: 's3://b/a')",),
)
