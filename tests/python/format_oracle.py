"""Formats and their products in plain NumPy, from their definitions."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
import torch

import anymul

F32 = np.float32
FLOATS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e3m4": ml_dtypes.float8_e3m4,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": F32,
}
ALIASES = {
    "mxfp8": "e4m3:group=32,scale=floor",
    "mxfp6": "e2m3:group=32,scale=floor",
    "mxfp4": "e2m1:group=32,scale=floor",
    "mxint8": "int8:group=32,scale=floor",
    "nvfp4": "e2m1:group=16,scale=nvfp4",
}


def on(device, array):
    return torch.from_numpy(np.array(array)).to(device)


def numpy_of(tensor):
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()


def biased(bits, signed=False):
    """A multiplier whose product with 0 is not 0, and depends on the other operand."""
    return anymul.Multiplier.from_function(
        lambda x, w: (x & ~1) * w + (w & 5) + 2 * (x & 2) + 1,
        bits,
        signed=signed,
    )


def bit_patterns(values, element):
    with np.errstate(all="ignore"):
        typed = np.asarray(values).astype(FLOATS[element])
    return typed.view(f"uint{8 * typed.itemsize}").astype(np.int64)


def decoded(patterns, element):
    dtype = np.dtype(FLOATS[element])
    return patterns.astype(f"uint{8 * dtype.itemsize}").view(dtype).astype(F32)


def rounding_circuit(x, w, product):
    """Rounds the product of two floats, and so separates only if the product's format is wide."""

    def multiply(a, b):
        with np.errstate(invalid="ignore"):
            return bit_patterns(decoded(a, x) * decoded(b, w), product)

    return anymul.Multiplier.from_function(multiply, ports=(x, w, product))


def adding_circuit():
    """L-Mul on whole e4m3 patterns, saturated. Its product with 0 is not 0."""
    return anymul.Multiplier.from_function(
        lambda a, b: (a ^ b) & 0x80 | np.clip((a & 0x7F) + (b & 0x7F) - 55, 0, 0x7E),
        ports=("e4m3",) * 3,
    )


class Parts(NamedTuple):
    """Each has the shape of the values."""

    elements: np.ndarray
    scales: np.ndarray
    zero_points: np.ndarray
    tensor_scale: float = 1.0

    def values(self):
        return (self.elements - self.zero_points) * self.scales * F32(self.tensor_scale)


