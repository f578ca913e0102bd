"""How a product joins its sum."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from anymul import _core

AccumulatorLike: TypeAlias = "Accumulator | str | os.PathLike[str]"

_MOST_ADDER_BITS = 12


class Accumulator:
    """A string such as "saturate:bits=16", "fp16:round=zero" or "h100", or a saved adder's path.

    Accumulators are immutable, and equal if their arithmetic is.
    """

    _native: _core.Accumulator

    def __init__(self, source: AccumulatorLike = "exact") -> None:
        if isinstance(source, Accumulator):
            self._native = source._native
        elif isinstance(source, str | os.PathLike):
            self._native = _core.Accumulator(os.fsencode(source))
        else:
            raise TypeError(
                f"accumulator must be a string, a path or an anymul.Accumulator, not {source!r}"
            )

    @classmethod
    def _of(cls, native: _core.Accumulator) -> Accumulator:
        accumulator = cls.__new__(cls)
        accumulator._native = native
        return accumulator

    @classmethod
    def from_table(
        cls,
        table: Any,
        *,
        name: str = "adder",
        power_mw: float | None = None,
        area_um2: float | None = None,
        delay_ns: float | None = None,
    ) -> Accumulator:
        """An adder for the low bits of the sum s and the product p, as `table[s, p]`.

        Its operands have up to 12 bits. Its result has one more: the carry into the exact rest.
        """
        sums = np.asarray(table)
        if sums.dtype.kind not in "iu":
            raise TypeError(f"an adder's table must hold integers, not {sums.dtype}")
        bits = (len(sums) if sums.ndim else 0).bit_length() - 1
        if not 1 <= bits <= _MOST_ADDER_BITS or sums.shape != (1 << bits, 1 << bits):
            raise ValueError(
                f"an adder's table has shape (2^N, 2^N) for 1 to {_MOST_ADDER_BITS} bits, "
                f"not {sums.shape}"
            )
        entries = np.ascontiguousarray(sums, np.int64)
        costs = power_mw, area_um2, delay_ns
        return cls._of(_core.Accumulator.from_table(entries, bits, os.fsencode(name), *costs))

    @property
    def name(self) -> str:
        return os.fsdecode(self._native.name)

    @property
    def fingerprint(self) -> str:
        """Tells the arithmetic apart, the same in every process and release."""
        return self._native.fingerprint

    @property
    def power_mw(self) -> float | None:
        return self._native.costs[0]

    @property
    def area_um2(self) -> float | None:
        return self._native.costs[1]

    @property
    def delay_ns(self) -> float | None:
        return self._native.costs[2]

    @property
    def cell_library(self) -> str | None:
        """The cell library that the costs are for, if that is known."""
        return os.fsdecode(self._native.cell_library) or None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a versioned file, by convention NAME.adder, whose path then names this."""
        self._native.save(os.fsencode(path))

    def _watching(self, *, overflow: bool) -> Accumulator:
        """With it, each output is the bits of its widest running sum, or 1 if that overflowed."""
        return self._of(self._native.watching(overflow))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Accumulator) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __reduce__(self) -> tuple[Callable[[bytes], Accumulator], tuple[bytes]]:
        return _from_bytes, (self._native.to_bytes(),)

    def __repr__(self) -> str:
        return f"anymul.Accumulator({self.name!r})"


def _from_bytes(saved: bytes) -> Accumulator:
    return Accumulator._of(_core.Accumulator.from_bytes(saved))
