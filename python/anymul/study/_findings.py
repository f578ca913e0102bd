"""All that a study has found, and what follows from it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from anymul.study._designs import Design, Space
from anymul.study._points import Point
from anymul.study._scores import Scale, Score, is_tie

_ROUNDING = 1e-9


class Record(NamedTuple):
    """What someone needs to repeat the study."""

    command: str
    settings: dict[str, Any]
    hardware: list[str]
    software: list[str]


class Quantity(NamedTuple):
    """A cost of points, in a unit that suits them."""

    unit: str
    of: Callable[[Point], float | None]

    def text(self, point: Point) -> str:
        value = self.of(point)
        if value is None:
            return ""
        return format(value, ",.0f" if value >= 999.95 or self.unit == "B" else "#.4g")

    def ranked(self, points: list[Point]) -> list[Point]:
        """Those that have it, least first."""
        return sorted((p for p in points if self.of(p) is not None), key=lambda p: self.of(p) or 0)


def _quantity(
    points: list[Point], of: Callable[[Point], float | None], units: list[str]
) -> Quantity:
    """Each unit is a thousand times the one before."""
    largest = max((of(point) or 0 for point in points), default=0)
    power = sum(largest >= 10 * 1000**n for n in range(1, len(units)))
    return Quantity(units[power], lambda p: None if (v := of(p)) is None else v / 1000**power)


@dataclass(frozen=True)
class Findings:
    metric: str
    is_perplexity: bool
    context: int | None
    layers: dict[str, int]
    groups: dict[str, list[str]]
    space: Space
    sizes_vary: bool
    baselines: list[Point]
    """Float first, then exact products in each operand format."""
    singles: list[Point]
    sensitivity: dict[str, dict[str, Score]]
    front: list[Point]
    record: Record

    @property
    def kinds(self) -> dict[str, list[Point]]:
        return {"baseline": self.baselines, "single": self.singles, "front": self.front}

    @property
    def baseline(self) -> Point:
        return self.baselines[0]

    @cached_property
    def designs(self) -> dict[str, Design]:
        return {design.name: design for design in self.space.designs}

    @cached_property
    def noun(self) -> str:
        """What the study compares."""
        is_plain = all(not d.formats and d.has_exact_sums for d in self.space.designs)
        return "multiplier" if is_plain else "design"

    @cached_property
    def scale(self) -> Scale:
        if self.is_perplexity:
            return Scale.PERPLEXITY
        is_share = all(0 <= point.overall.mean <= 1 for point in self.baselines + self.singles)
        return Scale.SHARE if is_share else Scale.PLAIN

    @cached_property
    def energy(self) -> Quantity:
        return _quantity(self.singles, lambda point: point.energy_nj, ["nJ", "µJ", "mJ", "J"])

    @cached_property
    def size(self) -> Quantity:
        return _quantity(self.singles, lambda point: point.weight_bytes, ["B", "kB", "MB", "GB"])

    @property
    def counts_adders(self) -> bool:
        return any(self.space.adders.values())

    @cached_property
    def ordered_singles(self) -> list[Point]:
        """Cheapest first, and then those whose energy is not known."""
        return self.energy.ranked(self.singles) + [p for p in self.singles if p.energy_nj is None]

    def products(self, group: str) -> int:
        return sum(self.layers[layer] for layer in self.groups[group])

    def choices(self, point: Point) -> list[str]:
        """The design of each group."""
        return [point.names[layers[0]] for layers in self.groups.values()]

    @cached_property
    def reference(self) -> Point | None:
        """What savings are measured from: the cheapest exact circuit, or else the dearest one.

        Of several weight formats, it has the largest.
        """
        priced = self.energy.ranked(self.singles)
        exact = [point for point in priced if self.designs[point.name].is_exact]
        if self.sizes_vary:
            exact.sort(key=lambda point: -(point.weight_bytes or 0))
        return next(iter(exact), priced[-1] if priced else None)

    def saving(self, point: Point) -> float | None:
        if point.energy_nj is None or self.reference is None or not self.reference.energy_nj:
            return None
        return 1 - point.energy_nj / self.reference.energy_nj

    def least_within_margin(self, points: list[Point], cost: Quantity) -> Point | None:
        limit = self.scale.limit(self.baseline.held_out.mean)
        ranked = cost.ranked(points)
        return next(
            (p for p in ranked if self.scale.loss(p.held_out.mean, limit) <= _ROUNDING), None
        )

    @staticmethod
    def ties(points: list[Point], *, held_out: bool) -> list[list[int]]:
        """For each point, the indices of the others that it cannot be told apart from."""
        found: list[list[int]] = [[] for _ in points]
        for (i, one), (j, other) in itertools.combinations(enumerate(points), 2):
            if is_tie(one.difference(other, held_out=held_out)):
                found[i].append(j)
                found[j].append(i)
        return found

    def _is_matched(self, single: Point) -> bool:
        """Whether the front is as good on held-out data, or no worse by the paired interval."""
        costs = [self.energy, self.size] if self.sizes_vary else [self.energy]
        return any(
            all((c.of(point) or 0) <= (c.of(single) or 0) * (1 + _ROUNDING) for c in costs)
            and (
                self.scale.loss(point.held_out.mean, single.held_out.mean) <= 0
                or is_tie(point.difference(single, held_out=True))
            )
            for point in self.front
        )

    def _held_out_loss(self, point: Point) -> float:
        return self.scale.loss(point.held_out.mean, self.baseline.held_out.mean)

    def _against_float(self, point: Point) -> str:
        gap, scale = point.difference(self.baseline, held_out=True), self.scale
        if not math.isfinite(gap.mean):
            return "Its difference from the float model is not finite."
        unit = " points" if scale is Scale.SHARE else scale.difference_unit
        mean, low, high = (scale.difference_text(value) for value in (gap.mean, gap.low, gap.high))
        verdict = ", so the two cannot be told apart" if is_tie(gap) else ""
        return f"It differs from the float model by {mean}{unit} ({low} to {high}){verdict}."

    def _best_lines(self, adjective: str, cost: Quantity) -> list[str]:
        lines, within = [], f"within {self.scale.margin} of it on held-out data"
        kinds = {f"single {self.noun}": self.ordered_singles, "searched point": self.front}
        for kind, points in kinds.items():
            if best := self.least_within_margin(points, cost):
                saved = ""
                if cost is self.energy and self.reference:
                    saved = (
                        f", which saves {self.saving(best) or 0:.1%} against {self.reference.name}"
                    )
                lines.append(
                    f"The {adjective} {kind} {within} is {best.name}: "
                    f"{self.scale.text(best.held_out.mean)} for {cost.text(best)} {cost.unit}"
                    f"{saved}. {self._against_float(best)}"
                )
            elif cost.ranked(points):
                best = min(cost.ranked(points), key=self._held_out_loss)
                lines.append(
                    f"No {kind} is {within}. The nearest is {best.name}: "
                    f"{self.scale.text(best.held_out.mean)}. {self._against_float(best)}"
                )
        return lines

    def summary(self) -> list[str]:
        score, text, noun = self.baseline.overall, self.scale.text, self.noun
        samples = f"windows of {self.context:,} tokens" if self.context else "samples"
        lines = [
            f"The float model's {self.metric} is {text(score.mean)} on {score.samples:,} "
            f"{samples} (95% interval: {text(score.low)} to {text(score.high)})."
        ]
        ties = sum(is_tie(point.difference(self.baseline)) for point in self.singles)
        lines.append(
            f"On all samples, {ties} of the {len(self.singles)} single {noun}s cannot be told "
            "apart from it."
        )
        lines += self._best_lines("cheapest", self.energy)
        if self.sizes_vary:
            lines += self._best_lines("smallest", self.size)
        searched = self.energy.ranked(self.singles) or self.singles
        if self.front:
            matched = sum(map(self._is_matched, searched))
            lines.append(
                f"On held-out data the front matches or beats {matched} of {len(searched)} single "
                f"{noun}s, within their paired intervals."
            )
        if unpriced := len(self.singles) - len(searched):
            lines.append(
                f"{noun.title()}s with no known power, which the search skips: {unpriced}."
            )
        if self.space.caveat:
            lines.append(self.space.caveat)
        if self.space.misfits:
            lines.append(f"Combinations that have no meaning: {len(self.space.misfits)}.")
        if self.space.failures:
            lines.append(f"Left out, as they could not be read or run: {len(self.space.failures)}.")
        return list(dict.fromkeys(lines))
