"""Plain arguments in the types that C++ takes, or an error that names the argument."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from anymul import _core
from anymul._accumulator import Accumulator
from anymul._plans import Padding, Pair, Quantization
from anymul._tensors import dtype_name

PairLike: TypeAlias = int | Sequence[int]
PaddingLike: TypeAlias = int | str | Sequence[PairLike]


def integer(value: Any, name: str, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if number.bit_length() >= bits:
        raise ValueError(f"{name} is {number}, which does not fit {bits} bits")
    return number


def size(value: Any, name: str) -> int:
    number = integer(value, name)
    if number < 0:
        raise ValueError(f"{name} must not be negative, but is {number}")
    return number


def real(value: Any, name: str) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def string(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    return value


def _two(value: Any, name: str) -> Sequence[Any]:
    if not isinstance(value, (tuple, list)):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be one number or two, not {value!r}")
    return value


def pair(value: PairLike, name: str) -> Pair:
    first, second = _two(value, name)
    return integer(first, name), integer(second, name)


def padding(value: PaddingLike) -> Padding:
    if not isinstance(value, str):
        rows, columns = _two(value, "padding")
        return pair(rows, "padding"), pair(columns, "padding")
    if value not in ("same", "valid"):
        raise ValueError(f"padding must be 'same', 'valid' or numbers, not {value!r}")
    return "same" if value == "same" else ((0, 0), (0, 0))


def quantization(value: Any, name: str) -> Quantization:
    if not isinstance(value, Quantization):
        raise TypeError(f"{name} must be an anymul.Quantization, not {value!r}")
    scale, *codes = value
    return Quantization(real(scale, name), *[integer(code, name, 32) for code in codes])


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "accumulator": lambda value, _: Accumulator(value)._native,
    "dtype": lambda value, _: dtype_name(value),
    "flag": lambda value, _: bool(value),
    "integer": integer,
    "quantization": quantization,
    "real": real,
    "string": string,
}


def options(given: dict[str, Any]) -> dict[str, Any]:
    """Keywords of the library's table of options. None leaves out what can be absent."""
    checked = {}
    for name, value in given.items():
        kind = _core.option_kinds.get(name)
        if kind is None:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is not None or kind == "real" or name == "precision":
            checked[name] = _CHECKS[kind](value, name)
    return checked
