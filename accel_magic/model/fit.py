"""What `%accel fit` measured."""

from typing import Literal, NamedTuple

Change = Literal[
    "mixed precision",
    "gradient checkpointing",
    "mixed precision and gradient checkpointing",
    "an optimizer without state",
]


class Option(NamedTuple):
    """The largest batch under one change to the code, or under none."""

    change: Change | None
    largest_batch: int  # 0 if a batch of 1 does not fit
    peak_bytes: int | None  # of the room, at that batch or else at 1; None if 1 could not run
    how: str = ""  # the change, in the words of the user's library


class Fit(NamedTuple):
    device: str
    room_bytes: int  # what is free, and what a rerun of the step lets go of
    batch_size: int  # of the step that failed or was profiled
    options: tuple[Option, ...]  # the first is the code as it stands
    retry_batch: int  # the first's batch, but under accumulation where the library has that
    execution_count: int | None = None
    training: bool = True
    tried: tuple[int, ...] = ()  # the batch sizes that were run, or compiled
    compiled: bool = False  # the figures are a compiler's plan, and nothing ran
    leftovers: tuple[str, ...] = ()  # variables whose memory is part of the room once deleted
    leftover_bytes: int = 0
    notes: tuple[str, ...] = ()
