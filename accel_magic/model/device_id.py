"""Which device a figure is of."""

from __future__ import annotations

from typing import Literal

# "gpu" is what PyTorch calls "cuda", on any vendor's card. "unknown" is where a message names none.
Kind = Literal["host", "gpu", "tpu", "mps", "xpu", "unknown"]


class DeviceId(str):
    """A kind, an index and a host. As a string it is what is drawn and stored, such as "gpu0"."""

    kind: Kind
    index: int | None  # type: ignore[assignment]  # None where the user's code has no number for it
    host: str | None  # None on the kernel's own machine

    def __new__(
        cls, kind: Kind, index: int | None = None, host: str | None = None, label: str | None = None
    ) -> DeviceId:
        """`label` is what a device without an index goes by."""
        name = f"{kind}{index}" if index is not None else kind if label is None else label
        self = super().__new__(cls, f"{name}@{host}" if host else name)
        self.kind, self.index, self.host = kind, index, host
        return self

    def __getnewargs__(self) -> tuple[Kind, int | None, str | None, str]:  # type: ignore[override]
        return self.kind, self.index, self.host, self.removesuffix(f"@{self.host}")


UNNAMED = DeviceId("unknown", label="")
