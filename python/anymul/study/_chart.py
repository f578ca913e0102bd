"""The plots: held-out score against energy and size, and each design's difference from float."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from anymul.study._findings import Findings, Quantity
from anymul.study._points import Point, pareto_front
from anymul.study._scores import Scale, is_tie

NAMES = "front", "size", "differences"
# Without dates, so that the same results give the same files.
KINDS: dict[str, dict[str, None]] = {
    "png": {"Software": None},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}
# Publishers refuse the Type 3 fonts that are matplotlib's default.
_SETTINGS: Any = {"pdf.fonttype": 42, "svg.hashsalt": "anymul"}
_FRONT = "#1f5fa8"
_GUIDE = "#555555"
_COLORS = "#c2571a", "#00876c", "#a5519f", "#b8960c", "#56b4e9", "#222222", "#e0527a", "#7a9a2e"
_MARKERS = "s", "^", "D", "v", "P", "X", "<", ">"
_CLOSE_UP_MARGINS = 4, 100  # Within these, the close-up reaches the best quarter of the points.
_INCHES_PER_ROW = 0.17
_DPI = 170
_MOST_PIXELS = 2**15
_LARGEST_RATIO = 1e3  # A perplexity that is worse than this says only that the model is broken.


def _plain(text: str) -> str:
    """Keeps matplotlib from reading a name as mathematics."""
    return text.encode(errors="replace").decode().replace("$", r"\$")


def _tidy(axes: Axes) -> None:
    axes.grid(alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)


def _paired_limits(findings: Findings, point: Point) -> tuple[float, float]:
    """The interval of the difference from the float model, laid around the point's score."""
    gap, base = point.difference(findings.baseline, held_out=True), findings.baseline.held_out.mean
    if findings.is_perplexity:
        return base * (1 + gap.low), base * (1 + gap.high)
    if findings.scale is Scale.SHARE:
        return max(base + gap.low, 0), min(base + gap.high, 1)
    return base + gap.low, base + gap.high


def _dealt(names: Iterable[str], styles: Iterable[str]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(names), itertools.cycle(styles), strict=False))


