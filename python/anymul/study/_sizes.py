"""The size of each layer's weights under a design."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor, nn

from anymul import _core
from anymul.study._batches import Inputs
from anymul.study._designs import Design
from anymul.torch._conversion import Multiplication
from anymul.torch._frame import EXPERTS
from anymul.torch._watching import Subject

_FLOAT_SCALE_BITS = 32
_SHORT_SCALE_BITS = 8  # A power of two, or NVFP4's e4m3.


class Weights(NamedTuple):
    """The shape of one layer's weights."""

    outputs: int
    channels: int
    taps: int
    float_bits: int

    def bytes_under(self, design: Design) -> int:
        """Packed, with scales and zero points, and without the bias."""
        count, multiplier = self.outputs * self.channels * self.taps, design.multiplier
        if design.w_format is not None:
            bits = self._bits_in(_core.Format(design.w_format))
        elif multiplier.format in ("unsigned", "signed", "signmag"):
            width = multiplier.w_bits + (multiplier.format == "signmag")
            zero_point = width * (multiplier.format == "unsigned")
            bits = count * width + self.outputs * (_FLOAT_SCALE_BITS + zero_point)
        else:
            bits = count * self.float_bits
        return math.ceil(bits / 8)

    def _bits_in(self, format: _core.Format) -> int:
        groups = self.outputs * self.taps * math.ceil(self.channels / (format.group or 1))
        scales = {"none": 0, "tensor": 1, "row": self.outputs, "group": groups}[format.per]
        is_nvfp4 = format.name == "nvfp4"
        scale = _SHORT_SCALE_BITS if format.by_powers_of_two or is_nvfp4 else _FLOAT_SCALE_BITS
        return (
            self.outputs * self.channels * self.taps * format.bits
            + scales * (scale + format.bits * format.is_unsigned)
            + _FLOAT_SCALE_BITS * is_nvfp4
        )


def weights_of(converted: nn.Module, batches: Iterable[Inputs]) -> dict[str, Weights]:
    """By layer. Those that multiply two activations are left out."""
    subject, found = Subject(converted), {}

    def observe(call: Multiplication) -> Tensor:
        w, ranges = call.w, subject.conversion.ranges.get(call.name)
        if call.has_weights or (ranges is not None and ranges.w is None):
            is_matrix = call.product.w_channel_axis == -1
            channels, taps = (w.size(-2), 1) if is_matrix else (w.size(1), math.prod(w.shape[2:]))
            # A call sees one expert of a stack.
            whole = w._base if call.label == EXPERTS and w._base is not None else w
            outputs = whole.numel() // max(channels * taps, 1)
            found[call.name] = Weights(outputs, channels, taps, 8 * w.element_size())
        return call.exact()

    for batch in batches:
        subject.watch(batch, observe)
    return found
