"""Has PyTorch on the CPU report a value that is out of range as a card does: without the value."""

import functools

import torch

MESSAGE = "CUDA error: device-side assert triggered"
CHECKING = ("cross_entropy", "nll_loss", "embedding", "binary_cross_entropy")


def play_card(replace=setattr):
    for name in CHECKING:
        replace(torch.nn.functional, name, _as_on_a_card(getattr(torch.nn.functional, name)))


def _as_on_a_card(function):
    @functools.wraps(function)
    def checked(*arguments, **options):
        try:
            return function(*arguments, **options)
        except (IndexError, RuntimeError) as error:
            if not any(words in str(error) for words in ("out of", "between 0 and 1")):
                raise
        raise RuntimeError(MESSAGE)

    return checked


def surface():
    """An error that a card reports late, and that the data at hand need not have caused."""
    raise RuntimeError(MESSAGE)