class _FrontPlot:
    """Colours tell the pairs of formats apart, and shapes the accumulators."""

    def __init__(self, findings: Findings, cost: Quantity, label: str) -> None:
        self._findings, self._cost, self._label = findings, cost, label
        self._singles, self._front = (
            [point for point in cost.ranked(points) if math.isfinite(point.held_out.mean)]
            for points in (findings.singles, findings.front)
        )
        self._designs = [findings.designs[point.name] for point in self._singles]
        # From all the designs, so that each plot gives one the same look.
        self._colors = _dealt((d.formats for d in findings.space.designs), _COLORS)
        self._markers = _dealt((d.accumulator_name for d in findings.space.designs), _MARKERS)

    def _loss(self, value: float) -> float:
        return self._findings.scale.loss(value, self._findings.baseline.held_out.mean)

    def _draw_points(self, axes: Axes, points: list[Point], color: str, **style: Any) -> None:
        if points:
            x = [self._cost.of(point) or 0 for point in points]
            low, high = zip(
                *(_paired_limits(self._findings, point) for point in points), strict=True
            )
            axes.vlines(x, low, high, color=color, alpha=0.3, linewidth=1)
            axes.plot(x, [p.held_out.mean for p in points], color=color, ls="", ms=4, **style)

    def _draw(self, axes: Axes) -> None:
        findings, scale = self._findings, self._findings.scale
        axes.axhline(findings.baseline.held_out.mean, color=_GUIDE, linewidth=1)
        axes.axhline(scale.limit(findings.baseline.held_out.mean), color=_GUIDE, ls=":")
        by_style: dict[tuple[str, str], list[Point]] = {}
        for point, design in zip(self._singles, self._designs, strict=True):
            style = self._colors[design.formats], self._markers[design.accumulator_name]
            by_style.setdefault(style, []).append(point)
        for (color, marker), points in by_style.items():
            self._draw_points(
                axes, points, color, marker=marker, mfc="none" if len(self._markers) > 1 else color
            )
        self._draw_points(axes, self._front, _FRONT, marker="o")
        # A front over two costs has points that are not best in this one.
        pairs = ((self._cost.of(p) or 0, self._loss(p.search.mean)) for p in self._front)
        steps = [self._front[index] for index in pareto_front(pairs)]
        x, y = [self._cost.of(p) or 0 for p in steps], [p.held_out.mean for p in steps]
        axes.plot(x, y, color=_FRONT, linewidth=1.2, drawstyle="steps-post")
        axes.set_xlabel(f"{self._label} ({self._cost.unit})")
        _tidy(axes)
        if scale is Scale.SHARE:
            axes.yaxis.set_major_formatter(PercentFormatter(1))

    def _legend(self) -> list[Line2D]:
        def entry(label: str, color: str, marker: str = "", line: str = "", **style: Any) -> Line2D:
            return Line2D(
                [], [], label=_plain(label), color=color, marker=marker, ls=line, ms=4, **style
            )

        findings = self._findings
        entries = [
            entry("float", _GUIDE, line="-", lw=1),
            entry(f"{findings.scale.margin} worse", _GUIDE, line=":"),
        ]
        shown = {name for d in self._designs for name in (d.formats, d.accumulator_name)}
        unnamed = "no formats" if len(self._colors) > 1 else f"one {findings.noun} everywhere"
        for formats, color in self._colors.items():
            if formats in shown:
                entries.append(entry(formats or unnamed, color, _MARKERS[0]))
        for name, marker in self._markers.items():
            if name in shown and len(self._markers) > 1:
                entries.append(entry(f"{name} sums", _GUIDE, marker, mfc="none"))
        if self._front:
            entries.append(entry("searched per layer", _FRONT, "o", "-", lw=1.2))
        return entries

    def _close_up(self, axes: Axes) -> None:
        findings, points = self._findings, self._singles + self._front
        base = findings.baseline.held_out.mean
        step = findings.scale.limit(base) - base  # One margin, toward the worse side.
        if not (points and math.isfinite(step) and step):
            return
        margins = [(point.held_out.mean - base) / step for point in points]
        quartile = float(np.quantile(margins, 0.25, method="higher"))
        reach = float(np.clip(1.15 * quartile, *_CLOSE_UP_MARGINS))
        best = min(*margins, 0) - max(1.2, 0.05 * reach)
        axes.set_ylim(*sorted([base + best * step, base + reach * step]))
        shown = [self._cost.of(p) or 0 for p, m in zip(points, margins, strict=True) if m <= reach]
        axes.set_xlim(left=0.85 * min(shown, default=0))

    def _label_least(self, axes: Axes) -> None:
        findings, cost = self._findings, self._cost
        labels = (self._front, _FRONT, 0.93), (self._singles, _COLORS[0], 0.05)
        for points, color, height in labels:
            if best := findings.least_within_margin(points, cost):
                saving = findings.saving(best) if cost is findings.energy else None
                figure = (
                    f"takes {cost.text(best)} {cost.unit}"
                    if saving is None
                    else f"saves {saving:.0%}"
                )
                axes.annotate(
                    f"{_plain(best.name)} {figure}",
                    (cost.of(best) or 0, best.held_out.mean),
                    (0.03, height) if points is self._front else (0.97, height),
                    ha="left" if points is self._front else "right",
                    textcoords="axes fraction",
                    color=color,
                    fontweight="bold",
                    bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
                    arrowprops={"arrowstyle": "->", "color": color},
                ).set_in_layout(False)

    def figure(self) -> Figure:
        figure = Figure(figsize=(10, 4.4), layout="constrained")
        whole, close = figure.subplots(1, 2, width_ratios=[2, 3])
        for axes, title in (whole, "All points"), (close, "Close to the float model"):
            self._draw(axes)
            axes.set_title(title, loc="left", fontsize=11)
        whole.set_ylabel(f"held-out {_plain(self._findings.metric)}")
        whole.set_xlim(left=0)
        if self._findings.is_perplexity:
            whole.set_yscale("log")
        self._close_up(close)
        self._label_least(close)
        figure.legend(handles=self._legend(), loc="outside lower center", ncols=5, frameon=False)
        return figure


