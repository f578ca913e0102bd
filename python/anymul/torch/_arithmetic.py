"""One layer's arithmetic, in the plain types that a custom op can take."""

import base64
import zlib
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

import anymul
from anymul import _core
from anymul.torch._formats import format_of
from anymul.torch._quantization import Codes, is_integer
from anymul.torch._tracing import untraced

# A range that holds nothing. The ops then take the operand's own, at each call.
MEASURED = (0.0, 0.0)

_PACKED = "packed:"
_MULTIPLIERS: dict[str, anymul.Multiplier] = {}
_ACCUMULATORS: dict[str, anymul.Accumulator] = {}
_WATCHING: set[str] = set()  # the keys of accumulators that give figures in place of sums


def _packed(saved: bytes) -> str:
    return _PACKED + base64.b64encode(zlib.compress(saved)).decode()


def _saved_in(key: str) -> bytes:
    return zlib.decompress(base64.b64decode(key.removeprefix(_PACKED)))


def key_of(multiplier: anymul.Multiplier) -> str:
    """A string for `multiplier_of`. It follows the content, so compiled graphs can be cached."""
    _MULTIPLIERS.setdefault(multiplier.fingerprint, multiplier)
    return multiplier.fingerprint


@untraced
def portable_key(key: str) -> str:
    """A key that holds its multiplier whole, for a graph that will leave this process."""
    return _packed(_MULTIPLIERS[key].__getstate__())


@cache
def _unpacked(key: str) -> anymul.Multiplier:
    multiplier = anymul.Multiplier.__new__(anymul.Multiplier)
    multiplier.__setstate__(_saved_in(key))
    return multiplier


def multiplier_of(key: str) -> anymul.Multiplier:
    """Takes a result of `key_of` or `portable_key`, or any string that names a multiplier."""
    if key in _MULTIPLIERS:
        return _MULTIPLIERS[key]
    return _unpacked(key) if key.startswith(_PACKED) else anymul.Multiplier(key)


def accumulator_key_of(accumulator: anymul.Accumulator) -> str:
    """As `key_of`, for `accumulator_of`."""
    _ACCUMULATORS.setdefault(accumulator.fingerprint, accumulator)
    return accumulator.fingerprint


@untraced
def portable_accumulator_key(key: str) -> str:
    return _packed(_ACCUMULATORS[key]._native.to_bytes())


def accumulator_of(key: str) -> anymul.Accumulator:
    """Takes a key, a portable one, or any string that names an accumulator."""
    if key.startswith(_PACKED) and key not in _ACCUMULATORS:
        _ACCUMULATORS[key] = anymul.Accumulator._of(_core.Accumulator.from_bytes(_saved_in(key)))
    return _ACCUMULATORS[key] if key in _ACCUMULATORS else anymul.Accumulator(key)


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
    accumulator: str | None = None  # a key; None for exact sums

    @staticmethod
    def of(
        key: str,
        x_range: Sequence[float] | None,
        w_range: Sequence[float] | None,
        x_format: str | None = None,
        w_format: str | None = None,
        accumulator: str | None = None,
    ) -> "Arithmetic":
        """From an op's arguments."""
        x, w = (None if limits is None else tuple(limits) for limits in (x_range, w_range))
        return Arithmetic(key, x, w, x_format, w_format, accumulator)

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

    @property
    def takes_codes(self) -> bool:
        """Whether it is an integer multiplier with ranges, whose sums are the same in any plan."""
        return self.x_range is not None and not self.has_formats and is_integer(self.multiplier)

    @property
    def is_datapath(self) -> bool:
        """Whether it has more than a multiplier, which takes attention as one operation."""
        return self.has_formats or self.accumulator is not None

    @property
    def depends_on_dtype(self) -> bool:
        """Whether its sums may change if an operand is widened, as a tensor core's rule does."""
        if self.accumulator is None:
            return False
        return None in (self.x_format, self.w_format) if self.has_formats else self.x_range is None

    @property
    def units(self) -> dict[str, Any]:
        """The multiplier and the accumulator, as the array functions take them."""
        accumulator = None if self.accumulator is None else accumulator_of(self.accumulator)
        return {"multiplier": self.multiplier, "accumulator": accumulator}

    def watching(self, *, overflow: bool) -> "Arithmetic":
        """With it, each output is the bits of its widest running sum, or 1 if that overflowed."""
        watched = accumulator_of(self.accumulator or "exact")
        key = accumulator_key_of(watched._watching(overflow=overflow))
        _WATCHING.add(key)
        return self._replace(accumulator=key)

    @property
    def is_watching(self) -> bool:
        return self.accumulator in _WATCHING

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
    def x_codes(self) -> Codes:
        return Codes.of(self.multiplier.format, self.multiplier.x_bits)

    @property
    def w_codes(self) -> Codes:
        return Codes.of(self.multiplier.format, self.multiplier.w_bits)

    @property
    def x_quantization(self) -> anymul.Quantization:
        if self.x_range is None:
            raise ValueError(f"the integer multiplier {self.multiplier.name} needs x_range")
        return self.x_codes.per_tensor(self.x_range)

    @property
    def w_quantization(self) -> anymul.Quantization | None:
        return None if self.w_range is None else self.w_codes.per_tensor(self.w_range)


EXACT = Arithmetic("exact", None, None)
