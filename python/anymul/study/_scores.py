"""Means and paired differences with their 95% confidence intervals, and how they read."""

from __future__ import annotations

import enum
import functools
import math
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

Samples: TypeAlias = NDArray[np.float32]
"""The metric's value for each sample. Higher is better."""

_QUANTILE = 0.975
_Z = float(ndtri(_QUANTILE))
_BISECTIONS = 50
_MARGIN = 0.01
_LARGEST_EXPONENT = 709


@dataclass(frozen=True)
class Score:
    """An estimate from some samples, such as the metric's mean, and its 95% confidence interval."""

    mean: float
    low: float
    high: float
    samples: int

    @classmethod
    def of(cls, values: Samples) -> Self:
        count = len(values)
        if not np.isfinite(values).all():
            return cls(-math.inf, -math.inf, -math.inf, count)
        if not _is_binary(values):
            return cls(*_student(values.astype(np.float64)), count)
        # Wilson's interval, which keeps a width when every answer is right.
        mean, weight = float(values.mean(dtype=np.float64)), _Z**2 / count
        centre = (mean + weight / 2) / (1 + weight)
        radius = math.sqrt(weight * mean * (1 - mean) + weight**2 / 4) / (1 + weight)
        low, high = max(centre - radius, 0), min(centre + radius, 1)
        return cls(mean, min(low, mean), max(high, mean), count)


def _is_binary(values: Samples) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _student(values: NDArray[np.float64]) -> tuple[float, float, float]:
    mean, count = float(values.mean()), len(values)
    radius = float(stdtrit(count - 1, _QUANTILE) * values.std(ddof=1)) / math.sqrt(count)
    return mean, mean - radius, mean + radius


@functools.lru_cache(maxsize=2**16)
def _tango_limit(gains: int, losses: int, count: int) -> float:
    """The upper limit of Tango's score interval for (gains - losses) / count."""
    inside, outside = (gains - losses) / count, 1.0
    for _ in range(_BISECTIONS):
        shift = (inside + outside) / 2
        # The likeliest share of losses, if `shift` were the true difference.
        linear = (2 * count - gains + losses) * shift - gains - losses
        root = math.sqrt(max(linear**2 + 8 * count * losses * shift * (1 - shift), 0))
        lost = (root - linear) / (4 * count)
        variance = count * (2 * lost + shift * (1 - shift))
        if (gains - losses - count * shift) ** 2 <= _Z**2 * variance:
            inside = shift
        else:
            outside = shift
    return inside


def paired_difference(values: Samples, reference: Samples) -> Score:
    """The mean of `values - reference`, where both are of the same samples."""
    count = len(values)
    if not (np.isfinite(values).all() and np.isfinite(reference).all()):
        gap = Score.of(values).mean - Score.of(reference).mean
        return Score(gap, gap, gap, count)
    if not (_is_binary(values) and _is_binary(reference)):
        return Score(*_student(values.astype(np.float64) - reference), count)
    gains, losses = int((values > reference).sum()), int((values < reference).sum())
    low, high = -_tango_limit(losses, gains, count), _tango_limit(gains, losses, count)
    return Score((gains - losses) / count, low, high, count)


def is_tie(difference: Score) -> bool:
    """Whether the two sides of a paired difference cannot be told apart."""
    return difference.low <= 0 <= difference.high


def _exp(value: float) -> float:
    return math.inf if value > _LARGEST_EXPONENT else math.exp(value)


def _digits(value: float) -> str:
    return f"{value:#.4g}".removesuffix(".")


class Scale(enum.Enum):
    """How the samples' values become the figures that people read."""

    SHARE = enum.auto()
    PLAIN = enum.auto()
    PERPLEXITY = enum.auto()
    """The values are mean log-likelihoods, and the figures are perplexities."""

    def score(self, values: Samples) -> Score:
        score = Score.of(values)
        if self is not Scale.PERPLEXITY:
            return score
        return Score(_exp(-score.mean), _exp(-score.high), _exp(-score.low), score.samples)

    def difference(self, values: Samples, reference: Samples) -> Score:
        """Of perplexities, it is relative: their ratio, less 1."""
        gap = paired_difference(values, reference)
        if self is not Scale.PERPLEXITY:
            return gap
        return Score(_exp(-gap.mean) - 1, _exp(-gap.high) - 1, _exp(-gap.low) - 1, gap.samples)

    def loss(self, value: float, baseline: float) -> float:
        """How much worse a figure is than `baseline`, in the units of `difference`."""
        return value / baseline - 1 if self is Scale.PERPLEXITY else baseline - value

    def unit(self, baseline: float) -> float:
        """The loss that counts as 100%."""
        return abs(baseline) if self is Scale.PLAIN else 1

    def limit(self, baseline: float) -> float:
        """The figure that is `margin` worse than `baseline`."""
        if self is Scale.PERPLEXITY:
            return baseline * (1 + _MARGIN)
        return baseline - _MARGIN * self.unit(baseline)

    @property
    def margin(self) -> str:
        return "one point" if self is Scale.SHARE else "1%"

    @property
    def difference_unit(self) -> str:
        """That of `shown_difference`."""
        return {Scale.SHARE: "points", Scale.PLAIN: "", Scale.PERPLEXITY: "%"}[self]

    def shown_difference(self, difference: float) -> float:
        return difference if self is Scale.PLAIN else 100 * difference

    def text(self, value: float) -> str:
        if not math.isfinite(value):
            return "not finite"
        if self is Scale.SHARE:
            return f"{value:.2%}"
        return f"{value:.4g}" if self is Scale.PLAIN else _digits(value)

    def difference_text(self, difference: float) -> str:
        value = self.shown_difference(difference)
        if not math.isfinite(value):
            return "not finite"
        if self is Scale.PLAIN or abs(value) >= 1e5:
            return f"{value:+z.3g}"
        if abs(value) >= 100:
            return f"{value:+.0f}"
        return f"{value:+.1g}" if 0 < abs(value) < 0.005 else f"{value:+z.2f}"