def _differences(findings: Findings) -> Figure:
    """Hollow points cannot be told apart from the float model."""
    scale, baseline = findings.scale, findings.baseline

    def order(point: Point) -> float:
        return scale.loss(point.overall.mean, baseline.overall.mean)

    points = sorted(findings.baselines[1:] + findings.singles, key=order)
    gaps = [point.difference(baseline) for point in points]
    most = scale.shown_difference(_LARGEST_RATIO) if findings.is_perplexity else math.inf
    shown = [[scale.shown_difference(v) for v in (g.low, g.mean, g.high)] for g in gaps]
    low, mean, high = np.minimum(np.reshape(shown, (-1, 3)), most).T
    rows, ties = np.arange(len(points)), np.array([is_tie(gap) for gap in gaps], bool)
    is_beyond = (mean == most) & findings.is_perplexity

    figure = Figure(figsize=(8, 1.2 + _INCHES_PER_ROW * len(points)), layout="constrained")
    axes = figure.subplots()
    # Linear within a few margins of the float model, where most decisions fall.
    linear = scale.shown_difference(0.01 * scale.unit(baseline.overall.mean))
    if 0 < linear < math.inf and (np.abs(mean[np.isfinite(mean)]) > 10 * linear).any():
        axes.set_xscale("symlog", linthresh=10 ** math.ceil(math.log10(linear)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.axvline(0, color=_GUIDE, linewidth=1)
    axes.hlines(rows, low, high, color=_FRONT, linewidth=1.2)
    styles = [
        (~ties & ~is_beyond, "o", _FRONT, "differs"),
        (ties & ~is_beyond, "o", "white", "cannot be told apart"),
        (is_beyond, ">", _FRONT, "off the scale"),
    ]
    for chosen, marker, face, label in styles:
        if chosen.any():
            axes.plot(
                mean[chosen], rows[chosen], marker, ms=4.5, color=_FRONT, mfc=face, label=label
            )
    axes.set_yticks(rows, [_plain(point.name) for point in points], fontsize=8)
    axes.set_ylim(len(points) - 0.4, -0.6)
    unit = f" ({scale.difference_unit})" if scale.difference_unit else ""
    axes.set_xlabel(f"{_plain(findings.metric)} against the float model{unit}, with 95% intervals")
    _tidy(axes)
    if points:
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _saved(figure: Figure) -> dict[str, bytes]:
    files, dpi = {}, min(_DPI, _MOST_PIXELS / figure.get_figheight())
    for kind, metadata in KINDS.items():
        content = io.BytesIO()
        figure.savefig(content, format=kind, dpi=dpi, metadata=metadata)
        figure.set_layout_engine("none")  # The first layout serves the rest, in half the time.
        files[kind] = content.getvalue()
    return files


def plots(findings: Findings) -> dict[str, bytes]:
    """By file name, those that the findings allow."""
    figures = {"differences": _differences(findings)}
    if findings.reference:
        label = "multiplier and adder" if findings.counts_adders else "multiplier"
        figures["front"] = _FrontPlot(
            findings, findings.energy, f"{label} energy per sample"
        ).figure()
    if findings.sizes_vary:
        figures["size"] = _FrontPlot(findings, findings.size, "size of the weights").figure()
    with matplotlib.rc_context(_SETTINGS):
        return {
            f"{name}.{kind}": content
            for name, figure in figures.items()
            for kind, content in _saved(figure).items()
        }
