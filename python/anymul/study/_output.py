"""A study's files: CSV tables, mappings, the picture and the HTML report."""

from __future__ import annotations

import base64
import csv
import io
import os
from collections.abc import Iterable
from dataclasses import astuple
from pathlib import Path
from typing import Any

import jinja2
import torch

from anymul.study import _mappings
from anymul.study._batches import Inputs
from anymul.study._chart import front_figure
from anymul.study._findings import Findings, by_energy
from anymul.study._points import Point

_SCORE_COLUMNS = "mean", "low", "high", "samples"
_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"
_HEAT_STEPS = 0.001, 0.003, 0.01, 0.03, 0.1, 0.3


def _write(path: Path, content: str | bytes) -> None:
    """Replaces the file in one step."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(
            content.encode(errors="replace") if isinstance(content, str) else content
        )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return text.getvalue()


def _point_rows(findings: Findings) -> Iterable[list[Any]]:
    splits = "overall", "search", "held_out"
    scores = [f"{split}_{column}" for split in splits for column in _SCORE_COLUMNS]
    layers = [f"layer:{layer}" for layer in findings.layers]
    yield ["kind", "name", "energy_nj", "energy_saved", *scores, *layers]
    for kind, points in findings.groups.items():
        for point in points:
            values = [value for split in splits for value in astuple(getattr(point, split))]
            saving = findings.saving(point)
            yield [kind, point.name, point.energy_nj, saving, *values, *point.names.values()]


def _sensitivity_rows(findings: Findings) -> Iterable[list[Any]]:
    yield ["layer", "products", "multiplier", "loss", *_SCORE_COLUMNS]
    baseline = findings.baselines[0].search.mean
    for layer, scores in findings.sensitivity.items():
        for name, score in scores.items():
            yield [layer, findings.layers[layer], name, baseline - score.mean, *astuple(score)]


def _saved(calibration: list[Inputs]) -> bytes:
    content = io.BytesIO()
    torch.save(calibration, content)
    return content.getvalue()


def _picture(findings: Findings) -> bytes:
    content = io.BytesIO()
    front_figure(findings).savefig(content, format="png", dpi=170, metadata={"Software": None})
    return content.getvalue()


def _report(findings: Findings, picture: bytes | None) -> str:
    baseline = findings.baselines[0].search.mean
    unit = 1 if findings.in_percent else abs(baseline)

    def cell(layer: str, point: Point) -> tuple[str, int]:
        """The loss as text, and its step on the colour scale."""
        loss = baseline - findings.sensitivity[layer][point.name].mean
        decimals = 1 if abs(loss) < 0.0995 else 0  # Three characters fit a cell.
        text = f"{100 * loss:z.{decimals}f}" if findings.in_percent else f"{loss:z.3g}"
        return text, sum(loss > step * unit for step in _HEAT_STEPS)

    unpriced = [point for point in findings.singles if point.energy_nj is None]
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("report.html").render(
        findings=findings,
        singles=by_energy(findings.singles) + unpriced,
        picture=picture and base64.b64encode(picture).decode(),
        cell=cell,
        heat_steps=_HEAT_STEPS,
    )


def write_files(findings: Findings, calibration: list[Inputs], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    picture = _picture(findings) if findings.reference else None
    files = {
        "points.csv": _csv(_point_rows(findings)),
        "sensitivity.csv": _csv(_sensitivity_rows(findings)),
        _mappings.FILE_NAME: _mappings.mappings_json(findings.groups, folder),
        "calibration.pt": _saved(calibration),
        "front.png": picture,
        "report.html": _report(findings, picture),
    }
    for name, content in files.items():
        if content is not None:
            _write(folder / name, content)
