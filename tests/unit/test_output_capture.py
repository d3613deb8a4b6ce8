"""Progress bars do not push a message out of the part of the output that is read."""

import pytest

from accel_magic.shell.output_capture import OutputCapture

MESSAGE = "RuntimeError: CUDA error: an illegal memory access was encountered"
TQDM = "train:  41%|████      | 410/1000 [00:04<00:05, 99.80it/s, loss=0.25]"
KERAS_2 = " 41/100 [====>.....] - ETA: 3s - loss: 0.6931 - accuracy: 0.5000"
KERAS_3 = "\x1b[1m1/1\x1b[0m \x1b[32m━━━━━━━━\x1b[0m\x1b[37m\x1b[0m \x1b[1m0s\x1b[0m 52ms/step"


def captured(*writes):
    capture = OutputCapture()
    for text in writes:
        capture.add("stderr", text)
    return capture.take()


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(
    "update",
    [
        f"\r{TQDM}",
        f"\n\r{TQDM}\x1b[A",  # the inner of two
        "step 410 of 1000, loss 0.25\r",
        "\b" * len(KERAS_2) + f"\r{KERAS_2}",
        f"{KERAS_2}\n",
        f"\r{KERAS_3}\r{KERAS_3}\r\n",
    ],
)
def test_a_message_between_long_bars_is_kept(update, at_once):
    bar = [update * 5000] if at_once else [update] * 5000
    text = captured(*bar, f"\n{MESSAGE}\n", *bar)
    assert MESSAGE in text and len(text) < 1000


@pytest.mark.parametrize("bar", [TQDM, KERAS_2, KERAS_3])
def test_a_message_on_a_bars_own_line_is_kept(bar):
    assert f"{bar}Killed\n" in captured(f"\r{bar}", "Killed\n", f"\r{bar}")


def test_a_terminals_line_ends_overwrite_nothing():
    assert captured("one\r", "\ntwo\r\r\nthr", "ee") == "one\ntwo\nthree"


def test_a_line_without_end_is_bounded():
    assert len(captured(*["." * 1000] * 1000)) < 90_000
