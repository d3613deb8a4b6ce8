"""Tells whether the values that a kernel checks are out of range, and what would mend them."""

from __future__ import annotations

from typing import NamedTuple

from accel_magic.model.checked import Checked

_MARKS = (-1, 255)  # what data sets write for "no label"
_MOST_LISTED = 4


class BadValue(NamedTuple):
    cause: str
    title: str
    finding: str
    fix: str
    value: float


def judge(checked: Checked) -> BadValue | None:
    """None unless a value is surely out of range."""
    values = [value for value in checked.values if value != checked.ignored]
    if checked.role == "targets":
        return _targets(checked, values)
    if checked.role == "lengths":
        return _lengths(checked, int(max(values, default=0)))
    if any(value % 1 for value in values):  # probabilities of classes, which are not checked
        return None
    numbers = list(map(int, values))
    outside = [number for number in numbers if not 0 <= number < checked.size]
    if not outside:
        return None
    return (_labels if checked.role == "labels" else _ids)(checked, numbers, outside)


def _quoted(name: str | None, otherwise: str) -> str:
    return f"`{name}`" if name else otherwise


def _spread(values: list[int]) -> str:
    if len(values) > _MOST_LISTED or values[-1] - values[0] + 1 == len(values) > 2:
        return f"{values[0]} to {values[-1]}"
    *rest, last = map(str, values)
    return f"{', '.join(rest)} and {last}" if rest else last


def _labels(checked: Checked, labels: list[int], outside: list[int]) -> BadValue:
    size, inside = checked.size, [label for label in labels if 0 <= label < checked.size]
    # -1, 0 and 1 for three outputs are three classes.
    shifted = len(labels) == size and (labels[0], labels[-1]) == (-1, size - 2)
    is_mark = len(outside) == 1 and outside[0] in _MARKS and outside[0] != size
    marked = is_mark and len(inside) > 1 and not shifted
    spread = f"{_spread(inside)}, and also {outside[0]}" if marked else _spread(labels)
    outputs = f"{size} outputs: 0 to {size - 1}" if size > 1 else "1 output, for label 0 alone"
    return BadValue(
        "label-out-of-range",
        "a class label is outside the range of the model's outputs",
        f"{_quoted(checked.holder, 'The data')} has label{'s' * (len(labels) > 1)} {spread}, and"
        f" {_quoted(checked.model, 'the model')} has {outputs}.",
        _ignoring(checked, outside[0]) if marked else _renumbering(checked, labels),
        outside[-1],
    )


def _ignoring(checked: Checked, mark: int) -> str:
    if checked.pretrained or checked.ignored != -100:
        return (
            f"if {mark} stands for no label, write {checked.ignored} instead: the loss skips that"
        )
    loss = _quoted(checked.loss, "the loss")
    return f"if {mark} stands for no label, give {loss} `ignore_index={mark}`"


def _renumbering(checked: Checked, labels: list[int]) -> str:
    size, low, high, count = checked.size, labels[0], labels[-1], len(labels)
    data, model = _quoted(checked.holder, "the data"), _quoted(checked.model, "the model")

    def widen(outputs: int) -> str:
        if checked.pretrained:
            return f"load {model} with `num_labels={outputs}`"
        return f"give the last layer of {model} {outputs} outputs"

    if (low, high) == (1, size) and size > 1:
        subtract = f"subtract 1 from the labels in {data}, so that they run from 0 to {size - 1}"
        return subtract if checked.whole or count == size else f"if no label is 0, {subtract}"
    if not checked.whole:  # the rest may hold other labels
        if count > size and low >= 0:
            return f"{widen(high + 1)} or more"
        wider = f", or {widen(high + 1)} or more" if low >= 0 else ""
        return f"number the classes from 0 to {size - 1}{wider}"
    if low == 0 and high < 2 * count:
        return widen(high + 1)
    renumber = f"renumber the {count} labels in {data} from 0 to {count - 1}"
    if count == 1:
        renumber = f"renumber the labels in {data} from 0"
    elif high - low + 1 == count:
        step = f"subtract {low} from" if low > 0 else f"add {-low} to"
        renumber = f"{step} the labels in {data}, so that they run from 0 to {count - 1}"
    return f"{renumber}, and {widen(count)}" if count > size else renumber


def _ids(checked: Checked, ids: list[int], outside: list[int]) -> BadValue:
    size, model = checked.size, _quoted(checked.model, "the model")
    worst = outside[0] if outside[0] < 0 else outside[-1]
    has = (
        f"{_quoted(checked.holder, 'The data')} has ids {'down' if worst < 0 else 'up'} to {worst}"
    )
    if checked.padding:
        has = f"Batches are padded with id {worst}"
    if worst < 0:
        fix = (
            f"replace {worst} in the inputs with an id from 0 to {size - 1}, such as the padding's"
        )
    elif checked.tokenizer and checked.model:
        fix = (
            f"call `{checked.model}.resize_token_embeddings(len({checked.tokenizer}))` before"
            " training, or use the model's own tokenizer if this is another's"
        )
    elif checked.pretrained:
        fix = f"use the tokenizer that belongs to {model}, or `resize_token_embeddings` to add rows"
    else:
        more = "" if checked.whole else " or more"
        embedding = _quoted(checked.model, "the embedding")
        fix = f"create {embedding} with `num_embeddings={worst + 1}`{more}"
    return BadValue(
        "lookup-out-of-range",
        "an id is outside the embedding that it looks up",
        f"{has}, and {model} has {size} embeddings: 0 to {size - 1}.",
        fix,
        worst,
    )


def _lengths(checked: Checked, longest: int) -> BadValue | None:
    if longest <= checked.size:
        return None
    return BadValue(
        "lookup-out-of-range",
        "an input is longer than the model has positions for",
        f"{_quoted(checked.holder, 'The data')} has an input of {longest} tokens, and"
        f" {_quoted(checked.model, 'the model')} has {checked.size} positions.",
        f"tokenize with `truncation=True, max_length={checked.size}`",
        longest,
    )


def _targets(checked: Checked, targets: list[float]) -> BadValue | None:
    if not targets or 0 <= targets[0] <= targets[-1] <= 1:
        return None
    low, high, data = targets[0], targets[-1], _quoted(checked.holder, "the data")
    if len(targets) == 2:
        fix = f"map the targets in {data} from {low:g} and {high:g} to 0 and 1"
    elif low >= 0 and high == 255:
        fix = f"divide the targets in {data} by 255"
    else:
        fix = f"bring the targets in {data} within 0 to 1, or use a loss that is made for them"
    return BadValue(
        "not-a-probability",
        "binary cross-entropy was given a value outside 0 to 1",
        f"{_quoted(checked.holder, 'The data')} has targets from {low:g} to {high:g}, and the loss"
        " takes 0 to 1.",
        fix,
        low if low < 0 else high,
    )
