"""The `Accel` settings."""

from __future__ import annotations

import functools
import json
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from IPython.core.error import UsageError
from traitlets import Bool, Enum, Float, Int, List, TraitError, Unicode, Union, observe, validate
from traitlets.config import Config, Configurable

from accel_magic.diagnose import catalogue
from accel_magic.model.progress import Deadline
from accel_magic.model.units import MIB, parse_seconds, parse_size
from accel_magic.spelling import unknown

_SMALLEST_LIMIT = 16 * MIB


class Accel(Configurable):
    """Settings of accel_magic. A change takes effect at once."""

    footer = Enum(
        ["auto", "always", "never"],
        "auto",
        help='The line under a cell: "auto" (after 1 s or 50 MiB moved), "always" or "never".',
    ).tag(config=True)
    hints = Bool(True, help="Show explanations, warnings and notes under cells.").tag(config=True)
    host_limit = Union(
        [Unicode(), Int(), Float()],
        default_value=None,
        allow_none=True,
        help='The RAM limit, such as "12GiB", for platforms that hide theirs.',
    ).tag(config=True)
    black_box = Bool(True, help="Keep a record on disk that explains a kernel's death.").tag(
        config=True
    )
    slow_after = Float(
        30.0, min=0, help="Seconds after which a running cell can get a verdict on its speed."
    ).tag(config=True)
    deadline = Union(
        [Unicode(), Int(), Float()],
        default_value=None,
        allow_none=True,
        help='How long this kernel may run from now, such as "12h" or "90s".',
    ).tag(config=True)
    mute = List(Unicode(), help='Codes that are not shown, such as ["input-bound"].').tag(
        config=True
    )

    rejected: str | None = None
    ends: Deadline | None = None

    @property
    def host_limit_bytes(self) -> int | None:
        return _limit_bytes(self.host_limit)

    @validate("host_limit")
    def _check_host_limit(self, proposal: Mapping[str, Any]) -> Any:
        try:
            _limit_bytes(proposal["value"])
        except ValueError as error:
            raise TraitError(f"Accel.host_limit: {error}.") from None
        return proposal["value"]

    @validate("deadline")
    def _start_deadline(self, proposal: Mapping[str, Any]) -> Any:
        """Not an observer, since setting the same time again starts it again."""
        value = proposal["value"]
        try:
            seconds = parse_seconds(str(value)) if value not in (None, "") else None
        except ValueError as error:
            raise TraitError(f"Accel.deadline: {error}.") from None
        self.ends = None if seconds is None else Deadline(time.time() + seconds, "setting")
        return value

    @observe("deadline")
    def _end_deadline(self, change: Mapping[str, Any]) -> None:
        if change["new"] is None:  # which is not validated
            self.ends = None

    @validate("mute")
    def _check_mute(self, proposal: Mapping[str, Any]) -> Any:
        for code in proposal["value"]:
            if code not in catalogue.codes():
                raise TraitError(unknown("a code", code, catalogue.codes()))
        return proposal["value"]

    def update_config(self, config: Config) -> None:
        """Apply what is valid, and leave the first complaint in `rejected`."""
        for name, value in config.get("Accel", {}).items():
            try:
                self._apply(name, value)
            except UsageError as error:
                self.rejected = self.rejected or str(error)

    def _apply(self, name: str, value: Any) -> None:
        traits = self.traits(config=True)
        if name not in traits:
            raise UsageError(unknown("a setting of Accel", name, traits))
        trait = traits[name]
        try:
            # A value from the command line is a string that its trait still has to read.
            setattr(self, name, value.get_value(trait) if hasattr(value, "get_value") else value)
        except TraitError as error:
            if isinstance(trait, Enum):
                message = unknown(f"a value of Accel.{name}", value, trait.values or ())
                raise UsageError(message) from None
            if isinstance(trait, Bool):
                raise UsageError(f"Accel.{name} is True or False, not {value!r}.") from None
            if isinstance(trait, Float):
                raise UsageError(f"Accel.{name} is a number of seconds, not {value!r}.") from None
            raise UsageError(str(error)) from None

    def changed(self) -> dict[str, Any]:
        values = self.trait_values(config=True)
        if self.ends:  # what is left of it
            values["deadline"] = f"{max(0, self.ends.unix_time - time.time()):.0f}s"
        return {name: value for name, value in values.items() if value != self.trait_defaults(name)}


def strict_config_magic(original: Callable[[str], Any], settings: Accel) -> Callable[[str], Any]:
    """`%config` only logs a bad setting and lets the cell go on. For ours it should be an error."""

    @functools.wraps(original)
    def config(line: str) -> Any:
        settings.rejected = None
        if misspelt := re.match(r"\s*(?!Accel\.)(?i:accel(?:_?magic)?)(\..*)", line):
            raise UsageError(f"Did you mean: %config Accel{misspelt[1]}")
        try:
            result = original(line)
        except (NameError, SyntaxError):
            name, _, value = (part.strip() for part in line.partition("="))
            if not name.startswith("Accel."):
                raise
            if value.title() in ("True", "False", "None"):
                raise UsageError(f"Did you mean: %config {name} = {value.title()}") from None
            quoted = f'"{value}"'
            if name == "Accel.mute":
                quoted = json.dumps(re.findall(r"[\w-]+", value))
            raise UsageError(f"Text needs quotes: %config {name} = {quoted}") from None
        if settings.rejected:
            raise UsageError(settings.rejected)
        return result

    return config


def _limit_bytes(value: object) -> int | None:
    if value is None or value == "":
        return None
    size = parse_size(str(value))
    if size < _SMALLEST_LIMIT:
        raise ValueError(f"{value!r} is too small for a limit; give a size such as '12GiB'")
    return size
