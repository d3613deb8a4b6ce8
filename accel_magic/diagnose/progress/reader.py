"""Reads progress bars and losses from what a cell shows.

The patterns are compiled on first use, so that loading the extension does not pay for them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from accel_magic.model.progress import Bar, Loss

_MOST_LINES = 12  # of one message
_LONGEST_LINE = 600
_LONGEST_LABEL = 24  # beyond which it holds figures, such as the last validation's
_MOST_WIDGETS = 64
_CONTROL = r"\x1b\[[\d;?]*[A-Za-z]|\x08+"
_COUNT = r"(?<![\d.])(\d{1,12})/(\d{1,12})"
_TQDM = _COUNT + r" \[[\d:]+<"
_KERAS = r" *" + _COUNT + r" (?:━|\[[=>.]+\])"
# Lightning's: both epochs count from 0, and with no `max_epochs` the last is negative.
_RICH = r"Epoch (\d{1,9})(?:/(\d{1,9})|/-\d)? +[━╸╺ ]+ " + _COUNT
# "Step [10/2000]", "batch 10 of 2000", and the tutorials' "[640/60000 (1%)]".
_STEP = (
    r"(?i:\b(?:step|batch|iter(?:ation)?)[ :=\[]*|\[ *(?=\d+/ *\d+ \(\d+%\)\])|\] ?\[ *|\d +\[ *)"
    r"(\d{1,12}) *(?:/| of ) *(\d{1,12})\b"
)
_EPOCH = r"(?i)\bepoch[ :\[]*(\d{1,9})(?: ?(?:/|of) ?(\d{1,9}))?"
_TRAINER = r"<progress value='(\d{1,12})' max='(\d{1,12})'"
_NUMBER = r"[-+]?(?:nan|NaN|inf|\d+\.?\d*(?:e[-+]?\d+)?)\b"
# A table pads its columns and has no sign between name and value; pandas also writes "NaN".
_LOSS = (
    r"(?<![\w/.-])(?i:(?:(?:train|training|tr|avg|mean|running|total|batch|epoch)[_/])*"
    r"loss(?:_step|_epoch)?)['\"]?(?: ?[:=] *| is | (?!NaN))['\"\[]?(?:tensor\(|np\.float\d\d\()?"
    rf"({_NUMBER})"
)
_PHASE = r"(?i)\b(?:(train)|val(?:id\w*)?\b|test|eval|dev\b)"


def _evaluates(text: str) -> bool:
    """Whether the last phase that it names is not training."""
    phases = re.findall(_PHASE, text)
    return bool(phases) and not phases[-1]


class Reader:
    """Follows one cell. A bar's label and its figures can come in different messages."""

    def __init__(self) -> None:
        self._bars: list[Bar] = []
        self._losses: list[Loss] = []
        self._heading: tuple[int, int] | None = None  # "Epoch 3/50", until its bar is full
        self._next_label = ""
        self._labels: dict[str, str] = {}  # by widget
        self._row = ""

    def read(self, shown: Iterable[tuple[float, str, str]]) -> tuple[list[Bar], list[Loss]]:
        """Each is (seconds, where, text), where is "stream", "html" or a widget's id."""
        for seconds, where, text in shown:
            if where == "html":
                self._trainer(seconds, text)
            elif where == "stream":
                lines = [line for line in text.splitlines() if line.strip()]
                for line in lines[-_MOST_LINES:]:
                    self._line(seconds, re.sub(_CONTROL, "", line)[:_LONGEST_LINE])
            else:
                self._widget(seconds, where, text.replace("\u2007", " ").replace("&lt;", "<"))
        found = self._bars, self._losses
        self._bars, self._losses = [], []
        return found

    def _widget(self, seconds: float, widget: str, text: str) -> None:
        """tqdm sends the text on the bar's left if that changed, and then the one on its right."""
        if text.endswith("%"):
            self._next_label = text
        elif re.match(" *" + _TQDM, text):
            label = self._next_label or self._labels.get(widget, "")
            if len(self._labels) > _MOST_WIDGETS:
                self._labels.clear()
            self._labels[widget], self._next_label = label, ""
            self._line(seconds, f"{label} {text}"[:_LONGEST_LINE])

    def _line(self, seconds: float, line: str) -> None:
        bar = self._bar(seconds, line) if "/" in line else None
        if bar:
            self._bars.append(bar)
        redrawn = bool(bar and not bar.counts_epochs)
        if not redrawn and ("/" in line or " of " in line):
            self._step(seconds, line, bar)
        if "loss" in line.lower():
            self._loss(seconds, line, redrawn=redrawn)

    def _bar(self, seconds: float, line: str) -> Bar | None:
        if found := re.search(_RICH, line):
            epochs = int(found[2]) + 1 if found[2] else None
            return Bar(seconds, int(found[3]), int(found[4]), int(found[1]), epochs)
        if found := re.match(_KERAS, line):
            bar = Bar(seconds, int(found[1]), int(found[2]), *(self._heading or (None, None)))
            self._heading = self._heading if bar.done < bar.total else None
            return bar
        named = re.search(_EPOCH, line)
        counted = (max(0, int(named[1]) - 1), int(named[2])) if named and named[2] else None
        if found := re.search(_TQDM, line):
            evaluates = _evaluates(line[: found.start()].rpartition("%")[0][:_LONGEST_LABEL])
            bar = Bar(seconds, int(found[1]), int(found[2]), evaluates=evaluates)
            if counted and named and named.end() < found.start():
                return bar._replace(epoch=counted[0], epochs=counted[1])
            return bar
        if counted:
            self._heading = counted
            return Bar(seconds, *counted, counts_epochs=True)
        if re.match(_COUNT + " - ", line):  # an epoch's summary, in place of its bar
            self._heading = None
        return None

    def _step(self, seconds: float, line: str, epochs: Bar | None) -> None:
        """A printed count of steps, after any count of epochs on its line."""
        named = re.search(_EPOCH, line) if epochs else None
        if found := re.search(_STEP, line[named.end() - 1 if named else 0 :]):
            evaluates = _evaluates(line[:_LONGEST_LABEL])
            bar = Bar(seconds, int(found[1]), int(found[2]), evaluates=evaluates)
            if bar.done <= bar.total:
                self._bars.append(
                    bar._replace(epoch=epochs.done, epochs=epochs.total) if epochs else bar
                )

    def _loss(self, seconds: float, line: str, *, redrawn: bool) -> None:
        for found in re.finditer(_LOSS, line):
            if not _evaluates(line[: found.end()]):
                self._losses.append(Loss(seconds, found[1].lower(), redrawn))
                return

    def _trainer(self, seconds: float, html: str) -> None:
        """The first bar is the training's. Its table gains a row at each logging step."""
        found = re.search(_TRAINER, html)
        if not found:
            return
        epochs = re.search(r", Epoch [\d.]+/(\d{1,9})\]", html)
        bar = Bar(seconds, int(found[1]), int(found[2]), whole_run=True)
        self._bars.append(bar._replace(epochs=int(epochs[1])) if epochs else bar)
        row = re.findall(r"<td>([^<]*)</td>", html.rpartition("<tr>")[2])
        if "<th>Training Loss</th>" in html and len(row) > 1 and row[0] != self._row:
            self._row = row[0]
            if re.fullmatch(_NUMBER, row[1]):
                self._losses.append(Loss(seconds, row[1]))
