"""The designs of a study: each way to put its formats, multipliers and accumulators together."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from torch import nn

import anymul
from anymul import Accumulator, Multiplier, _core
from anymul.study._circuits import (
    Accumulators,
    Circuit,
    Multipliers,
    load_accumulators,
    load_multipliers,
)
from anymul.study._costs import Cost
from anymul.torch import convert, exact_like, set_multiplier

Formats: TypeAlias = str | Iterable[str | None] | None

NO_FORMAT = "none"
_EXACT_SUMS = Accumulator("exact")


@dataclass(frozen=True)
class Design:
    """The arithmetic of one layer."""

    name: str
    multiplier: Multiplier
    x_format: str | None = None
    w_format: str | None = None
    accumulator: Accumulator = _EXACT_SUMS
    accumulator_name: str = "exact"
    energy_pj: float | None = None
    """Of one product, and of its addition if that is known."""

    @cached_property
    def key(self) -> str:
        """Equal for equal arithmetic."""
        parts = self.multiplier.fingerprint, self.x_format, self.w_format
        return ";".join(map(str, (*parts, self.accumulator.fingerprint)))

    @property
    def formats(self) -> str:
        return _pair_name(self.x_format, self.w_format)

    @property
    def has_exact_sums(self) -> bool:
        return self.accumulator == _EXACT_SUMS

    @property
    def is_exact(self) -> bool:
        """Whether its only error is that of quantising."""
        return self.has_exact_sums and self.multiplier == exact_like(self.multiplier)

    @cached_property
    def spans_the_batch(self) -> bool:
        """Whether a scale may be shared by several samples. In attention, w holds samples too."""
        formats = [_core.Format(text) for text in (self.x_format, self.w_format) if text]
        return any(f.name == "nvfp4" or (f.per == "tensor" and not f.is_static) for f in formats)


FLOAT = Design("float", Multiplier("exact"))


def keywords(designs: Mapping[str, Design]) -> dict[str, Any]:
    """For `convert` and `set_multiplier`, from each layer's design."""

    def by_layer(values: list[Any]) -> dict[str, Any] | None:
        return dict(zip(designs, values, strict=True)) if any(values) else None

    each = designs.values()
    return {
        "multiplier": by_layer([design.multiplier for design in each]),
        "x_format": by_layer([design.x_format for design in each]),
        "w_format": by_layer([design.w_format for design in each]),
        "accumulator": by_layer([None if d.has_exact_sums else d.accumulator for d in each]),
    }


@dataclass
class Space:
    """All that a study chooses from."""

    designs: list[Design] = field(default_factory=list)
    clock_ns: float | None = None
    failures: dict[str, str] = field(default_factory=dict)
    """Why an input is in no design."""
    misfits: dict[str, str] = field(default_factory=dict)
    """Why a combination has no meaning."""
    adders: dict[str, bool] = field(default_factory=dict)
    """By formats and accumulator, whether a design's energy counts the adder."""
    libraries: set[str | None] = field(default_factory=set)
    """The cell libraries that the energies come from."""

    @property
    def caveat(self) -> str | None:
        caveats = []
        free = [name for name, is_counted in self.adders.items() if not is_counted]
        if 0 < len(free) < len(self.adders):
            caveats.append(
                "Energy counts the adder in some designs, but these accumulators have no cost, and "
                f"so look cheaper than they are: {'; '.join(free)}."
            )
        if len(self.libraries) > 1:
            names = sorted(name or "one without a name" for name in self.libraries)
            caveats.append(
                "The costs come from several cell libraries, and so do not compare: "
                f"{'; '.join(names)}."
            )
        return " ".join(caveats) or None

    @property
    def baselines(self) -> list[Design]:
        """The float model, and exact products and sums in each operand format of the designs."""
        found = {FLOAT.name: FLOAT}
        for design in self.designs:
            m = design.multiplier
            if design.formats:
                name = f"exact {design.formats}"
                found[name] = Design(name, FLOAT.multiplier, design.x_format, design.w_format)
            elif m.format != "native":
                name = f"exact {m.x_bits}x{m.w_bits} {m.format}"
                found[name] = found.get(name) or Design(name, exact_like(m))
        return list(found.values())


