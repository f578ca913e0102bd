"""The results as LaTeX tables, which need only the package booktabs."""

from __future__ import annotations

import math
import re
import unicodedata

from anymul.study._findings import Findings
from anymul.study._points import Point
from anymul.study._scores import Scale, is_tie

_SPECIAL = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    # At the start of a row, the \\ before it would take these as its own.
    "[": "{[}",
    "*": "{*}",
    "µ": r"$\mu$",
    "ß": r"\ss{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_NUMBER = re.compile(r"([+-]?[\d.]+)(?:e([+-]\d+))?%?")


def _character(character: str) -> str:
    if character in _SPECIAL:
        return _SPECIAL[character]
    if " " <= character <= "~":
        return character
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"(U+{ord(character):04X})"  # pdfLaTeX stops at a character that it has no font for.


def escaped(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", "".join(map(_character, text)))


def _number(text: str) -> str:
    if (match := _NUMBER.fullmatch(text)) is None:
        return escaped(text)
    digits, exponent = match.groups()
    return f"${digits}$" if exponent is None else rf"${digits} \cdot 10^{{{int(exponent)}}}$"


def table(findings: Findings, points: list[Point], *, held_out: bool) -> str:
    """The first of `points` is the float model."""
    scale, baseline = findings.scale, findings.baseline
    costs = [("Energy", findings.energy)] if findings.reference else []
    costs += [("Weights", findings.size)] if findings.sizes_vary else []
    percent = " (%)" if scale is Scale.SHARE else ""
    unit = f" ({scale.difference_unit})" if scale.difference_unit else ""
    titles = [
        "Point" if held_out else findings.noun.title(),
        *(f"{title} ({cost.unit})" for title, cost in costs),
        findings.metric[:1].upper() + findings.metric[1:] + percent,
        f"Difference{unit}",
        "95% interval",
    ]

    def row(point: Point) -> list[str]:
        score = point.held_out if held_out else point.overall
        cells = [escaped(point.name), *(cost.text(point) for _, cost in costs)]
        cells.append(_number(scale.text(score.mean)))
        if point is baseline:
            return [*cells, "", ""]
        gap = point.difference(baseline, held_out=held_out)
        mean, low, high = (_number(scale.difference_text(v)) for v in (gap.mean, gap.low, gap.high))
        interval = f"{low} to {high}" if math.isfinite(gap.mean) else ""
        return [*cells, mean + r"\rlap{$^\dagger$}" * is_tie(gap), interval]

    samples = (baseline.held_out if held_out else baseline.overall).samples
    note = (
        rf"Differences are from float, paired over {samples:,} {'held-out ' * held_out}samples. "
        r"$^\dagger$Cannot be told apart from it."
    )
    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{l{'r' * (len(titles) - 1)}}}",
        r"\toprule",
        " & ".join(map(escaped, titles)) + r" \\",
        r"\midrule",
        *(" & ".join(row(point)) + r" \\" for point in points),
        r"\bottomrule",
        rf"\multicolumn{{{len(titles)}}}{{l}}{{\footnotesize {note}}}",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
