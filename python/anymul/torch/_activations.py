"""Lays out the operands of a product of two activations, as in attention, for a GPU's kernels.

They arrive as strided floats, which each pass over them would gather and quantise again.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from anymul import _formats
from anymul.torch._arithmetic import Arithmetic
from anymul.torch._formats import fixed_scales, with_scales
from anymul.torch._quantization import Codes

# By the kind of device. On a smaller operand, the extra calls cost more than they save.
LEAST_ELEMENTS = {"cuda": 1 << 22}
# Rows of codes are read in place if they start at multiples of this.
ROW_ALIGNMENT = 16


def is_large(operand: Tensor) -> bool:
    least = LEAST_ELEMENTS.get(operand.device.type)
    return least is not None and operand.numel() >= least


def in_aligned_rows(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """An empty tensor of their shape."""
    *batch, length = matrices.shape
    gap = -length % ROW_ALIGNMENT if isinstance(length, int) else 0  # and not a symbol
    return matrices.new_empty((*batch, length + gap), dtype=dtype)[..., :length]


def _rows_of_codes(values: Tensor, codes: Codes, limits: Sequence[float]) -> Tensor:
    """The values themselves, if their codes do not fit a byte."""
    if codes.format is None:
        return values
    format, out = f"{codes.format}:per=tensor,static", in_aligned_rows(values, codes.dtype)
    _formats.quantize_into(
        with_scales(values, fixed_scales(format, limits, values)), format, -1, out
    )
    return out


def as_codes(x: Tensor, w: Tensor, how: Arithmetic) -> tuple[Tensor, Tensor]:
    """Each operand as it is, or as its codes, dense along the sum. Both have ranges."""
    if not (x.dtype == w.dtype == torch.float32 and is_large(w) and how.takes_codes):
        return x, w
    assert how.x_range is not None
    assert how.w_range is not None
    if not x.is_contiguous():
        x = _rows_of_codes(x, how.x_codes, how.x_range)
    return x, _rows_of_codes(w.mT, how.w_codes, how.w_range).mT
