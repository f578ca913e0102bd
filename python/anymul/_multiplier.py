"""The Multiplier class."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anymul import _core

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Format: TypeAlias = Literal["native", "unsigned", "signed", "signmag", "float", "float_ports"]
Ports: TypeAlias = tuple[str, str, str]
Table: TypeAlias = NDArray[np.int64]

_TABLE_FORMATS = ("unsigned", "signed", "signmag", "float")
_MAX_TABLE_BITS = 12
# A file can change twice within one tick of its file system's clock.
_FILE_CLOCK_TICK_NS = 2_000_000_000


class Costs(NamedTuple):
    """What a circuit costs, where that is known."""

    power_mw: float | None = None
    area_um2: float | None = None
    delay_ns: float | None = None


class Metrics(TypedDict):
    mae: float
    """Mean absolute error."""
    wce: float
    """Worst-case absolute error."""
    ep: float
    """The share of wrong products, from 0 to 1."""
    mre: float
    """Mean of |error| / |x * w|, where x * w is not 0."""
    mse: float
    """Mean squared error."""
    bias: float
    """Mean error."""
    commutative: bool
    exhaustive: bool
    """False where a fixed sample stands in for too many operand pairs."""
    er: float
    """Error rate: `ep`."""
    med: float
    """Mean error distance: `mae`."""
    nmed: float
    """`med` divided by the largest |x * w|."""
    mred: float
    """Mean relative error distance: `mre`."""


def _file_behind(text: bytes) -> os.stat_result | None:
    for path in (text, text.rpartition(b":")[0]):
        if os.access(path, os.F_OK):
            return os.stat(path)  # noqa: PTH116
    return None


@functools.lru_cache(maxsize=128)
def _parse_once(text: bytes, file_version: tuple[int, ...] | None) -> _core.Multiplier:
    return _core.Multiplier(text)


def _parse(text: bytes) -> _core.Multiplier:
    """Reads a multiplier once, and again whenever its file has changed."""
    file = _file_behind(text)
    if file is None:
        return _parse_once(text, None)
    if abs(time.time_ns() - file.st_ctime_ns) < _FILE_CLOCK_TICK_NS:
        return _core.Multiplier(text)
    return _parse_once(text, (file.st_dev, file.st_ino, file.st_size, file.st_ctime_ns))


def _table_format(signed: bool, format: Format | None) -> Format:
    if format is None:
        return "signed" if signed else "unsigned"
    if format not in _TABLE_FORMATS:
        raise ValueError(f"format must be one of {', '.join(_TABLE_FORMATS)}, not {format!r}")
    if signed and format != "signed":
        raise ValueError(f"signed=True contradicts format={format!r}")
    return format


def _port_widths(ports: Ports, signed: bool, format: Format | None) -> tuple[int, int]:
    if signed or format is not None:
        raise ValueError("ports excludes signed and format")
    if isinstance(ports, str) or len(ports) != 3:
        raise ValueError(f"ports must be the formats of x, w and the product, not {ports!r}")
    return _core.Format(ports[0]).bits, _core.Format(ports[1]).bits


def _whole_numbers(table: ArrayLike) -> Table:
    values = np.asarray(table)
    if values.dtype.kind not in "iuf":
        raise TypeError(f"a table must hold integers, not {values.dtype}")
    with np.errstate(invalid="ignore"):
        whole = np.ascontiguousarray(values, np.int64)
    if (whole != values).any():
        raise ValueError(f"a table must hold 64-bit integers, not {values[whole != values][0]}")
    return whole


def _operand_values(bits: int, signed: bool) -> Table:
    """The value of each code, in the order of a table's rows."""
    codes = np.arange(1 << bits, dtype=np.int64)
    return codes - (codes >> (bits - 1) << bits) if signed else codes


