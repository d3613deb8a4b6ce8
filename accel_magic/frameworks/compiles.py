"""Counts each framework's compilations through a cell."""

from __future__ import annotations

from accel_magic.frameworks import imported
from accel_magic.frameworks.framework import CompileLog, ReadVariables
from accel_magic.model.speed import Compiled


class Compiles:
    """The compilations of the running cell. Our own threads may read them, and `sample`."""

    def __init__(self, read_variables: ReadVariables) -> None:
        self._read_variables = read_variables
        self._logs: dict[str, CompileLog] = {}

    def attach(self) -> None:
        """Listens to the frameworks that are imported by now."""
        for log in self._of_imported():
            log.attach()

    def detach(self) -> None:
        for log in list(self._logs.values()):
            log.detach()

    def begin_cell(self) -> None:
        for log in self._of_imported():
            log.attach()
            log.reset()

    def sample(self) -> None:
        for log in self._of_imported():
            log.sample()

    def compiled(self, source: str) -> list[Compiled]:
        return [entry for log in self._of_imported() for entry in log.compiled(source)]

    def fallbacks(self) -> dict[str, int]:
        return {name: n for log in self._of_imported() for name, n in log.fallbacks().items()}

    def _of_imported(self) -> list[CompileLog]:
        """One that the running cell has imported has no history, and so needs no `reset`."""
        return [
            self._logs.get(each.name)
            or self._logs.setdefault(each.name, each.compile_log(self._read_variables))
            for each in imported()
            if each.compile_log
        ]
