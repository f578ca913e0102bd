"""The HTML report, which is one self-contained page."""

from __future__ import annotations

import base64
import itertools
import math
from pathlib import Path

import jinja2

from anymul.study._findings import Findings
from anymul.study._points import Point
from anymul.study._scores import Scale, is_tie

_HEAT_STEPS = 0.001, 0.003, 0.01, 0.03, 0.1, 0.3


def _row_numbers(indices: list[int]) -> str:
    """Such as "1, 4-7", counted from 1."""
    runs = itertools.groupby(enumerate(indices), lambda pair: pair[1] - pair[0])
    numbers = ([index + 1 for _, index in run] for _, run in runs)
    return ", ".join(f"{run[0]}\N{EN DASH}{run[-1]}" if run[1:] else str(run[0]) for run in numbers)


def report(findings: Findings, plots: dict[str, bytes]) -> str:
    scale, baseline = findings.scale, findings.baseline.search.mean

    def cell(group: str, point: Point) -> tuple[str, int]:
        """The loss as text, and its step on the colour scale."""
        loss = scale.loss(findings.sensitivity[group][point.name].mean, baseline)
        decimals = 1 if abs(loss) < 0.0995 else 0  # Three characters fit a cell.
        percent = ">999" if loss > 9.99 else f"{100 * loss:z.{decimals}f}"
        step = sum(loss > step * scale.unit(baseline) for step in _HEAT_STEPS)
        return f"{loss:z.3g}" if scale is Scale.PLAIN else percent, step

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("report.html").render(
        findings=findings,
        scale=scale,
        is_finite=math.isfinite,
        pictures={
            name.removesuffix(".png"): base64.b64encode(content).decode()
            for name, content in plots.items()
            if name.endswith(".png")
        },
        cell=cell,
        heat_steps=_HEAT_STEPS,
        is_tie=is_tie,
        row_numbers=_row_numbers,
    )
