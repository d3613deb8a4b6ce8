"""Values that a kernel checks against a layer's size, as far as they are still in RAM."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["labels", "token ids", "lengths", "targets"]


@dataclass(frozen=True)
class Checked:
    """One input of a loss or of an embedding. It may well be in range."""

    role: Role
    holder: str | None  # the user's name for the data
    values: tuple[float, ...]  # distinct and ascending; of very many, those at either end
    whole: bool  # False for a single batch, or for a part of a large data set
    model: str | None  # the user's name for it
    size: int  # outputs, embeddings or positions
    loss: str | None = None
    ignored: int | None = None  # the loss's `ignore_index`
    pretrained: bool = False  # a model of transformers
    tokenizer: str | None = None  # one that has more tokens than the model
    padding: bool = False  # the value is what the collator pads with
