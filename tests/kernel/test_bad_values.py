"""The value behind a device-side assert, in a real kernel."""

import pytest

pytestmark = pytest.mark.heavy

START = """
import torch
from torch.utils.data import DataLoader, Dataset
from tests.support.device_asserts import play_card, surface
play_card()
class Birds(Dataset):
    def __init__(self, species):
        self.species = species
    def __len__(self):
        return len(self.species)
    def __getitem__(self, index):
        return torch.ones(4), self.species[index]
birds = Birds([1, 2, 3] * 10)
loader, net, loss = DataLoader(birds, 2), torch.nn.Linear(4, 3), torch.nn.CrossEntropyLoss()
"""
LOOP = """
for images, labels in loader:
    loss(net(images), labels).backward()
"""


def test_the_labels_are_named_and_the_fix_works(kernel):
    kernel.run(START)
    cell = kernel.execute("%%time" + LOOP)
    assert "`birds` has labels 1 to 3, and `net` has 3 outputs: 0 to 2." in cell.words
    (diagnosis,) = cell.diagnoses
    assert (diagnosis["cause"], diagnosis["facts"]["bad_value"]) == ("label-out-of-range", 3)
    restart, fix = diagnosis["fixes"]
    assert restart.startswith("restart the kernel")
    assert fix.startswith("subtract 1 from the labels in `birds`")
    kernel.run("birds.species = [label - 1 for label in birds.species]" + LOOP)


def test_an_ignored_label_leaves_the_cause_open(kernel):
    kernel.run(START + "birds.species = [0, 2, -100]")
    (diagnosis,) = kernel.execute(LOOP + "surface()").diagnoses
    assert (diagnosis["code"], diagnosis["cause"]) == ("device-assert", None)
