"""The frameworks that take most of a GPU as they start, and the setting that stops each."""

from typing import NamedTuple

from accel_magic.diagnose.findings import Fix
from accel_magic.diagnose.needs import needing, sets


class Greedy(NamedTuple):
    name: str
    variable: str
    value: str

    @property
    def setting(self) -> str:
        """To be run before the import."""
        return f'os.environ["{self.variable}"] = "{self.value}"'

    def fix(self, text: str) -> Fix:
        """`text` advises the setting."""
        return sets(text, self.variable, self.value)


GREEDY = {
    "tensorflow": Greedy("TensorFlow", "TF_FORCE_GPU_ALLOW_GROWTH", "true"),
    "jax": Greedy("JAX", "XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
}
TAKE_AS_NEEDED = {
    key: g.fix(f"restart the kernel, and set `{g.setting}` before importing {g.name}")
    for key, g in GREEDY.items()
}
# For a message that either of them may be behind.
EITHER_AS_NEEDED = tuple(
    needing(
        g.fix(f"with {g.name}, restart the kernel, and set `{g.setting}` before importing it"),
        imported=key,
    )
    for key, g in GREEDY.items()
)
# Every release reads the older name. Newer ones refuse it beside `XLA_CLIENT_MEM_FRACTION`.
MORE_FOR_JAX = needing(
    "JAX keeps to 75% of the card: to allow more, restart the kernel and set"
    ' `os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = ".95"` before importing it',
    unset=("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"),
)
