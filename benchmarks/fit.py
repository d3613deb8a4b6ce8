"""The error and time of `%accel fit`, beside Lightning's tuner: python -m benchmarks.fit.

Linux only. Each model gets a new kernel, with malloc as it comes and a limit on address space.
"""

import sys
import tempfile

from benchmarks.measuring import kernel_in, seconds
from tests.support import fits
from tests.support.kernel import environment
from tests.support.shortages import QUIET

ROOM_MIB, BATCH_SIZE, STEPS = 400, 128, 10  # the heap can still grow after the third step
TUNER = """
import logging, warnings, lightning
from lightning.pytorch.tuner import Tuner
warnings.simplefilter("ignore"); logging.getLogger("lightning.pytorch").setLevel("ERROR")
class Counted(lightning.LightningModule):
    def __init__(self, largest):
        super().__init__()
        self.layer, self.batch_size, self.largest, self.sizes = nn.Linear(1, 1), 2, largest, []
    def train_dataloader(self): return DataLoader(torch.ones(4096, 1), self.batch_size)
    def configure_optimizers(self): return torch.optim.SGD(self.parameters())
    def training_step(self, x, index):
        self.sizes.append(len(x))
        if len(x) > self.largest:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return self.layer(x).sum()
def tune(largest):
    module = Counted(largest)
    trainer = lightning.Trainer(logger=False, enable_progress_bar=False, enable_model_summary=False)
    Tuner(trainer).scale_batch_size(module, mode="binsearch")
    return module.sizes
"""
# Each size is tried in a fork, so that none inherits the heap that another left.
RUNS = f"""
def runs(size):
    if not (child := __import__("os").fork()):
        try: train(size, {STEPS}); __import__("os")._exit(0)
        finally: __import__("os")._exit(1)
    return __import__("os").waitpid(child, 0)[1] == 0
"""


def measure(kernel, model):
    """The batch given, whether it runs, the largest that does, and the times."""
    kernel.run(fits.IMPORTS + RUNS + "import gc; gc.unfreeze()")
    fits.prepare(kernel, fits.Model(model.setup, model.loop, room_mib=ROOM_MIB))
    assert not fits.runs(kernel, f"train({BATCH_SIZE})")
    found = {}
    fit_s = seconds(lambda: found.update(fits.fit(kernel)))
    given = found["options"][0]["largest_batch"]
    ran = kernel.evaluate(f"runs({given})")
    # From above, since a batch can run where a smaller one does not.
    sizes = range(given * 8 // 5, 0, -1)
    largest = next(size for size in sizes if kernel.evaluate(f"runs({size})"))
    assert largest < sizes[0]
    kernel.run("__import__('resource').setrlimit(9, (-1, -1))")
    step_s = seconds(lambda: kernel.run(f"train({BATCH_SIZE}, 1)"))
    return given, ran, largest, fit_s, step_s


def main(names):
    variables = {k: v for k, v in QUIET.items() if k != "MALLOC_MMAP_THRESHOLD_"}
    print(f"\n%accel fit, after a batch of {BATCH_SIZE} failed in {ROOM_MIB} MiB")
    print(f"  {'':20}given  runs  largest  share  seconds  in steps  tuner's passes  in steps")
    with tempfile.TemporaryDirectory() as folder:
        env = environment(folder, CUDA_VISIBLE_DEVICES="", **variables)
        with kernel_in(folder, env) as tuner:
            tuner.run(
                f"import torch, torch.nn as nn\nfrom torch.utils.data import DataLoader{TUNER}"
            )
            for name in names or fits.MODELS:
                with kernel_in(folder, env) as kernel:
                    given, ran, largest, fit_s, step_s = measure(kernel.load(), fits.MODELS[name])
                sizes = tuner.evaluate(f"tune({largest})")
                work = sum(size for size in sizes if size <= largest) / BATCH_SIZE
                print(
                    f"  {name:20}{given:5}  {'yes' if ran else 'NO':>4}  {largest:7}"
                    f"  {given / largest:5.0%}  {fit_s:7.1f}  {fit_s / step_s:8.1f}"
                    f"  {len(sizes):14}  {work:8.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main(sys.argv[1:])
