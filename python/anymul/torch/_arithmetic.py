"""One layer's arithmetic, in the plain types that a custom op can take."""

import base64
import zlib
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

import anymul
from anymul.torch._formats import format_of
from anymul.torch._quantization import Codes, is_integer
from anymul.torch._tracing import untraced

# A range that holds nothing. The ops then take the operand's own, at each call.
MEASURED = (0.0, 0.0)

_PACKED = "packed:"
_MULTIPLIERS: dict[str, anymul.Multiplier] = {}


def key_of(multiplier: anymul.Multiplier) -> str:
    """A string for `multiplier_of`. It follows the content, so compiled graphs can be cached."""
    _MULTIPLIERS.setdefault(multiplier.fingerprint, multiplier)
    return multiplier.fingerprint


@untraced
def portable_key(key: str) -> str:
    """A key that holds its multiplier whole, for a graph that will leave this process."""
    packed = zlib.compress(_MULTIPLIERS[key].__getstate__())
    return _PACKED + base64.b64encode(packed).decode()


@cache
def _unpacked(key: str) -> anymul.Multiplier:
    multiplier = anymul.Multiplier.__new__(anymul.Multiplier)
    multiplier.__setstate__(zlib.decompress(base64.b64decode(key.removeprefix(_PACKED))))
    return multiplier


def multiplier_of(key: str) -> anymul.Multiplier:
    """Takes a result of `key_of` or `portable_key`, or any string that names a multiplier."""
    if key in _MULTIPLIERS:
        return _MULTIPLIERS[key]
    return _unpacked(key) if key.startswith(_PACKED) else anymul.Multiplier(key)


def _extremes(values: Tensor) -> tuple[float, ...]:
    if values.numel() == 0:
        return MEASURED
    return tuple(torch.stack(values.detach().nan_to_num(0, 0, 0).aminmax()).tolist())


class Arithmetic(NamedTuple):
    """Without formats, an integer multiplier has ranges. Among formats, a static one has."""

    key: str
    x_range: tuple[float, ...] | None
    w_range: tuple[float, ...] | None  # None for weights, which have their present extremes
    x_format: str | None = None
    w_format: str | None = None

    @staticmethod
    def of(
        key: str,
        x_range: Sequence[float] | None,
        w_range: Sequence[float] | None,
        x_format: str | None = None,
        w_format: str | None = None,
    ) -> "Arithmetic":
        """From an op's arguments."""
        x, w = (None if limits is None else tuple(limits) for limits in (x_range, w_range))
        return Arithmetic(key, x, w, x_format, w_format)

    def measured(self, x: Tensor, w: Tensor) -> "Arithmetic":
        """With the operand's own extremes for each range that is `MEASURED`."""
        if self.x_range != MEASURED != self.w_range:
            return self
        return self._replace(
            x_range=_extremes(x) if self.x_range == MEASURED else self.x_range,
            w_range=_extremes(w) if self.w_range == MEASURED else self.w_range,
        )

    @property
    def has_formats(self) -> bool:
        return self.x_format is not None or self.w_format is not None

    def clip(self, operand: int, grad: Tensor, values: Tensor) -> Tensor:
        """`grad`, with zeros where a range clipped the values of x (0) or w (1)."""
        limits, text = (self.w_range, self.w_format) if operand else (self.x_range, self.x_format)
        if limits is None or not (text or is_integer(self.multiplier)):
            return grad
        if text is not None:
            to = format_of(text).fixed(limits)
        else:
            to = self.w_codes.per_tensor(limits) if operand else self.x_quantization
        least = (to.min - to.zero_point - 0.5) * to.scale
        most = (to.max - to.zero_point + 0.5) * to.scale
        return grad * ((values >= least) & (values <= most))

    @property
    def multiplier(self) -> anymul.Multiplier:
        return multiplier_of(self.key)

    @property
    def w_codes(self) -> Codes:
        return Codes.of(self.multiplier.format, self.multiplier.w_bits)

    @property
    def x_quantization(self) -> anymul.Quantization:
        if self.x_range is None:
            raise ValueError(f"the integer multiplier {self.multiplier.name} needs x_range")
        return Codes.of(self.multiplier.format, self.multiplier.x_bits).per_tensor(self.x_range)

    @property
    def w_quantization(self) -> anymul.Quantization | None:
        return None if self.w_range is None else self.w_codes.per_tensor(self.w_range)
