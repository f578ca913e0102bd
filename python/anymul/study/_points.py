"""What a study finds: points, and the front among them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from anymul import Multiplier
from anymul.study._scores import Samples, Scale, Score


class Evidence(NamedTuple):
    """What a point's scores were found from."""

    study: str
    """A digest of the model, the metric and the samples."""
    scale: Scale
    overall: Samples
    held_out: Samples


@dataclass(frozen=True)
class Point:
    """One choice of a design for each layer, and how the network does with it."""

    name: str
    mapping: dict[str, Multiplier]
    """The multipliers by layer. Where there are formats or accumulators, use `datapath`."""
    names: dict[str, str]
    """By layer, the designs' names in the study."""
    energy_nj: float | None
    """What the multipliers and adders use for one sample, if the multipliers' power is known."""
    search: Score
    held_out: Score
    overall: Score
    datapath: dict[str, Any] = field(default_factory=dict)
    """The whole arithmetic, as keywords for `anymul.torch.convert`."""
    weight_bytes: int | None = None
    """Of the layers' weights, with their scales and zero points."""
    _evidence: Evidence | None = field(default=None, compare=False, repr=False)

    def difference(self, other: Point, *, held_out: bool = False) -> Score:
        """This point's score less the other's, paired by sample, on all or the held-out samples.

        The two cannot be told apart if the interval holds 0. For perplexities it is their ratio,
        less 1.
        """
        mine, theirs = self._evidence, other._evidence
        if mine is None or theirs is None or mine.study != theirs.study:
            raise ValueError("a paired difference needs two points of one model, metric and data")
        if held_out:
            return mine.scale.difference(mine.held_out, theirs.held_out)
        return mine.scale.difference(mine.overall, theirs.overall)


def pareto_front(points: Iterable[Sequence[float]]) -> list[int]:
    """The indices of the points that no other beats, in the order of their first coordinate.

    Lower is better in each coordinate. Of equal points, the first one counts.
    """
    front: list[int] = []
    rows = np.array(list(points))
    for index in sorted(range(len(rows)), key=lambda index: tuple(rows[index])):
        if np.isfinite(rows[index]).all() and not (rows[front] <= rows[index]).all(1).any():
            front.append(index)
    return front
