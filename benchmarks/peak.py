"""What `%%accel memory` costs: python -m benchmarks.peak.

Each figure is the kernel's CPU time under the magic, over the same without it.
"""

import tempfile

from benchmarks.measuring import kernel_in, spread
from tests.support.kernel import environment

ROUNDS = 7
SET_UP = """
import time, numpy, pandas, torch
from torch import nn
torch.set_num_threads(1)
mlp = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1))
encoder = nn.Sequential(*(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in "ab"))
optimizers = {model: torch.optim.AdamW(model.parameters(), 0.0) for model in (mlp, encoder)}
def train(model, batch, steps):
    started = time.process_time()
    for _ in range(steps):
        optimizers[model].zero_grad(); model(batch).mean().backward(); optimizers[model].step()
    return time.process_time() - started
def timed(action):
    started = time.process_time(); action()
    return time.process_time() - started
def count():
    total = 0
    for n in range(300_000):
        total += n
array = numpy.ones(2**23)
table = pandas.DataFrame({"key": numpy.arange(2**21) % 1000, "value": 1.0})
"""
_TRAINING = ("its 2 traced steps", "the rest of the loop")
CELLS = {
    "A tiny MLP": (_TRAINING, "[train(mlp, torch.ones(64, 256), n) for n in (2, 200)]"),
    "An encoder": (_TRAINING, "[train(encoder, torch.ones(16, 128, 128), n) for n in (2, 4)]"),
    "Cells that are traced throughout": (
        ("NumPy", "pandas", "a loop of plain Python"),
        "[timed(lambda: (numpy.sin(array) + array).sum()),"
        " timed(lambda: table.sort_values('key').groupby('key').mean()), timed(count)]",
    ),
}


def times(kernel, header, expression):
    kernel.run(f"{header}times = {expression}")
    return kernel.evaluate("times")


def main():
    with tempfile.TemporaryDirectory() as folder, kernel_in(folder, environment(folder)) as kernel:
        kernel.load().run(SET_UP)
        for title, (parts, expression) in CELLS.items():
            times(kernel, "%%accel memory\n", expression)  # to warm up
            rounds = [
                (times(kernel, "%%accel memory\n", expression), times(kernel, "", expression))
                for _ in range(ROUNDS)
            ]
            print(f"\n{title}, under `%%accel memory` against without")
            for index, part in enumerate(parts):
                print(f"  {part:24} {spread([ours[index] / bare[index] for ours, bare in rounds])}")


if __name__ == "__main__":
    main()
