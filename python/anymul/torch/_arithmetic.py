"""One layer's arithmetic, in the plain types that a custom op can take."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

import anymul
from anymul.torch._quantization import Codes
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


def _is_empty(limits: Sequence[float] | None) -> bool:
    return limits is not None and limits[0] == 0 == limits[1]


def _extremes(values: Tensor) -> Sequence[float]:
    if values.numel() == 0:
        return MEASURED
    return torch.stack(values.detach().nan_to_num(0, 0, 0).aminmax()).tolist()


@dataclass(frozen=True)
class Arithmetic:
    key: str
    x_range: Sequence[float] | None
    w_range: Sequence[float] | None  # None for weights, which are quantised channel by channel

    def measured(self, x: Tensor, w: Tensor) -> "Arithmetic":
        """With the operand's own extremes for each range that is `MEASURED`."""
        measures_x, measures_w = _is_empty(self.x_range), _is_empty(self.w_range)
        if not (measures_x or measures_w):
            return self
        return Arithmetic(
            self.key,
            _extremes(x) if measures_x else self.x_range,
            _extremes(w) if measures_w else self.w_range,
        )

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
