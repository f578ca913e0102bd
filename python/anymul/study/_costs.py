"""The power and delay of circuits, from a CSV file."""

from __future__ import annotations

import csv
import io
import math
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    power_mw: float | None
    delay_ns: float | None
    library: str | None = None

    def energy_pj(self, clock_ns: float | None) -> float | None:
        """Of one operation, which takes the clock's period, or else the circuit's delay."""
        period = self.delay_ns if clock_ns is None else clock_ns
        return None if self.power_mw is None or period is None else self.power_mw * period


def _number(cell: str | None, place: str) -> float | None:
    if not cell or not cell.strip():
        return None
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{place}: expected a number that is not negative, found {cell!r}")
    return value


def read_costs(path: Path) -> dict[str, Cost]:
    """Reads the columns name, power_mw and (if there) delay_ns, as a spreadsheet saves them."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path}: expected a CSV file in UTF-8") from None
    header = text.lstrip().partition("\n")[0]
    lines = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=header.count))
    rows = (row for row in lines if "".join(row).strip())
    columns = [cell.strip().lower() for cell in next(rows, [])]
    if not {"name", "power_mw"} <= set(columns):
        raise ValueError(f"{path}: expected the columns name and power_mw, found {columns}")
    costs: dict[str, Cost] = {}
    for row in rows:
        place = f"{path}, line {lines.line_num}"
        if "".join(row[len(columns) :]).strip():
            raise ValueError(f"{place}: too many cells; quote a name that holds a comma")
        cells = dict(zip(columns, row, strict=False))
        name = cells.get("name", "").strip()
        cost = Cost(_number(cells.get("power_mw"), place), _number(cells.get("delay_ns"), place))
        if costs.setdefault(name, cost) != cost:
            raise ValueError(f"{place}: {name} was given other figures before")
    return costs
