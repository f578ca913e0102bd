"""A study's files: tables, mappings, plots and the report."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterable
from dataclasses import astuple
from pathlib import Path
from typing import Any

import torch

from anymul.study import _chart, _latex
from anymul.study._batches import Inputs
from anymul.study._findings import Findings
from anymul.study._mappings import mapping_files
from anymul.study._report import report
from anymul.study._scores import is_tie

_SCORE_COLUMNS = "mean", "low", "high", "samples"
_DIFFERENCE_COLUMNS = "difference", "difference_low", "difference_high", "differs"
_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"
_OPTIONAL_FILES = {"front.tex", *(f"{n}.{kind}" for n in _chart.NAMES for kind in _chart.KINDS)}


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
    splits, paired = ("overall", "search", "held_out"), ("overall", "held_out")
    scores = [f"{split}_{column}" for split in splits for column in _SCORE_COLUMNS]
    layers = [f"layer:{group}" for group in findings.groups]
    gaps = [f"{split}_{column}" for split in paired for column in _DIFFERENCE_COLUMNS]
    yield ["kind", "name", "energy_nj", "energy_saved", *scores, *layers, "weight_bytes", *gaps]
    for kind, points in findings.kinds.items():
        for point in points:
            row = [kind, point.name, point.energy_nj, findings.saving(point)]
            row += [value for split in splits for value in astuple(getattr(point, split))]
            row += [*findings.choices(point), point.weight_bytes]
            for split in paired:
                gap = point.difference(findings.baseline, held_out=split == "held_out")
                row += [gap.mean, gap.low, gap.high, not is_tie(gap)]
            yield row


def _sensitivity_rows(findings: Findings) -> Iterable[list[Any]]:
    yield ["layer", "products", "multiplier", "loss", *_SCORE_COLUMNS]
    baseline = findings.baseline.search.mean
    for group, scores in findings.sensitivity.items():
        for name, score in scores.items():
            loss = findings.scale.loss(score.mean, baseline)
            yield [group, findings.products(group), name, loss, *astuple(score)]


def _saved(calibration: list[Inputs]) -> bytes:
    content = io.BytesIO()
    torch.save(calibration, content)
    return content.getvalue()


def write_files(findings: Findings, calibration: list[Inputs], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    plots = _chart.plots(findings)
    singles, front = (
        findings.baselines + findings.ordered_singles,
        [findings.baseline, *findings.front],
    )
    files: dict[str, str | bytes] = {
        "points.csv": _csv(_point_rows(findings)),
        "sensitivity.csv": _csv(_sensitivity_rows(findings)),
        **mapping_files(findings.kinds, folder),
        "calibration.pt": _saved(calibration),
        **plots,
        "table.tex": _latex.table(findings, singles, held_out=False),
        "report.html": report(findings, plots),
    }
    if findings.front:
        files["front.tex"] = _latex.table(findings, front, held_out=True)
    for name, content in files.items():
        _write(folder / name, content)
    # Those of an earlier run would pass for this one's.
    for name in _OPTIONAL_FILES - files.keys():
        (folder / name).unlink(missing_ok=True)
