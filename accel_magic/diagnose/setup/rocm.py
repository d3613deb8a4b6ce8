"""Advice for an AMD GPU."""

from __future__ import annotations

from accel_magic.diagnose.findings import Advice, install
from accel_magic.model.setup import Setup

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_BUILDS = {
    "torch": "uninstall `torch`, install a ROCm build from pytorch.org, and restart the kernel",
    "tensorflow": "uninstall TensorFlow, install `tensorflow-rocm` as rocm.docs.amd.com says, and"
    " restart the kernel",
    "jax": "install JAX's ROCm plug-in as docs.jax.dev/en/latest/installation.html says, and"
    " restart the kernel",
}
_ANY_BUILD = (
    "install the library that failed in a build for your ROCm and framework versions;"
    " if it has none, it cannot use this GPU"
)
ACCESS = (
    "in a container, start it with `docker run --device=/dev/kfd --device=/dev/dri`",
    "on your own machine, run `sudo usermod -aG render,video $USER`, and log in again",
    "on a cluster, ask for a GPU with the job",
)


def in_use(setup: Setup) -> bool:
    return setup.driver.vendor == "amd"


def override(setup: Setup) -> list[Advice]:
    """For a card that the builds have no code for, but that runs a relative's."""
    card = next((card for card in setup.visible if card.runs_as), None)
    if card is None or OVERRIDE in setup.environment or any(c.supported for c in setup.visible):
        return []
    return [
        f'before importing a framework, run `import os; os.environ["{OVERRIDE}"] ='
        f' "{card.runs_as}"`: AMD does not support the {card.name}, which then runs the code of a'
        " larger card"
    ]


def install_build(framework: object) -> Advice:
    return install(_BUILDS.get(str(framework), _ANY_BUILD))
