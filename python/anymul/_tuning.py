"""Timing a call's candidates, and saving the choices."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from anymul import _checks, _core
from anymul._operations import describe_call
from anymul._tensors import TensorLike


class TuneResult(NamedTuple):
    """The fastest candidate, beside the one that the planner chooses without timing."""

    algorithm: str
    seconds: float
    untuned_algorithm: str
    untuned_seconds: float
    candidates: int


def tune(
    operation: Callable[..., TensorLike], /, *args: Any, seconds: float = 2, **kwargs: Any
) -> TuneResult:
    """Times the candidates for `operation(*args, **kwargs)`. Later calls use the fastest.

    It runs for about `seconds`, on random data of the tensors' shapes, and leaves theirs alone.
    """
    problem, options = describe_call(operation, *args, **kwargs)
    return TuneResult(*_core.tune(problem, options, _checks.real(seconds, "seconds")))


def _entries(path: str | os.PathLike[str], report: tuple[int, list[bytes]]) -> int:
    entries, ignored = report
    for reason in ignored:
        warnings.warn(f"{path}: {os.fsdecode(reason)}", RuntimeWarning, stacklevel=3)
    return entries


def load_tuning(path: str | os.PathLike[str]) -> int:
    """Adds a file's choices, and returns their number. Stale or damaged ones give a warning."""
    return _entries(path, _core.load_tuning(os.fsencode(path)))


def save_tuning(path: str | os.PathLike[str]) -> int:
    """Merges this process's choices into a file, and returns how many it then holds."""
    return _entries(path, _core.save_tuning(os.fsencode(path)))


def clear_tuning() -> None:
    """Forgets every choice that was timed or loaded."""
    _core.clear_tuning()
