"""Advice for what the program was doing, in its own names and its library's own settings."""

from __future__ import annotations

from accel_magic.diagnose.memory.shortage import Shortage
from accel_magic.diagnose.memory.workloads import arrays, inference, loading, tables, training
from accel_magic.diagnose.memory.workloads.plan import Plan as Plan


def plan_for(shortage: Shortage) -> Plan | None:
    """None where nothing more is known than the message says."""
    workload = shortage.workload
    match workload.phase:
        case "loading" if workload.weights:
            return loading.plan(shortage, workload.weights)
        case "table" if workload.table:
            return tables.plan(shortage, workload.table)
        case "optimizer":
            return training.optimizer_plan(shortage)
        case "forward" | "backward":
            return training.step_plan(shortage)
        case "evaluation":
            return inference.evaluation_plan(shortage)
        case "generation":
            return inference.generation_plan(shortage)
    return arrays.plan(shortage)
