"""The multipliers of a study, and the energy of each."""

from __future__ import annotations

import csv
import io
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from anymul import Multiplier, MultiplierLike
from anymul._multiplier import files_in

Multipliers: TypeAlias = MultiplierLike | Iterable[MultiplierLike] | Mapping[str, MultiplierLike]


@dataclass(frozen=True)
class Candidate:
    name: str
    multiplier: Multiplier
    energy_pj: float | None = None


class Cost(NamedTuple):
    power_mw: float | None
    delay_ns: float | None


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
        cost = Cost(*(_number(cells.get(column), place) for column in Cost._fields))
        if costs.setdefault(name, cost) != cost:
            raise ValueError(f"{place}: {name} was given other figures before")
    return costs


def _sources(multipliers: Multipliers) -> Iterator[tuple[str | None, MultiplierLike]]:
    """Each multiplier, with the name that the user gave it."""
    if isinstance(multipliers, Mapping):
        yield from multipliers.items()
        return
    if isinstance(multipliers, Multiplier | str | os.PathLike):
        multipliers = [multipliers]
    for source in multipliers:
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            yield from ((None, file) for file in files_in(source))
        else:
            yield None, source


def _energy_pj(cost: Cost, clock_ns: float | None) -> float | None:
    period = cost.delay_ns if clock_ns is None else clock_ns
    return None if cost.power_mw is None or period is None else cost.power_mw * period


def _distinct_name(name: str, origin: str, origins: list[str]) -> str:
    """Tells apart the multipliers of one name, without the folders that their paths share."""
    if len(origins) == 1:
        return name
    if Path(origin).is_absolute():
        folders = [Path(other).parent for other in origins if Path(other).is_absolute()]
        short = os.path.relpath(origin, os.path.commonpath(folders))
        origin = f".../{short}" if short in origins else short
    return f"{name} ({origin})"


def load_candidates(
    multipliers: Multipliers, costs: Path | None, clock_ns: float | None
) -> tuple[list[Candidate], dict[str, str], float | None]:
    """The multipliers that a study takes, why each of the others is left out, and the clock."""
    listed = read_costs(costs) if costs else {}
    loaded: dict[tuple[str, Multiplier], tuple[str, Cost]] = {}
    failures: dict[str, str] = {}
    for given_name, source in _sources(multipliers):
        try:
            multiplier = Multiplier(source)
        except (OSError, ValueError) as error:
            failures[given_name or str(source)] = str(error)
            continue
        name = given_name or multiplier.name
        if ports := multiplier.ports:
            failures[name] = (
                "it has float ports, which need formats, and a study has none: score it with "
                f'anymul.torch.convert(model, multiplier, x_format="{ports[0]}", '
                f'w_format="{ports[1]}")'
            )
            continue
        origin = multiplier.fingerprint[:8] if isinstance(source, Multiplier) else str(source)
        aliases = name, origin, Path(origin).name, Path(origin).stem
        saved = Cost(multiplier.costs.power_mw, multiplier.costs.delay_ns)
        cost = next((listed[alias] for alias in aliases if alias in listed), saved)
        loaded.setdefault((name, multiplier), (origin, cost))

    # Energies compare only if all come from the circuits' own delays, or all from one clock.
    powered = [cost for _, cost in loaded.values() if cost.power_mw is not None]
    if clock_ns is None and any(cost.delay_ns is None for cost in powered):
        clock_ns = 1
    origins = defaultdict(list)
    for (name, _), (origin, _) in loaded.items():
        origins[name].append(origin)
    candidates = [
        Candidate(
            _distinct_name(name, origin, origins[name]), multiplier, _energy_pj(cost, clock_ns)
        )
        for (name, multiplier), (origin, cost) in loaded.items()
    ]
    return candidates, failures, clock_ns
