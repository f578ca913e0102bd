"""The picture of a multiplier's error over its operands."""

from __future__ import annotations

import os
from typing import Any, TypeAlias

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from numpy.typing import NDArray

from anymul import _core

_Values: TypeAlias = NDArray[Any]

_MAX_SIDE = 1024
_FP32_BITS = 24


def _operands(bits: int, format: str) -> NDArray[np.int64]:
    """Every value of an operand in rising order, or as many as a picture can show."""
    half = 1 << (bits - 1)
    low, high = {"signed": (-half, half), "float": (half, 2 * half)}.get(format, (0, 2 * half))
    step = max((high - low) // _MAX_SIDE, 1)
    values = np.arange(low, high, step)
    # Without these offsets the low bits, where most errors arise, would always be 0.
    values += np.random.default_rng(0).integers(step, size=len(values))
    spare = max(bits - _FP32_BITS, 0) if format == "float" else 0
    return values >> spare << spare


def _core_products(multiplier: _core.Multiplier) -> tuple[_Values, _Values, _Values]:
    format = multiplier.format.name
    x = _operands(multiplier.x_bits, format)[:, None]
    w = _operands(multiplier.w_bits, format)[None, :]
    dtype = np.float32 if format == "float" else np.int64
    products = np.empty((x.size, w.size), dtype)
    multiplier.fill_products(x.astype(dtype), w.astype(dtype), products)
    return x, w, products


def _decoded(patterns: _Values, element: str) -> _Values:
    codes = patterns.astype(_core.Format(element).code_dtype)
    values = np.empty(codes.shape, np.float32)
    _core.dequantize(codes, None, _core.Format(f"{element}:per=none"), [0], values, 0)
    return values


def _port_products(
    multiplier: _core.Multiplier, ports: tuple[str, str, str]
) -> tuple[_Values, _Values, _Values]:
    """Of the finite operands, in rising order."""
    table = np.frombuffer(multiplier.table(), np.int64).reshape(1 << multiplier.x_bits, -1)
    x, w = (_decoded(np.arange(size), port) for size, port in zip(table.shape, ports, strict=False))
    rows, columns = (
        order[np.isfinite(one[order])] for one in (x, w) for order in [np.argsort(one)]
    )
    products = _decoded(table[np.ix_(rows, columns)], ports[2])
    return x[rows, None], w[None, columns], np.where(np.isfinite(products), products, np.nan)


def draw(multiplier: _core.Multiplier, axes: Axes | None, relative: bool) -> Axes:
    format, ports = multiplier.format.name, multiplier.ports
    if format == "native":
        raise ValueError("the exact multiplier has no error to draw")
    x, w, products = _port_products(multiplier, ports) if ports else _core_products(multiplier)
    exact = x.astype(np.float64) * w
    error = products - exact
    if relative:
        error = np.divide(error, abs(exact), out=np.full_like(error, np.nan), where=exact != 0)

    if axes is None:
        _, axes = pyplot.subplots(layout="constrained")
    extent = w[0, 0] - 0.5, w[0, -1] + 0.5, x[0, 0] - 0.5, x[-1, 0] + 0.5
    if ports:  # Floats lie unevenly, so each gets one cell, and the ticks tell the values.
        extent = -0.5, w.size - 0.5, -0.5, x.size - 0.5
        for axis, values in ((axes.xaxis, w[0]), (axes.yaxis, x[:, 0])):
            ticks = np.linspace(0, len(values) - 1, 7).round().astype(int)
            axis.set_ticks(ticks, [f"{value:g}" for value in values[ticks]])
    scale = CenteredNorm(halfrange=np.nanmax(abs(error)) or 1)
    image = axes.imshow(error, "RdBu_r", scale, aspect="auto", origin="lower", extent=extent)
    label = "(T(x, w) - x w) / |x w|" if relative else "T(x, w) - x w"
    axes.figure.colorbar(image, ax=axes, label=label)
    axes.set_title(os.fsdecode(multiplier.name), parse_math=False)
    kind = "'s significand" if format == "float" else ""
    axes.set(xlabel=f"w{kind}", ylabel=f"x{kind}")
    return axes
