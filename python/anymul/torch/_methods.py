"""Finds the methods of a module, beside `forward`, that multiply: `encode_text`, for one."""

import dis
import inspect
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType

from torch import nn

from anymul.torch._unconverted import SUMS

_NAMES = SUMS | {"grouped_mm", "multi_dot"}
_DEPTH = 2  # of calls from a method to plain functions


def _bodies(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _bodies(constant)


def _is_pytorchs(value: type | FunctionType) -> bool:
    return (value.__module__ or "").partition(".")[0] == "torch"


@lru_cache(maxsize=4096)
def _multiplies(function: FunctionType, depth: int) -> bool:
    function = inspect.unwrap(function)
    if not isinstance(function, FunctionType) or _is_pytorchs(function):
        return False
    bodies = list(_bodies(function.__code__))
    names = {name for body in bodies for name in body.co_names}
    if names & _NAMES or any(
        step.opname == "BINARY_OP" and step.argrepr in ("@", "@=")
        for body in bodies
        for step in dis.get_instructions(body)
    ):
        return True
    used = [function.__globals__.get(name) for name in names]
    used += [vars(m).get(name) for m in used if isinstance(m, ModuleType) for name in names]
    return depth > 0 and any(_multiplies(f, depth - 1) for f in used if isinstance(f, FunctionType))


def multiplying_methods(module: nn.Module) -> tuple[str, ...]:
    kind: type = type(module)
    return _of_class(kind)


@lru_cache(maxsize=1024)
def _of_class(kind: type) -> tuple[str, ...]:
    members = {name: value for base in kind.__mro__[::-1] for name, value in vars(base).items()}
    return tuple(
        name
        for name, value in members.items()
        if isinstance(value, FunctionType)
        and not (name.startswith("__") or hasattr(nn.Module, name))
        and _multiplies(value, _DEPTH)
    )
