"""The formats of a layer's operands: their calibrated scales, and the values that they keep."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import anymul
from anymul import _core, _formats
from anymul.torch._quantization import Codes


class Format(NamedTuple):
    """In types that `torch.compile` can trace."""

    name: str
    is_float: bool
    is_unsigned: bool
    is_static: bool
    is_grouped: bool
    largest: float
    dynamic_name: str  # with a scale that is found at each call, as that of weights is

    def per(self, extent: str) -> str:
        return f"{_element(self.name)}:per={extent}"

    def fixed(self, limits: Sequence[float]) -> anymul.Quantization:
        """The scale of a static format. For a float one, `min` and `max` are rounded up."""
        high = int(np.ceil(self.largest))
        if not self.is_float:
            return Codes(0 if self.is_unsigned else -high, high).per_tensor(limits)
        scale = float(np.float32(max(-limits[0], limits[1]) / self.largest)) or 1.0
        return anymul.Quantization(scale, 0, -high, high)


def _element(name: str) -> str:
    return name.partition(":")[0]


@cache
def format_of(text: str) -> Format:
    given = _core.Format(text)
    return Format(
        given.name,
        given.is_float,
        given.is_unsigned,
        given.is_static,
        bool(given.group),
        given.largest,
        _core.Format(f"{_element(given.name)}:per=tensor").name if given.is_static else given.name,
    )


def fixed_scales(text: str | None, limits: Sequence[float] | None, like: Tensor) -> list[Tensor]:
    """The scale of a static format, and its zero point if it has one."""
    if text is None or limits is None:
        return []
    given = format_of(text)
    to = given.fixed(limits)
    scale = like.new_full((1,), to.scale, dtype=torch.float32)
    if not given.is_unsigned:
        return [scale]
    return [scale, like.new_full((1,), to.zero_point, dtype=torch.int32)]


def with_scales(values: Tensor, fixed: list[Tensor]) -> Tensor | _formats.Calibrated:
    if not fixed:
        return values
    return _formats.Calibrated(values, fixed[0], fixed[1] if fixed[1:] else None)


def values_in(
    values: Tensor, format: str, axes: Sequence[int], limits: Sequence[float] | None
) -> Tensor:
    """What the codes of `values` stand for. A static format has `limits`."""
    operand = with_scales(values, fixed_scales(format, limits, values))
    result: Tensor = _formats.round_trip(operand, format, tuple(axes))
    return result


@torch.library.custom_op("anymul::round_trip", mutates_args=())
def round_trip(
    values: Tensor, format: str, axes: Sequence[int], limits: Sequence[float] | None
) -> Tensor:
    return torch.empty_like(values).copy_(values_in(values, format, axes, limits))


round_trip.register_fake(lambda values, *_: torch.empty_like(values))
