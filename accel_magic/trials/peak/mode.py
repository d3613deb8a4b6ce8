"""A PyTorch dispatch mode that reports each operation, and changes none."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

OnOperation = Callable[[Any, Any], object]  # with its arguments and its result


class Mode:
    """Switches the dispatch mode on and off, on the cell's thread."""

    def __init__(self, on_operation: OnOperation) -> None:
        self.is_on = False
        self._dispatch = sys.modules["torch.utils._python_dispatch"]
        self._mode = _mode_class(self._dispatch.TorchDispatchMode, on_operation)()

    @property
    def is_innermost(self) -> bool:
        """False beneath another mode, and inside an operation."""
        return self.is_on and self._dispatch._get_current_dispatch_mode() is self._mode

    def enter(self) -> None:
        self._mode.__enter__()
        self.is_on = True

    def exit(self) -> None:
        """Modes that the cell entered after ours, and left on, stay on."""
        if self.is_on and self._mode in self._dispatch._get_current_dispatch_mode_stack():
            others = []
            while not self.is_innermost:
                others.append(self._dispatch._pop_mode())
            self._mode.__exit__(None, None, None)
            for other in reversed(others):
                self._dispatch._push_mode(other)
        self.is_on = False


def _mode_class(base: Any, on_operation: OnOperation) -> Any:
    class Reporting(base):  # type: ignore[misc]
        supports_higher_order_operators = True

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # or a function compiled under it would stay uncompiled for good

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # that wrapper imports the compiler, and shows in tracebacks

        def __torch_dispatch__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            try:
                result = function(*args, **(kwargs or {}))
            except BaseException as error:
                # The traceback is to be the user's own: without this frame, or the operator's.
                link = error.__traceback__ and error.__traceback__.tb_next
                error.__traceback__ = link and link.tb_next
                del link
                raise
            on_operation((*args, *kwargs.values()) if kwargs else args, result)
            return result

    return Reporting
