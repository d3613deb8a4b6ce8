"""Horovod's messages."""

from __future__ import annotations

from accel_magic.diagnose.rule import Rank, Sign

_SOURCE = "Horovod, its source and public bug reports"
_EARLIER = "look for an earlier error in every worker's output"

SIGNS = (
    Sign(
        "were submitted to be reduced, gathered",
        "WARNING: One or more tensors were submitted to be reduced, gathered or broadcasted by"
        " subset of ranks and are waiting for remainder of ranks for more than 90 seconds.",
        "Horovod, public bug reports",
        rank=Rank.WARNING,
        title="some workers are still waiting for the others",
        fixes=(_EARLIER, "make every worker run the same number of batches"),
        foresees="hang",
    ),
    Sign(
        ", but another rank ",
        "Mismatched data types: One rank had type float32, but another rank had type float16.",
        _SOURCE,
        before=r"Mismatched [^:]{1,60}: One rank [^<\"]{1,100}",
        title="the workers disagree about a tensor that they share",
        fixes=("give every worker the same model, dtypes and kind of device",),
    ),
    Sign(
        "Horovod has been shut down. This ",
        "UnknownError: Horovod has been shut down. This was caused by an exception on one of the"
        " ranks",
        _SOURCE,
        then="(?:was|has been) caused by",
        rank=Rank.SYMPTOM,
        title="another worker failed or finished early",
        fixes=(_EARLIER,),
    ),
)
