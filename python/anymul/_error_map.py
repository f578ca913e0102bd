"""The picture of a multiplier's error over its operands."""

from __future__ import annotations

import os

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from numpy.typing import NDArray

from anymul import _core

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


def draw(multiplier: _core.Multiplier, axes: Axes | None, relative: bool) -> Axes:
    format = multiplier.format.name
    if format == "native":
        raise ValueError("the exact multiplier has no error to draw")
    x = _operands(multiplier.x_bits, format)[:, None]
    w = _operands(multiplier.w_bits, format)[None, :]
    is_float = format == "float"
    dtype = np.float32 if is_float else np.int64
    products = np.empty((x.size, w.size), dtype)
    multiplier.fill_products(x.astype(dtype), w.astype(dtype), products)
    exact = x.astype(np.float64) * w
    error = products - exact
    if relative:
        error = np.divide(error, abs(exact), out=np.full_like(error, np.nan), where=exact != 0)

    if axes is None:
        _, axes = pyplot.subplots(layout="constrained")
    extent = w[0, 0] - 0.5, w[0, -1] + 0.5, x[0, 0] - 0.5, x[-1, 0] + 0.5
    scale = CenteredNorm(halfrange=np.nanmax(abs(error)) or 1)
    image = axes.imshow(error, "RdBu_r", scale, aspect="auto", origin="lower", extent=extent)
    label = "(T(x, w) - x w) / |x w|" if relative else "T(x, w) - x w"
    axes.figure.colorbar(image, ax=axes, label=label)
    axes.set_title(os.fsdecode(multiplier.name), parse_math=False)
    kind = "'s significand" if is_float else ""
    axes.set(xlabel=f"w{kind}", ylabel=f"x{kind}")
    return axes
