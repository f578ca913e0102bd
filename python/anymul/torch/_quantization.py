"""How real values map to the codes of an integer multiplier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import anymul


def is_integer(multiplier: anymul.Multiplier) -> bool:
    return multiplier.format in ("unsigned", "signed", "signmag")


class Codes(NamedTuple):
    """The codes that one operand uses. Unsigned ones have a zero point; the rest are symmetric."""

    low: int
    high: int

    @staticmethod
    def of(operand_format: str, bits: int) -> "Codes":
        if operand_format == "unsigned":
            return Codes(0, 2**bits - 1)
        high = 2 ** (bits - 1 if operand_format == "signed" else bits) - 1
        return Codes(-high, high)

    def __str__(self) -> str:
        return f"{self.low}_to_{self.high}"

    @property
    def format(self) -> str | None:
        """The format that has these codes, if they fit a byte."""
        bits = self.high.bit_length() + (self.low < 0)
        return f"{'int' if self.low else 'uint'}{bits}" if 2 <= bits <= 8 else None

    @property
    def dtype(self) -> torch.dtype:
        return next(
            dtype
            for dtype in (torch.uint8, torch.int8, torch.int16, torch.int32)
            if torch.iinfo(dtype).min <= self.low and self.high <= torch.iinfo(dtype).max
        )

    def per_tensor(self, limits: Sequence[float]) -> anymul.Quantization:
        """Spreads the codes over `limits` and zero."""
        least, most = min(limits[0], 0.0), max(limits[1], 0.0)
        span = most - least if self.low == 0 else max(most, -least)
        scale = float(np.float32(span / self.high)) or 1.0
        zero_point = round(-least / scale) if self.low == 0 else 0
        return anymul.Quantization(scale, zero_point, self.low, self.high)

    def per_channel(self, w: Tensor, axis: int) -> "Quantized":
        """Quantises each output channel, along `axis`, between its own extremes."""
        w = w.float()
        others = [other for other in range(w.dim()) if other != axis % w.dim()]
        least = w.amin(others, keepdim=True).clamp(max=0)
        most = w.amax(others, keepdim=True).clamp(min=0)
        span = most - least if self.low == 0 else torch.maximum(most, -least)
        # On a GPU, dividing by a number multiplies by its reciprocal, which rounds differently.
        scale = span / torch.full_like(span, self.high)
        scale = scale.masked_fill(scale == 0, 1)
        zero_point = (-least / scale).round() if self.low == 0 else torch.zeros_like(scale)
        codes = (w / scale).round_().add_(zero_point).clamp_(self.low, self.high)
        return Quantized(codes, scale, zero_point)


@dataclass(frozen=True)
class Quantized:
    """A tensor as a multiplier sees it: `(codes - zero_point) * scale`, with the codes in fp32."""

    codes: Tensor
    scale: Tensor | float
    zero_point: Tensor | float

    @staticmethod
    def per_tensor(values: Tensor, to: anymul.Quantization) -> "Quantized":
        codes = (values.float() / to.scale).round_().add_(to.zero_point).clamp_(to.min, to.max)
        return Quantized(codes, to.scale, to.zero_point)

    @staticmethod
    def significands(values: Tensor, bits: int) -> "Quantized":
        """The operands of a float multiplier's core; the scale carries sign and exponent."""
        mantissa, exponent = torch.frexp(values.float())
        scale = mantissa.sign() * torch.exp2((exponent - bits).float())
        return Quantized((mantissa.abs() * 2**bits).floor(), scale, 0.0)

    def values(self) -> Tensor:
        return (self.codes - self.zero_point).mul_(self.scale)


def table_codes(operand_format: str, bits: int) -> NDArray[np.int64]:
    """The value of the core's operand at each index of its table."""
    index = np.arange(2**bits, dtype=np.int64)
    return index - (index >> (bits - 1) << bits) if operand_format == "signed" else index


def exact_like(multiplier: anymul.MultiplierLike) -> anymul.Multiplier:
    """The multiplier with the same operand format and widths whose core makes no error.

    A model converted to it runs ordinary quantised inference: the baseline that separates the
    circuit's error from that of quantising. For a circuit with float ports it is "exact", since
    the model's formats do the quantising.
    """
    given = anymul.Multiplier(multiplier)
    if given.format == "native":
        return given
    if given.ports is not None:
        return anymul.Multiplier("exact")
    if given.format == "float":
        return anymul.Multiplier(f"trunc:frac={given.x_bits},cut=0")
    if given.x_bits == given.w_bits:
        return anymul.Multiplier(f"trunc:bits={given.x_bits},cut=0,{given.format}")
    products = np.outer(
        table_codes(given.format, given.x_bits), table_codes(given.format, given.w_bits)
    )
    return anymul.Multiplier.from_table(products, format=given.format)
