"""The retry with fewer worker processes."""

from __future__ import annotations

from accel_magic.diagnose.retry.batches import set_argument, set_variable
from accel_magic.diagnose.retry.draft import Draft
from accel_magic.model.changes import FewerWorkers


def fewer_workers(draft: Draft, change: FewerWorkers) -> str:
    setting = change.setting
    (set_variable if setting.is_variable else set_argument)(draft, setting, change.number)
    return f"`{setting.name}` is {change.number}, so the work takes longer."