class Multiplier:
    """An integer core T(x, w) and an operand format. x is the activation and w the weight.

    `source` is "exact", a built-in such as "trunc:frac=8,cut=4", or a file such as
    "table.bin:signed". Multipliers are immutable, and equal when their arithmetic is.
    """

    __slots__ = ("_native",)
    _native: _core.Multiplier

    def __init__(self, source: MultiplierLike = "exact") -> None:
        if isinstance(source, Multiplier):
            self._native = source._native
        elif isinstance(source, str | os.PathLike):
            self._native = _parse(os.fsencode(source))
        else:
            raise TypeError(
                f"a multiplier is a Multiplier, a string or a path, not {type(source).__name__}"
            )

    @classmethod
    def from_table(
        cls,
        table: ArrayLike,
        signed: bool = False,
        *,
        format: Format | None = None,
        ports: Ports | None = None,
    ) -> Multiplier:
        """From `table[x][w]`, of 2 to 12 bits a side. A signed one is indexed by two's complement.

        `format="signmag"` or `"float"` applies an unsigned table to magnitudes or significands.
        With `ports`, the float formats of x, w and the product, all three are bit patterns.
        """
        values = _whole_numbers(table)
        bits = [size.bit_length() - 1 for size in values.shape]
        if values.ndim != 2 or any(size.bit_count() != 1 for size in values.shape):
            raise ValueError(f"a table's shape must be two powers of two, not {values.shape}")
        if ports is not None:
            if (widths := _port_widths(ports, signed, format)) != tuple(bits):
                raise ValueError(
                    f"the ports have {widths} bits, but the table's shape is {values.shape}"
                )
            return _wrap(_core.Multiplier.from_float_table(values, *ports))
        native_format = _core.OperandFormat[_table_format(signed, format)]
        return _wrap(_core.Multiplier.from_table(values, bits[0], bits[1], native_format))

    @classmethod
    def from_function(
        cls,
        function: Callable[[Table, Table], ArrayLike],
        bits: int | tuple[int, int] = 8,
        signed: bool = False,
        *,
        format: Format | None = None,
        ports: Ports | None = None,
    ) -> Multiplier:
        """From `function(x, w)`, called once on two int64 arrays that hold every operand pair.

        `bits` is one width, or x's and w's. With `signed`, the operands have their true signs.
        With `ports`, as for `from_table`, the formats give the widths.
        """
        if ports is not None:
            bits = _port_widths(ports, signed, format)
        widths = tuple(bits) if isinstance(bits, tuple | list) else (bits, bits)
        if len(widths) != 2 or not all(2 <= width <= _MAX_TABLE_BITS for width in widths):
            raise ValueError(f"bits must be one or two widths from 2 to 12, not {bits!r}")
        is_signed = _table_format(signed, format) == "signed"
        x, w = np.meshgrid(*(_operand_values(n, is_signed) for n in widths), indexing="ij")
        table = np.asarray(function(x, w))
        if table.shape != x.shape:
            raise ValueError(f"the function must return the shape {x.shape}, not {table.shape}")
        return cls.from_table(table, signed, format=format, ports=ports)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a versioned file, by convention NAME.anymul, with the name and the costs."""
        self._native.save(os.fsencode(path))

    def with_name(self, name: str) -> Multiplier:
        return _wrap(self._native.with_name(os.fsencode(name)))

    def with_costs(
        self,
        *,
        power_mw: float | None = None,
        area_um2: float | None = None,
        delay_ns: float | None = None,
        cell_library: str | None = None,
    ) -> Multiplier:
        library = os.fsencode(cell_library or "")
        return _wrap(self._native.with_costs(power_mw, area_um2, delay_ns, library))

    def swapped(self) -> Multiplier:
        """The multiplier T(w, x)."""
        return _wrap(self._native.swapped())

    @property
    def name(self) -> str:
        """A built-in's string, or a file's stem and options."""
        return os.fsdecode(self._native.name)

    @property
    def reading(self) -> str:
        """How a table's file was read, and why. Empty for other multipliers."""
        return os.fsdecode(self._native.reading)

    @property
    def costs(self) -> Costs:
        return Costs(*self._native.costs)

    @property
    def cell_library(self) -> str | None:
        """The cell library that the costs are for, if that is known."""
        return os.fsdecode(self._native.cell_library) or None

    @property
    def format(self) -> Format:
        return cast("Format", self._native.format.name)

    @property
    def ports(self) -> Ports | None:
        """The formats of x, w and the product, if the circuit has float ports."""
        return self._native.ports

    @property
    def x_bits(self) -> int:
        """The core's width for x: `frac` for floats, and without the sign for sign-magnitude."""
        return self._native.x_bits

    @property
    def w_bits(self) -> int:
        return self._native.w_bits

    @property
    def terms(self) -> int | None:
        """How many ordinary products make up one of this multiplier's, if it separates."""
        return self._native.terms()

    @property
    def fingerprint(self) -> str:
        """A digest of the arithmetic, the same in every process and release."""
        return self._native.fingerprint

    def table(self) -> Table:
        """The core's products as `from_table` takes them, up to 12 bits."""
        return np.frombuffer(self._native.table(), np.int64).reshape(1 << self.x_bits, -1)

    def metrics(self) -> Metrics:
        """Statistics of T(x, w) - x * w over equally likely operands."""
        mae, wce, ep, mre, mse, bias, nmed, commutative, exhaustive = self._native.metrics()
        return Metrics(
            mae=mae,
            wce=wce,
            ep=ep,
            mre=mre,
            mse=mse,
            bias=bias,
            commutative=commutative,
            exhaustive=exhaustive,
            er=ep,
            med=mae,
            nmed=nmed,
            mred=mre,
        )

    def plot_error(self, axes: Axes | None = None, *, relative: bool = False) -> Axes:
        """Draws the error map, T(x, w) - x * w or its share of |x * w|. Needs matplotlib."""
        from anymul._error_map import draw

        return draw(self._native, axes, relative)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Multiplier):
            return NotImplemented
        return self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"Multiplier({self.name!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Multiplier:
        return self

    def __getstate__(self) -> bytes:
        return self._native.to_bytes()

    def __setstate__(self, state: bytes) -> None:
        self._native = _core.Multiplier.from_bytes(state)


def _wrap(native: _core.Multiplier) -> Multiplier:
    multiplier = Multiplier.__new__(Multiplier)
    multiplier._native = native
    return multiplier


def files_in(folder: str | os.PathLike[str]) -> list[Path]:
    """A folder's tables and saved multipliers, without its notes and lists."""
    return [Path(os.fsdecode(path)) for path in _core.multiplier_files(os.fsencode(folder))]


MultiplierLike: TypeAlias = Multiplier | str | os.PathLike[str]
