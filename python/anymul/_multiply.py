"""Products element by element."""

from __future__ import annotations

from typing import Any

import numpy as np

from anymul import _core
from anymul._formats import Quantized, in_format
from anymul._multiplier import Multiplier, MultiplierLike
from anymul._small_types import library_of
from anymul._streams import StreamLike
from anymul._tensors import TensorLike, dtype_name, framework_of, is_torch


def _is_number(operand: Any) -> bool:
    return isinstance(operand, int | float | np.generic)


def _elements(given: TensorLike | Quantized, name: str, multiplier: Multiplier) -> TensorLike:
    """What C++ takes: bit patterns for a float port, and otherwise codes or floats."""
    port = multiplier.ports and multiplier.ports["xw".index(name)]
    if not isinstance(given, Quantized):
        given = in_format(given, name)
    if not isinstance(given, Quantized):
        if port:
            raise TypeError(
                f"multiplier {multiplier.name} takes {name} in {port}: give a tensor of that type, "
                f"or anymul.quantize({name}, '{port}:per=none')"
            )
        return given
    if given.scales is not None or given.zero_points is not None:
        raise ValueError(f"{name} has scales, but multiply takes elements alone: use per=none")
    format = _core.Format(given.format)
    if port and format.name != _core.Format(f"{port}:per=none").name:
        raise TypeError(f"{name} is in {format.name}; multiplier {multiplier.name} takes {port}")
    return given.values() if format.is_float and not port else given.codes


def _codes(multiplier: Multiplier, name: str, dtype: str) -> range:
    """Those that both the type and the multiplier hold."""
    limits = np.iinfo(dtype)
    count = 1 << getattr(multiplier, f"{name}_bits")
    low, high = {
        "unsigned": (0, count),
        "signed": (-count // 2, count // 2),
        "signmag": (1 - count, count),
    }.get(multiplier.format, (limits.min, limits.max + 1))
    return range(max(low, limits.min), min(high, limits.max + 1))


def _like(number: Any, name: str, other: TensorLike, multiplier: Multiplier) -> TensorLike:
    """A number as a tensor of the other operand's kind, type and device."""
    library, dtype = library_of(other), dtype_name(other.dtype)
    number = number.item() if isinstance(number, np.generic) else number
    if "int" in dtype:
        if not isinstance(number, int):
            raise TypeError(f"{name} is {number}, but the other operand is {dtype}")
        if number not in (codes := _codes(multiplier, name, dtype)):
            raise ValueError(
                f"{name} is {number}; in {dtype}, multiplier {multiplier.name} takes "
                f"{codes[0]} to {codes[-1]}"
            )
    if is_torch(other):
        return other.new_full((), number)
    return library.full_like(other, number, shape=())


def multiply(
    x: TensorLike | Quantized | float,
    w: TensorLike | Quantized | float,
    *,
    multiplier: MultiplierLike | None = None,
    out_dtype: Any = None,
    out: TensorLike | None = None,
    stream: StreamLike | None = None,
) -> TensorLike:
    """x * w element by element, with NumPy's broadcasting. x is the multiplier's first operand.

    Codes give int32, or int64 above 8 bits, and floats give their own type. One operand may be a
    number, which takes the other's type. `out` may be x or w.
    """
    chosen = Multiplier("exact" if multiplier is None else multiplier)
    if _is_number(x) and _is_number(w):
        raise TypeError("x and w are both numbers; expected one to be a tensor")
    x, w = _elements(x, "x", chosen), _elements(w, "w", chosen)
    if _is_number(x):
        x = _like(x, "x", w, chosen)
    if _is_number(w):
        w = _like(w, "w", x, chosen)

    framework = framework_of(x, stream)
    first = _core.Borrowed(framework.view(x, "x"), "x")
    second = _core.Borrowed(framework.view(w, "w"), "w")
    if out is None:
        spec = _core.multiply_output(first, second, chosen._native)
        out = framework.empty(spec if out_dtype is None else spec.with_dtype(dtype_name(out_dtype)))
    elif out_dtype is not None and dtype_name(out_dtype) != dtype_name(out.dtype):
        raise TypeError(f"out is {dtype_name(out.dtype)} but out_dtype is {dtype_name(out_dtype)}")
    framework.launch(
        _core.multiply, first, second, framework.output_view(out), chosen._native, framework.stream
    )
    return out
