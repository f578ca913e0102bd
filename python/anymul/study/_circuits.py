"""The multipliers and accumulators that a user names, each under a name of its own."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from anymul import Accumulator, Multiplier, MultiplierLike
from anymul._multiplier import files_in
from anymul.study._costs import Cost

Multipliers: TypeAlias = MultiplierLike | Iterable[MultiplierLike] | Mapping[str, MultiplierLike]
_AccumulatorLike: TypeAlias = Accumulator | str | os.PathLike[str]
Accumulators: TypeAlias = (
    _AccumulatorLike | Iterable[_AccumulatorLike] | Mapping[str, _AccumulatorLike]
)

Unit = TypeVar("Unit", Multiplier, Accumulator)


@dataclass(frozen=True)
class Circuit(Generic[Unit]):
    name: str
    unit: Unit
    aliases: tuple[str, ...] = ()
    """What a file of costs may call it."""

    @property
    def saved_cost(self) -> Cost:
        costs = self.unit.costs if isinstance(self.unit, Multiplier) else self.unit
        return Cost(costs.power_mw, costs.delay_ns, self.unit.cell_library)


def _sources(
    given: Any, files_of: Callable[[Path], list[Path]]
) -> Iterator[tuple[str | None, Any]]:
    """Each circuit, with the name that the user gave it."""
    if isinstance(given, Mapping):
        yield from given.items()
        return
    if isinstance(given, Multiplier | Accumulator | str | os.PathLike):
        given = [given]
    for source in given:
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            yield from ((None, file) for file in files_of(Path(source)))
        else:
            yield None, source


def _distinct_name(name: str, origin: str, origins: list[str]) -> str:
    """Tells apart the circuits of one name, without the folders that their paths share."""
    if len(origins) == 1:
        return name
    if Path(origin).is_absolute():
        folders = [Path(other).parent for other in origins if Path(other).is_absolute()]
        short = os.path.relpath(origin, os.path.commonpath(folders))
        origin = f".../{short}" if short in origins else short
    return f"{name} ({origin})"


def _load(
    kind: type[Unit], sources: Iterable[tuple[str | None, Any]], failures: dict[str, str]
) -> list[Circuit[Unit]]:
    loaded: dict[tuple[str, Unit], str] = {}
    for given_name, source in sources:
        try:
            unit = kind(source)
        except (OSError, ValueError) as error:
            failures[given_name or str(source)] = str(error)
            continue
        origin = unit.fingerprint[:8] if isinstance(source, kind) else str(source)
        loaded.setdefault((given_name or unit.name, unit), origin)

    origins = defaultdict(list)
    for (name, _), origin in loaded.items():
        origins[name].append(origin)
    return [
        Circuit(
            _distinct_name(name, origin, origins[name]),
            unit,
            (name, origin, Path(origin).name, Path(origin).stem),
        )
        for (name, unit), origin in loaded.items()
    ]


def _adders_in(folder: Path) -> list[Path]:
    if files := sorted(folder.glob("*.adder")):
        return files
    raise ValueError(f"{folder} holds no .adder files")


def load_multipliers(given: Multipliers, failures: dict[str, str]) -> list[Circuit[Multiplier]]:
    """Adds those that cannot be read to `failures`."""
    return _load(Multiplier, _sources(given, files_in), failures)


def load_accumulators(given: Accumulators, failures: dict[str, str]) -> list[Circuit[Accumulator]]:
    """Adds those that cannot be read to `failures`."""
    return _load(Accumulator, _sources(given, _adders_in), failures)
