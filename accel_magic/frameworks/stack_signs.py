"""What the frames on a stack mean, by every framework's signs."""

from __future__ import annotations

from collections.abc import Sequence
from types import CodeType

from accel_magic.frameworks import FRAMEWORKS, keras
from accel_magic.model.speed import Feeder

_SIGNS = (*(framework.frames for framework in FRAMEWORKS), keras.FRAMES)
_COMPUTING = {package: each.name for each in FRAMEWORKS for package in each.computes_in}
NOT_COMPUTING = tuple(module for signs in _SIGNS for module in signs.not_computing)
WAITS_FOR = {start: kind for signs in _SIGNS for start, kind in signs.waits_for.items()}
WAITS_BLOCK_IN = tuple(start for signs in _SIGNS for start in signs.blocks_in)
POLLS_IN = {name: loop for signs in _SIGNS for name, loop in signs.polls_in.items()}
FEEDING_IN_BACKGROUND = {each.name for each in FRAMEWORKS if each.frames.feeds_in_background}


def framework_of(module: str) -> str | None:
    """The one that does the computing for a module's code."""
    package = module.partition(".")[0]
    return _COMPUTING.get(keras.backend() if package == "keras" else package)


def compiles(modules: Sequence[str], functions: Sequence[str]) -> bool:
    return any(signs.compiles(modules, functions) for signs in _SIGNS)


def builds_pipeline(modules: Sequence[str], functions: Sequence[str]) -> bool:
    return any(signs.builds_pipeline(modules, functions) for signs in _SIGNS)


def feeder_of(module: str, code: CodeType) -> Feeder | None:
    """The input pipeline that a library's function belongs to."""
    return next(filter(None, (signs.feeder(module, code) for signs in _SIGNS)), None)


def in_model(module: str, function: str) -> bool:
    """Whether a function runs a model's forward or backward pass."""
    return any(signs.in_model(module, function) for signs in _SIGNS)
