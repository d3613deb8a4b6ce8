"""How far a long run has come, and how long it may take."""

from typing import Literal, NamedTuple

Trainer = Literal["transformers", "lightning", "keras"]
Precision = Literal["float16", "mixed_float16", "bfloat16", "float32"]


class Bar(NamedTuple):
    """One drawing of a progress bar, or one line that counts epochs or steps."""

    seconds: float  # since the cell began
    done: int
    total: int
    epoch: int | None = None  # as its own label counts them, from 0
    epochs: int | None = None
    counts_epochs: bool = False  # `done` and `total` are epochs
    whole_run: bool = False  # its steps are those of all its `epochs`
    evaluates: bool = False  # which not every epoch need do


class Loss(NamedTuple):
    """One printing of the training loss."""

    seconds: float
    text: str
    redrawn: bool = False  # on a bar, which may show one value many times


class Run(NamedTuple):
    """What the running code says of its own course."""

    trainer: Trainer | None = None
    epoch: int | None = None  # of the loop that makes the bars, from 0
    epochs: int | None = None
    steps: int | None = None  # in all epochs
    shared_bar: bool = False  # a bar or a count began before that loop, and may span all of it
    repeats: bool = False  # that loop, or the trainer, runs inside another
    fold: int | None = None  # of that one, from 0, if it runs every fold alike
    folds: int | None = None
    longest_s: float | None = None  # after which the trainer stops by itself
    saves: bool | None = None  # checkpoints, as it goes
    may_stop_early: bool = False
    precision: Precision | None = None
    clips_gradients: bool = False
    nan_shown_as_zero: bool = False  # the Trainer logs 0 for steps whose loss was NaN


class Deadline(NamedTuple):
    unix_time: float
    source: Literal["setting", "slurm", "kaggle", "colab"]
    assumed_hours: int | None = None  # a platform's usual limit