def _pair_name(x: str | None, w: str | None) -> str:
    return f"{x or NO_FORMAT} x {w or NO_FORMAT}" if x or w else ""


def _joined(*parts: str) -> str:
    return " / ".join(filter(None, parts))


def _formats(given: Formats) -> list[str | None]:
    texts = [given] if given is None or isinstance(given, str) else list(given)
    names = [None if text in (None, NO_FORMAT) else _core.Format(str(text)).name for text in texts]
    return list(dict.fromkeys(names or [None]))


class _Fitting:
    """Asks the library itself, so that its rules exist once."""

    def __init__(self) -> None:
        layer = nn.utils.skip_init(nn.Linear, 1, 1, bias=False).requires_grad_(False)
        self._model = convert(nn.Sequential(layer), "exact", calibration=layer.weight.fill_(1))

    def refusal(self, design: Design) -> str | None:
        x, w = design.x_format, design.w_format
        try:
            formats = {"x_format": x, "w_format": w}
            set_multiplier(
                self._model, design.multiplier, **formats, accumulator=design.accumulator
            )
            if x and w and _core.Format(x).group and _core.Format(w).group:
                one = np.ones((1, 1), np.float32)  # Groups must divide, which only a call checks.
                anymul.matmul(one, one, x_format=x, w_format=w)
        except ValueError as error:
            return str(error).removeprefix("layer '0': ")
        return None


def _cost(circuit: Circuit[Any], formats: str, listed: dict[str, Cost]) -> Cost:
    aliases = circuit.aliases
    if isinstance(circuit.unit, Accumulator):  # "exact" alone is the multiplier.
        aliases = tuple("exact adder" if alias == "exact" else alias for alias in aliases)
    names = [*(_joined(formats, alias) for alias in aliases), *aliases]
    return next((listed[name] for name in names if name in listed), circuit.saved_cost)


def _price(space: Space, costs: list[tuple[Cost, Cost]]) -> None:
    """`costs` are those of each design's multiplier and adder."""
    # Energies compare only if all come from the circuits' own delays, or all from one clock.
    powered = [c for pair in costs if pair[0].power_mw is not None for c in pair]
    space.libraries = {c.library for c in powered if c.power_mw is not None}
    if space.clock_ns is None and any(
        c.power_mw is not None and c.delay_ns is None for c in powered
    ):
        space.clock_ns = 1
    for index, (design, pair) in enumerate(zip(space.designs, costs, strict=True)):
        product, addition = (cost.energy_pj(space.clock_ns) for cost in pair)
        if product is not None:
            space.designs[index] = replace(design, energy_pj=product + (addition or 0))
            name = _joined(design.formats, design.accumulator_name)
            space.adders[name] = addition is not None


def design_space(
    multipliers: Multipliers,
    x_formats: Formats,
    w_formats: Formats,
    accumulators: Accumulators,
    listed: dict[str, Cost],
    clock_ns: float | None,
) -> Space:
    space, fitting = Space(clock_ns=clock_ns), _Fitting()
    combinations = itertools.product(
        _formats(x_formats),
        _formats(w_formats),
        load_multipliers(multipliers, space.failures),
        load_accumulators(accumulators, space.failures),
    )
    costs, used = [], set()
    refused: dict[tuple[str, str], str] = {}
    for x, w, multiplier, sums in combinations:
        formats = _pair_name(x, w)
        name = _joined(formats, multiplier.name, "" if sums.name == "exact" else sums.name)
        design = Design(name, multiplier.unit, x, w, sums.unit, sums.name)
        parts = [("", multiplier.name), ("accumulator ", sums.name)]
        parts += [(kind, text) for kind, text in (("x format ", x), ("w format ", w)) if text]
        if (refusal := fitting.refusal(design)) is None:
            used.update(parts)
            space.designs.append(design)
            costs.append((_cost(multiplier, formats, listed), _cost(sums, formats, listed)))
        else:
            space.misfits[name] = refusal
            refused = dict.fromkeys(parts, f"it fits no design; as {name}: {refusal}") | refused
    used.add(("accumulator ", "exact"))
    space.failures |= {"".join(part): why for part, why in refused.items() if part not in used}
    _price(space, costs)
    return space