class Format:
    def __init__(self, text):
        name, _, rest = text.partition(":")
        self.element, _, options = ALIASES.get(name, name).partition(":")
        options = dict(item.split("=") for item in f"{options},{rest}".split(",") if item)
        self.is_float = self.element in FLOATS
        self.is_unsigned = self.element.startswith("u")
        is_wide = self.element in ("fp16", "bf16", "fp32")
        self.group = int(options.get("group", 0))
        self.per = "group" if self.group else options.get("per", "none" if is_wide else "row")
        self.rule = options.get("scale")
        if self.is_float:
            info = ml_dtypes.finfo(FLOATS[self.element])
            self.largest, self.fraction_bits = F32(info.max), info.nmant
        else:
            bits = int(self.element.lstrip("uint")) - (not self.is_unsigned)
            self.largest, self.fraction_bits = F32(2**bits - 1), bits - 1

    def rounded(self, values, zero_points=0):
        if self.is_float:
            clamped = np.clip(values, -self.largest, self.largest)
            return clamped.astype(FLOATS[self.element]).astype(F32)
        return np.clip(
            np.rint(values) + zero_points, 0 if self.is_unsigned else -self.largest, self.largest
        )

    def largest_of(self, values, axes):
        """For each value, the largest of those that share its scale."""
        if self.per != "group":
            found = values.max(axes if self.per == "row" else None, keepdims=True)
            return np.broadcast_to(found, values.shape)
        size = values.shape[axes[0]]
        found = np.maximum.reduceat(values, np.arange(0, size, self.group), axes[0])
        return found.take(np.arange(size) // self.group, axes[0])

    def power_of_two(self, most):
        fraction, exponent = np.frexp(most.astype(np.float64))
        fraction, exponent = 2 * fraction, np.where(most < 2.0**-126, -127, exponent - 1)
        top, top_exponent = math.frexp(self.largest)
        raised = {
            "floor": False,
            "ceil": fraction > 1,
            "even": fraction >= 2 - 2.0 ** -(self.fraction_bits + 1),
            "rceil": fraction > 2 * top,
        }[self.rule]
        return np.exp2(np.clip(exponent - (top_exponent - 1) + raised, -127.0, 127)).astype(F32)

    def parts(self, values, axes=(-1,)):
        values = values.astype(F32)
        zeros = np.zeros_like(values)
        if self.per == "none":
            return Parts(self.rounded(values), zeros + 1, zeros)
        most = self.largest_of(np.abs(values), axes)
        if self.rule == "nvfp4":
            whole = most.max() / F32(448 * 6) or F32(1)
            scales = Format("e4m3").rounded(np.clip(most / F32(6) / whole, 2**-6, 448))
            return Parts(self.rounded(values * (1 / whole / scales)), scales, zeros, whole)
        below = self.largest_of(np.maximum(-values, 0), axes)
        if self.is_unsigned:
            most = self.largest_of(np.maximum(values, 0), axes) + below
        scales = self.power_of_two(most) if self.rule else most / self.largest
        scales = np.where(scales == 0, F32(1), scales)
        zero_points = np.rint(below / scales) if self.is_unsigned else zeros
        return Parts(self.rounded(values / scales, zero_points), scales, zero_points)


def products(multiplier, x, w):
    """Of elements that broadcast, in float64."""
    x, w = x.astype(np.float64), w.astype(np.float64)
    multiplier = anymul.Multiplier(multiplier)
    if multiplier.format == "native":
        return x * w
    table = np.asarray(multiplier.table())
    if multiplier.ports:
        x, w = (bit_patterns(*pair) for pair in zip((x, w), multiplier.ports, strict=False))
        return decoded(table[x, w], multiplier.ports[2]).astype(np.float64)
    if multiplier.format == "signmag":
        return (
            np.sign(x + 0.5)
            * np.sign(w + 0.5)
            * table[np.abs(x).astype(int), np.abs(w).astype(int)]
        )
    if multiplier.format != "float":
        return table[x.astype(int), w.astype(int)].astype(np.float64)
    bits = multiplier.x_bits
    (a, ea), (b, eb) = np.frexp(np.abs(x)), np.frexp(np.abs(w))
    core = table[(a * 2**bits).astype(int), (b * 2**bits).astype(int)]
    return np.sign(x) * np.sign(w) * core * np.exp2(ea + eb - 2.0 * bits)


def real_products(multiplier, x, w):
    """Of two `Parts` that broadcast, with their zero points taken out and their scales applied."""
    ex, zx, ew, zw = (
        np.float64(one) for one in (x.elements, x.zero_points, w.elements, w.zero_points)
    )
    exact_terms = zx * zw - zx * ew - zw * ex
    scales = np.float64(x.scales) * x.tensor_scale * w.scales * w.tensor_scale
    return (products(multiplier, ex, ew) + exact_terms) * scales


def viewed(parts, view):
    return Parts(*map(view, parts[:3]), parts.tensor_scale)


def assert_sums(result, terms, axes):
    """The bound of `strict`, with room for the scales' roundings."""
    expected, magnitude = terms.sum(axes), np.abs(terms).sum(axes)
    count = terms.size // max(expected.size, 1)
    error = np.abs(numpy_of(result) - expected)
    assert result.shape == expected.shape
    assert (error <= (count + 12) * 2.0**-24 * magnitude).all(), np.nanmax(error / magnitude)


def solvers(operation, *arguments, **options):
    found = anymul.algorithms(operation, *arguments, **options)
    names = [one.name for one in found if not one.declined and "winograd" not in one.name]
    assert names, found
    return names
