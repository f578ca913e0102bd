"""Weights in the form that the kernels read: one copy of their codes, and perhaps a lifted one."""

import threading
import weakref
from collections.abc import Callable, Hashable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

import anymul
from anymul import _formats
from anymul.torch._arithmetic import Arithmetic, multiplier_of
from anymul.torch._quantization import Codes, is_integer

# For the lifted copies of all models together. Layers that come too late lift at each call.
LIFTED_BYTES = 1 << 30

# A format, the codes of an integer multiplier without one, or a float type.
Encoding = str | Codes | torch.dtype
Axes = tuple[int, ...]

MATRIX_AXES = (-2,)
FILTER_AXES = (1, 2, 3)


@cache
def _codes_of(key: str) -> Codes | None:
    multiplier = multiplier_of(key)
    return Codes.of(multiplier.format, multiplier.w_bits) if is_integer(multiplier) else None


def encoding_of(how: Arithmetic, dtype: torch.dtype) -> Encoding:
    """Multipliers that have the same encoding share their weights' codes."""
    if how.w_format is not None:
        return how.w_format
    return (how.w_range is None and _codes_of(how.key)) or dtype


class Encoded(NamedTuple):
    codes: Tensor | None  # None where the kernels read w itself
    scales: Tensor | None = None
    zero_points: Tensor | None = None
    tensor_scale: Tensor | None = None

    def quantized(self, format: str, axes: Axes) -> anymul.Quantized:
        return _formats.trusted(
            self.codes,
            format,
            scales=self.scales,
            zero_points=self.zero_points,
            axis=axes,
            tensor_scale=self.tensor_scale,
        )


def encode(w: Tensor, encoding: Encoding, axes: Axes) -> Encoded:
    if isinstance(encoding, torch.dtype):
        return Encoded(None if w.dtype == encoding else w.detach().to(encoding))
    if isinstance(encoding, str):
        result = anymul.quantize(w, encoding, axes)
        return Encoded(result.codes, result.scales, result.zero_points, result.tensor_scale)
    if encoding.format is not None and w.dim() == len(axes) + 1:
        codes, scales, zero_points, _ = encode(w, encoding.format, axes)
    else:
        wide = encoding.per_channel(w.detach(), 0 if axes == FILTER_AXES else -1)
        assert isinstance(wide.scale, Tensor)
        assert isinstance(wide.zero_point, Tensor)
        codes, scales = wide.codes.to(encoding.dtype), wide.scale
        zero_points = wide.zero_point.int() if encoding.low == 0 else None
    return Encoded(codes, *(t if t is None else t.flatten() for t in (scales, zero_points)))


class _Budget:
    def __init__(self) -> None:
        self.used = 0
        self._lock = threading.RLock()  # a tensor may be collected while this thread holds it

    def allocate(self, size: int, device: torch.device) -> Tensor | None:
        with self._lock:
            if self.used + size > LIFTED_BYTES:
                return None
            memory = torch.empty(size, dtype=torch.uint8, device=device)
            self.used += size
        weakref.finalize(memory, self._release, size)
        return memory

    def _release(self, size: int) -> None:
        with self._lock:
            self.used -= size


budget = _Budget()


class Weights:
    """Encoded weights, with what a call needs to know of them. It holds no reference to w."""

    def __init__(self, w: Tensor, encoded: Encoded) -> None:
        self.encoded = encoded
        codes, *rest = encoded
        tensors = [w if codes is None else codes, *(t for t in rest if t is not None)]
        self.address, *self.other_addresses = (tensor.data_ptr() for tensor in tensors)
        self.signature = (w.shape, w.stride(), tensors[0].dtype, w.device, self.address % 16)
        self._lifted: tuple[Hashable, Tensor] | None = None

    def lifted(
        self, purpose: Hashable, size: int, device: torch.device, fill: Callable[[int], None]
    ) -> Tensor | None:
        """The one lifted copy. Replacing it costs no more than lifting within the call would."""
        lifted = self._lifted
        if lifted is not None and lifted[0] == purpose:
            return lifted[1]
        lifted = self._lifted = None
        memory = budget.allocate(size, device)
        if memory is not None:
            fill(memory.data_ptr())
            self._lifted = purpose, memory
        return memory

    def drop_lifted(self) -> None:
        self._lifted = None
